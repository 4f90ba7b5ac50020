// Reads one row of a model's array where it lies, and widens it to float.
#pragma once

#include "common/elements.h"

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

template <class Element, int kColumns>
SPLAT_FN void load_row(const Element* __restrict__ array, u32 index,
                       const Quantization& quantization, float (&out)[kColumns]) {
  const Row<Element, kColumns> row = reinterpret_cast<const Row<Element, kColumns>*>(array)[index];
  SPLAT_UNROLL
  for (int column = 0; column < kColumns; ++column) {
    out[column] = widen(row.elements[column], quantization, column);
  }
}
