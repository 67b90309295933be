"""The readers, which turn LLVM IR and PTX into generic IR."""
