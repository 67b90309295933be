"""gass beside the baseline toolchain. docs/results/performance.md has commands and results."""
