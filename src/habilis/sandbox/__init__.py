"""Run generated code where it can reach nothing that it was not given."""
