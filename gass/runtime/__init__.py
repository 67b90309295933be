"""Launching a kernel, on a GPU or in the simulator."""
