"""gass beside NVIDIA's toolchain, on the same input. No compile depends on anything here."""
