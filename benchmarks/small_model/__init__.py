"""What a small local model achieves with tools that a strong one built."""
