// Reads kLanes rows of a model's array as columns, so that each lane has one splat.
#pragma once

#include "cpu/simd.h"

namespace {

template <class Element>
void load_columns_as(const void* array, u32 rows, int columns, u32 first_row,
                     const Quantization& quantization, Floats* out) {
  const Element* source = static_cast<const Element*>(array) + u64{first_row} * columns;

  // Whole vectors are read, past the end of a row. Near the end of the array, read a padded copy.
  Element padded[kLanes * (kMaxColorColumns + 1)];
  const u64 remaining = u64{rows - first_row} * columns;
  const u32 touched = kLanes * (columns + 1);
  if (remaining < touched) {
    memset(padded, 0, touched * sizeof(Element));
    memcpy(padded, source, remaining * sizeof(Element));
    source = padded;
  }

  for (int first = 0; first < columns; first += kLanes) {
    Floats square[kLanes];
    SPLAT_UNROLL
    for (int row = 0; row < kLanes; ++row) square[row] = widen(source + row * columns + first);
    transpose<kLanes>(square);
    SPLAT_UNROLL
    for (int column = 0; column < kLanes; ++column) {
      if (first + column < columns) out[first + column] = square[column];
    }
  }
  if constexpr (sizeof(Element) == 1) {
    for (int column = 0; column < columns; ++column) {
      out[column] = dequantize(out[column], quantization, column);
    }
  }
}

// Fills out[0..columns). Lanes past the array's last row are left with arbitrary values.
inline void load_columns(ElementType type, const void* array, u32 rows, int columns, u32 first_row,
                         const Quantization& quantization, Floats* out) {
  constexpr decltype(&load_columns_as<float>) kLoaders[] = {
      load_columns_as<ElementOf<kFloat32>::Type>, load_columns_as<ElementOf<kFloat16>::Type>,
      load_columns_as<ElementOf<kInt8>::Type>, load_columns_as<ElementOf<kUint8>::Type>};
  kLoaders[type](array, rows, columns, first_row, quantization, out);
}

}  // namespace
