// The element types that geometry and colour arrays come in.
#pragma once

#include "common/real.h"

// A geometry row is x y z opacity Cxx Cxy Cxz Cyy Cyz Czz.
constexpr int kGeometryColumns = 10;
constexpr int kMaxColorColumns = 48;

enum ElementType { kFloat32, kFloat16, kInt8, kUint8 };

struct Half {
  u16 bits;
};

template <int kType>
struct ElementOf;
template <>
struct ElementOf<kFloat32> {
  using Type = float;
};
template <>
struct ElementOf<kFloat16> {
  using Type = Half;
};
template <>
struct ElementOf<kInt8> {
  using Type = signed char;
};
template <>
struct ElementOf<kUint8> {
  using Type = u8;
};

// How the columns of an 8-bit array map to real values. Float arrays ignore it.
struct Quantization {
  const float* scale;
  const float* zero_point;
};

// `table` is [2, 10 + color_columns]: scales, then zero points. It is null for float arrays.
SPLAT_FN Quantization quantization_from(const float* table, int color_columns, int first_column) {
  if (table == nullptr) return {nullptr, nullptr};
  return {table + first_column, table + kGeometryColumns + color_columns + first_column};
}

template <class Real>
SPLAT_FN Real dequantize(Real stored, const Quantization& quantization, int column) {
  return (stored - quantization.zero_point[column]) * quantization.scale[column];
}
