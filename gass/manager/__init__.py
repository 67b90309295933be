"""The pass manager: what a pass is, running passes, and checking those that come from outside."""
