"""Random CUDA C++. nvcc turns it into PTX, which is gass's input and the oracle's too."""
