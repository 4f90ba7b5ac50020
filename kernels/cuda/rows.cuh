// Reads the rows of a model's array where they lie, 16 bytes at a time, and widens them to float.
#pragma once

#include "common/elements.h"
#include "cuda/block_scan.cuh"

SPLAT_FN float widen(float value, const Quantization&, int) { return value; }

// Keeps subnormals, which small covariances are; flush-to-zero applies only to float32.
SPLAT_FN float widen(Half value, const Quantization&, int) {
#ifdef __CUDACC__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  return __builtin_bit_cast(_Float16, value.bits);
#endif
}

template <class Byte>
SPLAT_FN float widen(Byte value, const Quantization& quantization, int column) {
  return dequantize(static_cast<float>(value), quantization, column);
}

// Arrays start on a 16-byte boundary, so every row is aligned to the largest power of two that
// divides its size. Saying so lets the compiler use the widest loads that are safe.
template <class Element, int kColumns>
struct Row {
  static constexpr int kBytes = kColumns * sizeof(Element);
  static constexpr int kAlignment = kBytes % 16 == 0 ? 16 : kBytes & -kBytes;
  alignas(kAlignment) Element elements[kColumns];
};

// Gives each lane that `wants` it row `index`. The whole warp must call it, on 32 rows in sequence.
template <int kThreads, class Element, int kColumns>
SPLAT_FN void load_row(const Element* __restrict__ array, u32 index, bool wants,
                       const Quantization& quantization, float (&out)[kColumns]) {
  using OwnRow = Row<Element, kColumns>;
  const OwnRow* source = reinterpret_cast<const OwnRow*>(array) + index;

  // Rows that straddle 16-byte boundaries would take many narrow, scattered loads. The 32 rows
  // together do not straddle any, so the warp copies the pieces that it needs to shared memory.
  if constexpr (OwnRow::kAlignment < 16) {
    constexpr int kPieces = kWarpSize * OwnRow::kBytes / 16;
    __shared__ uint4 staged[kThreads / kWarpSize][kPieces];
    const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
    const uint4* pieces = reinterpret_cast<const uint4*>(source - lane);
    const u32 wanted_rows = __ballot_sync(kFullWarp, wants);

    // All loads come before the first store, so that the warp waits for memory only once.
    constexpr int kRounds = (kPieces + kWarpSize - 1) / kWarpSize;
    uint4 own[kRounds] = {};
    SPLAT_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const int piece = round * kWarpSize + lane;
      const int first_row = 16 * piece / OwnRow::kBytes;
      const int last_row = (16 * piece + 15) / OwnRow::kBytes;
      if (piece < kPieces && (wanted_rows >> first_row << (31 - (last_row - first_row)))) {
        own[round] = pieces[piece];
      }
    }
    __syncwarp();  // An earlier call may still be reading the staged rows.
    SPLAT_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const int piece = round * kWarpSize + lane;
      if (piece < kPieces) staged[warp][piece] = own[round];
    }
    __syncwarp();  // The rows are staged.
    source = reinterpret_cast<const OwnRow*>(staged[warp]) + lane;
  }

  if (!wants) return;
  const OwnRow row = *source;
  SPLAT_UNROLL
  for (int column = 0; column < kColumns; ++column) {
    out[column] = widen(row.elements[column], quantization, column);
  }
}
