"""Refine finished code by search. docs/tuning.md is the overview, and `anneal` the entry."""
