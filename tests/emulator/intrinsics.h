// The part of CUDA C++ that the kernels may use. A loop that waits must call __nanosleep.
#pragma once

#include <math.h>
#include <string.h>

#include <type_traits>

#include "scheduler.h"

#define __host__
#define __device__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static thread_local  // See scheduler.cpp.
// g++ must not assume that memory is unchanged after other fibers have run.
#define __restrict__

constexpr int warpSize = 32;

// Aligned as on the device, so that UBSan reports a vector access that would fault there.
#define SIMT_VECTORS(name, T)                                \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };         \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };   \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIMT_VECTORS(float, float)
SIMT_VECTORS(int, int)
SIMT_VECTORS(uint, unsigned)
SIMT_VECTORS(ushort, unsigned short)
SIMT_VECTORS(uchar, unsigned char)
struct float3 {
  float x, y, z;
};
inline float3 make_float3(float x, float y, float z) { return {x, y, z}; }

namespace simt {

template <typename To, typename From>
To Bits(From from) {
  To to{};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

inline int Lane() { return threadIdx.x % 32; }

// A source outside the lane's segment of `width` lanes means the lane itself.
template <typename T>
T Shuffle(unsigned mask, T value, int source, int width) {
  static_assert(std::is_arithmetic_v<T>);
  if (source < 0 || source / width != Lane() / width) source = Lane();
  return Bits<T>(WarpCollective(WarpOperation::kShuffle, mask, Bits<uint64_t>(value), source));
}

// Conversions saturate on the device, and NaN gives zero.
template <typename T>
T Saturate(float x, double low, double high) {
  return x != x ? 0 : static_cast<T>(fmin(fmax(x, low), high));
}

}  // namespace simt

inline void __syncthreads(int line = __builtin_LINE()) { simt::BlockBarrier(false, line); }
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) {
  return simt::BlockBarrier(vote, line).yes;
}
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) {
  return __syncthreads_count(vote, line) > 0;
}
inline int __syncthreads_and(int vote, int line = __builtin_LINE()) {
  return !__syncthreads_or(!vote, line);
}

inline void __syncwarp(unsigned mask = ~0u) {
  simt::WarpCollective(simt::WarpOperation::kSync, mask, 0, 0);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
  return simt::WarpCollective(simt::WarpOperation::kBallot, mask, vote != 0, 0);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return !__any_sync(mask, !vote); }
template <typename T>
unsigned __match_any_sync(unsigned mask, T value) {
  return simt::WarpCollective(simt::WarpOperation::kMatch, mask, simt::Bits<uint64_t>(value), 0);
}
template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  return simt::Shuffle(mask, value, (simt::Lane() & -width) | (lane & (width - 1)), width);
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  return simt::Shuffle(mask, value, simt::Lane() - delta, width);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  return simt::Shuffle(mask, value, simt::Lane() + delta, width);
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  const int source = simt::Lane() ^ bits;  // Unlike the others, it may read an earlier segment.
  return simt::Shuffle(mask, value, source, source < simt::Lane() ? 32 : width);
}

inline void __threadfence() { simt::MaybePreempt(); }
inline void __threadfence_block() { simt::MaybePreempt(); }
inline void __nanosleep(unsigned) { simt::Sleep(); }
inline void __trap() { simt::Fail("the kernel trapped"); }

#define SIMT_ATOMIC(name, update)                   \
  template <typename T>                             \
  T name(T* address, std::common_type_t<T> value) { \
    simt::MaybePreempt();                           \
    const T old = *address;                         \
    *address = (update);                            \
    return old;                                     \
  }
SIMT_ATOMIC(atomicAdd, old + value)
SIMT_ATOMIC(atomicSub, old - value)
SIMT_ATOMIC(atomicMin, value < old ? value : old)
SIMT_ATOMIC(atomicMax, value > old ? value : old)
SIMT_ATOMIC(atomicAnd, (old & value))
SIMT_ATOMIC(atomicOr, old | value)
SIMT_ATOMIC(atomicXor, old ^ value)
SIMT_ATOMIC(atomicExch, value)
template <typename T>
T atomicCAS(T* address, std::common_type_t<T> expected, std::common_type_t<T> value) {
  simt::MaybePreempt();
  const T old = *address;
  if (old == expected) *address = value;
  return old;
}

template <typename T>
T __ldg(const T* address) {
  return *address;
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }

inline unsigned __float_as_uint(float x) { return simt::Bits<unsigned>(x); }
inline int __float_as_int(float x) { return simt::Bits<int>(x); }
inline float __uint_as_float(unsigned x) { return simt::Bits<float>(x); }
inline float __int_as_float(int x) { return simt::Bits<float>(x); }
inline int __float2int_rz(float x) { return simt::Saturate<int>(x, INT32_MIN, INT32_MAX); }
inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline int __float2int_rd(float x) { return __float2int_rz(floorf(x)); }
inline int __float2int_ru(float x) { return __float2int_rz(ceilf(x)); }
inline unsigned __float2uint_rz(float x) { return simt::Saturate<unsigned>(x, 0, UINT32_MAX); }
inline unsigned __float2uint_rn(float x) { return __float2uint_rz(rintf(x)); }
inline float __saturatef(float x) { return simt::Saturate<float>(x, 0, 1); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
// Macros, because the C library declares these names for itself.
#define rsqrtf(x) (1 / sqrtf(x))
#define __expf expf
#define __logf logf
#define __log2f log2f

template <typename A, typename B, typename T = std::common_type_t<A, B>>
T min(A a, B b) {
  return b != b || T(a) < T(b) ? a : b;
}
template <typename A, typename B, typename T = std::common_type_t<A, B>>
T max(A a, B b) {
  return b != b || T(a) > T(b) ? a : b;
}
