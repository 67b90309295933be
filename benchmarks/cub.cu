// Instantiates five of CUB's device-wide algorithms, for benchmarks/cub.py to time the compiling of.
#include <cub/cub.cuh>
struct Odd { __device__ bool operator()(int x) const { return x & 1; } };
void all(void* t, size_t n, unsigned* k, unsigned* k2, int* v, int* v2, float* f, int* c, int N) {
  cub::DeviceRadixSort::SortKeys(t, n, k, k2, N);
  cub::DeviceScan::InclusiveSum(t, n, f, f, N);
  cub::DeviceReduce::Sum(t, n, f, f, N);
  cub::DeviceSelect::If(t, n, v, v2, c, N, Odd());
  cub::DeviceReduce::ReduceByKey(t, n, k, k2, v, v2, c, cuda::std::plus<>(), N);
}
