"""Tile programs: matmuls, attention and the like, written plainly and lowered by passes."""
