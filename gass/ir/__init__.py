"""The one IR, in its three states: generic, machine and physical."""
