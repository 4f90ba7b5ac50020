// A device-wide exclusive sum, as a user of block_scan.cuh and look_back.cuh would write it.
#include "cuda/look_back.cuh"

using Sum = unsigned long long;
constexpr int kThreads = 64;

extern "C" __global__ void __launch_bounds__(kThreads)
    scan(Sum* values, unsigned tiles, unsigned* next_tile, Sum* status) {
  for (unsigned tile; (tile = take_ticket(next_tile)) < tiles;) {
    Sum& value = values[tile * kThreads + threadIdx.x];
    Sum tile_sum;
    const Sum within_tile = block_exclusive_sum<Sum, kThreads>(value, tile_sum);
    value = block_look_back(status, tile, tile_sum) + within_tile;
  }
}
