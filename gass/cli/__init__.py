"""The `gass` command."""
