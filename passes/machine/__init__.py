"""Passes on machine IR."""
