"""Passes on generic IR: simplify it, and legalise it for selection."""
