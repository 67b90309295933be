"""Hardware conformance: do the simulator and the latency tables tell the truth about a GPU?

    census      the instruction forms that the compiler emits
    forms       a probe for each of those, and for each spelling in the instruction table
    accesses    probes for loads, stores and atomics
    scripts     probes for branches, barriers, fences and copies
    mma         probes for matrix products
    distances   probes for each cell of the latency tables
    values      the operands: edge cases, crossed with each other, and random ones
    harness     many probes in one kernel
    suite       the folder of kernels, and the file of their outputs
    runner      launching, in a child process
    check       outputs against the simulator and against each other

Building, running and checking are separate steps, so that a GPU is needed for seconds only.
"""
