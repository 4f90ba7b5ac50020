// A stable radix sort of 32-bit key-value pairs: Onesweep (Adinets and Merrill, 2022).
//
// radix_histogram counts the digits of all passes in one read of the keys. Each radix_pass then
// reads and writes every pair once: a block ranks a tile by its digit, learns from look-back where
// the tile's run of each digit belongs, and scatters. Blocks are persistent and read the count on
// the device, so the cost follows the count and not the capacity.
//
// With COMPACT=1 the kernels drop keys of 0xFFFFFFFF, and the values are the keys' positions.
#include "cuda/block_scan.cuh"
#include "cuda/look_back.cuh"

// These three are mirrored in radix_sort.py.
constexpr int kMaxDigitBits = 8;
constexpr int kMaxPasses = 4;
constexpr int kKeysPerThread = 16;

// Three blocks leave 80 registers a thread. Code for Blackwell needs more, and would spill.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
constexpr int kBlocksPerMultiprocessor = 2;
#else
constexpr int kBlocksPerMultiprocessor = 3;
#endif

constexpr int kDigits = 1 << kMaxDigitBits;
constexpr int kThreads = kDigits;  // Thread d keeps the books for digit d.
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kTileSize = kThreads * kKeysPerThread;
constexpr int kStatusStride = kMaxPasses * kDigits;  // Statuses are [tile][pass][digit].
constexpr bool kCompact = COMPACT;
constexpr unsigned kDroppedKey = 0xFFFFFFFFu;

// Zeroed before each sort.
struct SortCounters {
  unsigned histogram[kMaxPasses][kDigits];
  unsigned next_tile[kMaxPasses];
};

// The bits of a key that one pass sorts on.
struct DigitField {
  __device__ DigitField(int pass, int digit_bits, int key_bits)
      : shift(pass * digit_bits), width(min(digit_bits, key_bits - shift)) {}
  __device__ unsigned of(unsigned key) const { return (key >> shift) & ((1u << width) - 1); }

  int shift, width;
};

// A thread's keys. Each warp owns a contiguous stretch of the tile and reads it 32 keys at a time,
// so input order is by warp, then by item, then by lane.
struct ThreadKeys {
  __device__ __forceinline__ ThreadKeys(const unsigned* __restrict__ keys, unsigned tile,
                                        unsigned size)
      : first(tile * kTileSize + threadIdx.x / kWarpSize * (kWarpSize * kKeysPerThread) +
              threadIdx.x % kWarpSize),
        size(size) {
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      key[i] = position(i) < size ? keys[position(i)] : kDroppedKey;
    }
  }
  __device__ unsigned position(int i) const { return first + i * kWarpSize; }
  __device__ bool present(int i) const {
    return kCompact ? key[i] != kDroppedKey : position(i) < size;
  }

  unsigned first, size, key[kKeysPerThread];
};

__device__ __forceinline__ unsigned clamped_count(const unsigned* count, unsigned capacity) {
  return count ? min(*count, capacity) : capacity;
}

// The lanes that are present and hold the same digit. A ballot per bit takes constant time, whereas
// __match_any_sync slows with each distinct value.
__device__ __forceinline__ unsigned match_digit(unsigned digit, int width, bool present) {
  unsigned peers = __ballot_sync(kFullWarp, present);
#pragma unroll
  for (int bit = 0; bit < kMaxDigitBits; ++bit) {
    if (bit == width) break;
    const bool set = digit & (1u << bit);
    const unsigned lanes_set = __ballot_sync(kFullWarp, set);
    peers &= set ? lanes_set : ~lanes_set;
  }
  return peers;
}

// How many of the warp's earlier keys have this digit. Adds the warp's 32 keys to `warp_counts`.
__device__ __forceinline__ unsigned rank_in_warp(unsigned digit, int width, bool present,
                                                 unsigned* warp_counts) {
  const int lane = threadIdx.x % kWarpSize;
  const unsigned peers = match_digit(digit, width, present);
  const int leader = __ffs(peers) - 1;
  unsigned earlier = 0;
  if (lane == leader) earlier = atomicAdd(warp_counts + digit, __popc(peers));
  return __shfl_sync(kFullWarp, earlier, leader) + __popc(peers & ((1u << lane) - 1));
}

