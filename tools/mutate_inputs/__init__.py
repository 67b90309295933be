"""Damage valid inputs of every kind, and check that gass gives a result or a located error."""
