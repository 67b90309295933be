"""What the tools, the benchmarks and the tests share, beside the corpus."""
