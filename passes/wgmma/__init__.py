"""Passes for wgmma, which runs in the background on registers that it owns meanwhile."""