// Also clears the statuses of the tiles in use. A null `count` means `capacity`.
extern "C" __global__ void __launch_bounds__(kThreads)
    radix_histogram(const unsigned* __restrict__ keys, const unsigned* __restrict__ count,
                    unsigned capacity, int digit_bits, int key_bits,
                    SortCounters* __restrict__ counters, unsigned* __restrict__ status) {
  __shared__ unsigned histogram[kMaxPasses][kDigits];
  const unsigned size = clamped_count(count, capacity);
  const int passes = (key_bits + digit_bits - 1) / digit_bits;

  for (int pass = 0; pass < passes; ++pass) histogram[pass][threadIdx.x] = 0;
  __syncthreads();  // The histogram is clear.

  for (unsigned tile = blockIdx.x; tile * kTileSize < size; tile += gridDim.x) {
    const ThreadKeys own(keys, tile, size);
    for (int pass = 0; pass < passes; ++pass) {
      status[tile * kStatusStride + pass * kDigits + threadIdx.x] = 0;
      const DigitField field(pass, digit_bits, key_bits);
#pragma unroll
      for (int i = 0; i < kKeysPerThread; ++i) {
        if (own.present(i)) atomicAdd(&histogram[pass][field.of(own.key[i])], 1u);
      }
    }
  }
  __syncthreads();  // The histogram is complete.

  for (int pass = 0; pass < passes; ++pass) {
    const unsigned seen = histogram[pass][threadIdx.x];
    if (seen) atomicAdd(&counters->histogram[pass][threadIdx.x], seen);
  }
}

// With COMPACT=1, `values` is not read, and `kept` receives the number of pairs written.
extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    radix_pass(const unsigned* __restrict__ keys, const unsigned* __restrict__ values,
               const unsigned* __restrict__ count, unsigned capacity, int pass, int digit_bits,
               int key_bits, SortCounters* counters, unsigned* status,
               unsigned* __restrict__ sorted_keys, unsigned* __restrict__ sorted_values,
               unsigned* __restrict__ kept) {
  // First how many keys of each digit a warp holds, then the slot in `staged` where they start.
  __shared__ unsigned warp_digits[kWarps][kDigits];
  __shared__ uint2 staged[kTileSize];             // The tile's pairs, sorted by digit.
  __shared__ unsigned output_from_slot[kDigits];  // Added to a slot, modulo 2^32.

  const unsigned size = clamped_count(count, capacity);
  // Spare blocks leave at once. The first stays, since it writes `kept`.
  if (blockIdx.x > 0 && blockIdx.x * kTileSize >= size) return;
  const DigitField field(pass, digit_bits, key_bits);
  const unsigned warp = threadIdx.x / kWarpSize, digit = threadIdx.x;
  const bool digit_in_use = digit < (1u << field.width);

  unsigned total;
  const unsigned digit_start =
      block_exclusive_sum<unsigned, kThreads>(counters->histogram[pass][digit], total);
  if (kCompact && blockIdx.x == 0 && threadIdx.x == 0) *kept = total;

  while (true) {
#pragma unroll
    for (int w = 0; w < kWarps; ++w) warp_digits[w][digit] = 0;
    const unsigned tile = take_ticket(&counters->next_tile[pass]);
    if (tile * kTileSize >= size) return;

    const ThreadKeys own(keys, tile, size);
    unsigned rank[kKeysPerThread];
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      rank[i] = rank_in_warp(field.of(own.key[i]), field.width, own.present(i), warp_digits[warp]);
    }
    __syncthreads();  // Every warp has counted its digits.

    // Publish early, so that later tiles need not wait while this one stages its pairs.
    unsigned* own_status = status + tile * kStatusStride + pass * kDigits + digit;
    unsigned digit_count = 0;
#pragma unroll
    for (int w = 0; w < kWarps; ++w) digit_count += warp_digits[w][digit];
    if (digit_in_use) TileStatus<unsigned>::publish_own(own_status, digit_count);

    // The values are requested here so that they arrive during the scan.
    unsigned value[kKeysPerThread];
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      value[i] = kCompact || !own.present(i) ? own.position(i) : values[own.position(i)];
    }

    unsigned tile_count;
    const unsigned first_slot = block_exclusive_sum<unsigned, kThreads>(digit_count, tile_count);
    unsigned next_slot = first_slot;
#pragma unroll
    for (int w = 0; w < kWarps; ++w) {
      const unsigned warp_count = warp_digits[w][digit];
      warp_digits[w][digit] = next_slot;
      next_slot += warp_count;
    }
    __syncthreads();  // The counts have become slots.

#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      if (!own.present(i)) continue;
      staged[warp_digits[warp][field.of(own.key[i])] + rank[i]] = make_uint2(own.key[i], value[i]);
    }
    if (digit_in_use) {
      const unsigned before = thread_look_back(own_status, kStatusStride, tile, digit_count);
      output_from_slot[digit] = digit_start + before - first_slot;
    }
    __syncthreads();  // The tile is staged, and its runs are placed.

    // Neighbouring threads mostly hold the same digit, so these writes coalesce.
#pragma unroll 4
    for (unsigned slot = threadIdx.x; slot < tile_count; slot += kThreads) {
      const uint2 pair = staged[slot];
      const unsigned position = output_from_slot[field.of(pair.x)] + slot;
      sorted_keys[position] = pair.x;
      sorted_values[position] = pair.y;
    }
  }
}
