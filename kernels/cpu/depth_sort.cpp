#include "cpu/depth_sort.h"

#include <algorithm>
#include <utility>

namespace {

constexpr u32 kSmallestRadixSort = 48;
constexpr int kMaxDigitBits = 12;

int bit_width(u32 value) { return value == 0 ? 0 : 32 - __builtin_clz(value); }

// Sorts on the low `bits` bits of depth - nearest. One read counts the digits of all passes.
template <int kPasses>
const Pair* radix_sort(Pair* pairs, Pair* spare, u32 count, u32 nearest, int bits) {
  const int digit_bits = (bits + kPasses - 1) / kPasses;
  const u32 digits = 1u << digit_bits;
  const auto digit = [=](Pair pair, int pass) {
    return (depth_of(pair) - nearest) >> pass * digit_bits & (digits - 1);
  };
  u32 cursors[kPasses][1 << kMaxDigitBits];
  for (u32* row : cursors) std::fill_n(row, digits, 0);
  for (u32 i = 0; i < count; ++i) {
    for (int pass = 0; pass < kPasses; ++pass) ++cursors[pass][digit(pairs[i], pass)];
  }
  u32 sums[kPasses] = {};
  for (u32 value = 0; value < digits; ++value) {
    for (int pass = 0; pass < kPasses; ++pass) {
      sums[pass] += std::exchange(cursors[pass][value], sums[pass]);
    }
  }
  for (int pass = 0; pass < kPasses; ++pass, std::swap(pairs, spare)) {
    for (u32 i = 0; i < count; ++i) spare[cursors[pass][digit(pairs[i], pass)]++] = pairs[i];
  }
  return pairs;
}

}  // namespace

const Pair* sort_by_depth(Pair* pairs, Pair* spare, u32 count) {
  if (count < kSmallestRadixSort) {
    std::sort(pairs, pairs + count);  // slots arrive in order, so whole pairs compare stably
    return pairs;
  }

  // Depths in a tile lie close together: sorting their offsets from the nearest saves passes.
  u32 nearest = ~0u, farthest = 0;
  for (u32 i = 0; i < count; ++i) {
    nearest = std::min(nearest, depth_of(pairs[i]));
    farthest = std::max(farthest, depth_of(pairs[i]));
  }
  const int bits = bit_width(farthest - nearest);
  if (bits == 0) return pairs;

  // A digit with many more values than there are pairs would cost more to count than to sort.
  const int widest_digit = std::min(bit_width(count) + 1, kMaxDigitBits);
  switch ((bits + widest_digit - 1) / widest_digit) {
    case 1:
      return radix_sort<1>(pairs, spare, count, nearest, bits);
    case 2:
      return radix_sort<2>(pairs, spare, count, nearest, bits);
    case 3:
      return radix_sort<3>(pairs, spare, count, nearest, bits);
    default:
      return radix_sort<4>(pairs, spare, count, nearest, bits);
  }
}
