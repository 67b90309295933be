"""gass beside the baseline toolchain. docs/performance.md has the commands and the results."""
