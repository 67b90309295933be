"""Write a lowered tile program as LLVM IR. Each operation is spelled out, and nothing is chosen."""
