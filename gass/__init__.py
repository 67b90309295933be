"""An open compiler back end from LLVM IR to NVIDIA machine code."""
