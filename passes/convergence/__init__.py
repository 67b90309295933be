"""Passes that decide where a warp's lanes rejoin, and how they meet at collectives."""
