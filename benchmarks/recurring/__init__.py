"""What recurring jobs cost Habilis and a code interpreter. See README.md."""
