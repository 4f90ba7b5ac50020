// Decoupled look-back: a prefix sum across blocks in a single pass (Merrill and Garland, 2016).
//
// Work is cut into tiles. A tile publishes its own sum at once, adds up its predecessors' sums back
// to the nearest one that knows its inclusive prefix, and then publishes its own inclusive prefix.
#pragma once

#include "cuda/block_scan.cuh"

// The next tile for this block, from a counter that starts at zero. Blocks start in no promised
// order, so a tile chosen by blockIdx could wait for one that cannot start; with tickets, every
// predecessor is already running. All threads must call it. It is a barrier.
__device__ __forceinline__ unsigned take_ticket(unsigned* counter) {
  __shared__ unsigned ticket;
  if (threadIdx.x == 0) ticket = atomicAdd(counter, 1u);
  __syncthreads();  // The ticket is written.
  const unsigned tile = ticket;
  __syncthreads();  // The next call may overwrite the ticket.
  return tile;
}

// A tile's status: two flags above a sum, and zero until it is published. Flags and sum travel in
// one word, and nothing else is handed over, so volatile (relaxed) accesses need no fence.
template <typename Word>
struct TileStatus {
  static constexpr Word kInclusive = Word{1} << (8 * sizeof(Word) - 1);
  static constexpr Word kPublished = kInclusive >> 1;
  static constexpr Word kSumMask = kPublished - 1;

  static __device__ __forceinline__ void publish_own(volatile Word* status, Word sum) {
    *status = kPublished | sum;
  }

  static __device__ __forceinline__ void publish_inclusive(volatile Word* status, Word sum) {
    *status = kPublished | kInclusive | sum;
  }

  static __device__ __forceinline__ Word wait_for(const volatile Word* status) {
    Word word;
    while (!((word = *status) & kPublished)) __nanosleep(20);
    return word;
  }
};

// One thread's look-back, for running many scans side by side. `own` is the status of `tile`, where
// publish_own has put `tile_sum`; the statuses of one scan lie `stride` words apart. Returns the
// sum of all earlier tiles.
template <typename Word>
__device__ __forceinline__ Word thread_look_back(Word* own, int stride, unsigned tile,
                                                 Word tile_sum) {
  using Status = TileStatus<Word>;
  Word before = 0;
  const Word* earlier = own;
  for (unsigned remaining = tile; remaining > 0; --remaining) {
    earlier -= stride;
    const Word word = Status::wait_for(earlier);
    before += word & Status::kSumMask;
    if (word & Status::kInclusive) break;
  }
  Status::publish_inclusive(own, before + tile_sum);
  return before;
}

// A block's look-back for a single scan, whose total must stay below 2^62. `status` has a zeroed
// word for each tile, and `tile` comes from take_ticket. All threads must call it with the same
// arguments, and all get the sum of all earlier tiles. It is a barrier.
__device__ __forceinline__ unsigned long long block_look_back(unsigned long long* status,
                                                              unsigned tile,
                                                              unsigned long long tile_sum) {
  using Word = unsigned long long;
  using Status = TileStatus<Word>;
  __shared__ Word result;

  if (threadIdx.x < kWarpSize) {
    const int lane = threadIdx.x;
    if (lane == 0) Status::publish_own(status + tile, tile_sum);
    // The first warp reads 32 predecessors at a time, the nearest in lane 0.
    Word before = 0;
    unsigned inclusive_lanes = 0;
    for (int earlier = static_cast<int>(tile) - 1 - lane; !inclusive_lanes; earlier -= kWarpSize) {
      const Word word = earlier >= 0 ? Status::wait_for(status + earlier) : Status::kInclusive;
      inclusive_lanes = __ballot_sync(kFullWarp, (word & Status::kInclusive) != 0);
      const bool already_counted = inclusive_lanes & ((1u << lane) - 1);
      if (!already_counted) before += word & Status::kSumMask;
    }
    before = __shfl_sync(kFullWarp, warp_inclusive_sum(before), kWarpSize - 1);
    if (lane == 0) {
      Status::publish_inclusive(status + tile, before + tile_sum);
      result = before;
    }
  }
  __syncthreads();  // The result is written.
  const Word before = result;
  __syncthreads();  // The next call may overwrite the result.
  return before;
}
