// Usage: cub_sort KEYS REPEATS. Prints the median milliseconds that CUB takes to sort a file of
// 32-bit keys with 32-bit values. Like our sort, it runs as a graph and may overwrite its input.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cub/device/device_radix_sort.cuh>
#include <filesystem>
#include <fstream>
#include <vector>

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "cub_sort: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

static unsigned* allocate(size_t bytes) {
  unsigned* array;
  check(cudaMalloc(&array, bytes));
  return array;
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const size_t bytes = std::filesystem::file_size(argv[1]);
  const int count = static_cast<int>(bytes / sizeof(unsigned)), repeats = std::atoi(argv[2]);
  std::vector<unsigned> host(count);
  std::ifstream(argv[1], std::ios::binary).read(reinterpret_cast<char*>(host.data()), bytes);

  cudaStream_t stream;
  check(cudaStreamCreate(&stream));
  unsigned *const source = allocate(bytes), *const first_keys = allocate(bytes);
  unsigned* const first_values = allocate(bytes);
  check(cudaMemcpyAsync(source, host.data(), bytes, cudaMemcpyHostToDevice, stream));
  cub::DoubleBuffer<unsigned> keys(first_keys, allocate(bytes));
  cub::DoubleBuffer<unsigned> values(first_values, allocate(bytes));
  size_t scratch_bytes = 0;
  const auto sort = [&](void* scratch) {
    check(cub::DeviceRadixSort::SortPairs(scratch, scratch_bytes, keys, values, count, 0, 32,
                                          stream));
  };
  sort(nullptr);  // only asks for the size
  void* const scratch = allocate(scratch_bytes);

  cudaGraph_t graph;
  cudaGraphExec_t replay;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  sort(scratch);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&replay, graph, 0));

  cudaEvent_t start, stop;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  std::vector<float> times_ms(1 + repeats);  // the first run warms up
  for (float& time_ms : times_ms) {
    check(cudaMemcpyAsync(first_keys, source, bytes, cudaMemcpyDeviceToDevice, stream));
    check(cudaMemcpyAsync(first_values, source, bytes, cudaMemcpyDeviceToDevice, stream));
    check(cudaEventRecord(start, stream));
    check(cudaGraphLaunch(replay, stream));
    check(cudaEventRecord(stop, stream));
    check(cudaEventSynchronize(stop));
    check(cudaEventElapsedTime(&time_ms, start, stop));
  }

  check(cudaMemcpy(host.data(), keys.Current(), bytes, cudaMemcpyDeviceToHost));
  if (!std::is_sorted(host.begin(), host.end())) {
    std::fputs("cub_sort: the keys are out of order\n", stderr);
    return 1;
  }
  std::sort(times_ms.begin() + 1, times_ms.end());
  std::printf("%f\n", times_ms[1 + repeats / 2]);
}
