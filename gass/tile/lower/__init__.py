"""The passes that take a plain tile program down to one that `emit` can write as LLVM IR."""
