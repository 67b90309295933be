"""Register allocation: from machine IR to physical IR."""
