#include "cpu/depth_sort.h"

#include <algorithm>
#include <numeric>

namespace {

constexpr u32 kSmallestRadixSort = 48;
constexpr int kMaxDigitBits = 11;

int bit_width(u32 value) { return value == 0 ? 0 : 32 - __builtin_clz(value); }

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

  // A digit with more values than there are pairs would cost more to count than to sort.
  const int widest_digit = std::min(bit_width(count), kMaxDigitBits);
  const int passes = (bits + widest_digit - 1) / widest_digit;
  const int digit_bits = (bits + passes - 1) / passes;
  const u32 digits = 1u << digit_bits;

  u32 cursors[1 << kMaxDigitBits];
  for (int shift = 0; shift < bits; shift += digit_bits) {
    const auto digit = [&](Pair pair) {
      return (depth_of(pair) - nearest) >> shift & (digits - 1);
    };
    std::fill_n(cursors, digits, 0);
    for (u32 i = 0; i < count; ++i) ++cursors[digit(pairs[i])];
    std::exclusive_scan(cursors, cursors + digits, cursors, 0u);
    for (u32 i = 0; i < count; ++i) spare[cursors[digit(pairs[i])]++] = pairs[i];
    std::swap(pairs, spare);
  }
  return pairs;
}
