"""The PTX reader, for whole files and for inline assembly."""
