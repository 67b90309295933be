"""`run.py PROGRAM RESULTS.npz [INTEGRATION]`: run a program of this folder on the GPU."""

import sys
from importlib import import_module

import numpy as np

if __name__ == "__main__":
    program, results, *integrations = sys.argv[1:]
    for name in integrations:
        import_module(f"gass.integrations.{name}").enable()
    np.savez(results, **import_module(program).results("cuda"))
