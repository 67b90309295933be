"""The compiler's passes and analyses, one job a file."""
