"""What the machine is: operands, instruction forms, encodings, latencies and each target's ABI."""
