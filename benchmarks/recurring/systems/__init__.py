"""The systems compared. Each imports its own package, so only the one in use need be there."""
