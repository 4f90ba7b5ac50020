// Prefix sums over the threads of a warp or of a one-dimensional block.
#pragma once

constexpr int kWarpSize = 32;
constexpr unsigned kFullWarp = 0xFFFFFFFFu;

// The sum of `value` over this lane and all lower ones. The whole warp must call it.
template <typename T>
__device__ __forceinline__ T warp_inclusive_sum(T value) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T lower = __shfl_up_sync(kFullWarp, value, distance);
    if (lane >= distance) value += lower;
  }
  return value;
}

// The sum of `value` over all lower threads; every thread also gets the block's `total`. All
// kThreads threads must call it. It is a barrier, and may be called again at once.
template <typename T, int kThreads>
__device__ __forceinline__ T block_exclusive_sum(T value, T& total) {
  static_assert(kThreads % kWarpSize == 0, "the block must consist of whole warps");
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ T warp_sums[kWarps];
  const int warp = threadIdx.x / kWarpSize;

  const T inclusive = warp_inclusive_sum(value);
  if (threadIdx.x % kWarpSize == kWarpSize - 1) warp_sums[warp] = inclusive;
  __syncthreads();  // Every warp's sum is written.

  T before = inclusive - value;
  total = 0;
#pragma unroll
  for (int other = 0; other < kWarps; ++other) {
    if (other < warp) before += warp_sums[other];
    total += warp_sums[other];
  }
  __syncthreads();  // The next call may overwrite the sums.
  return before;
}
