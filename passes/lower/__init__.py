"""Passes that spell out branches, calls and TMA instructions once registers are final."""
