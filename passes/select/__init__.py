"""Instruction selection: from legal generic IR to machine IR."""
