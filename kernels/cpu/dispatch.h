// Which builds of the SIMD stages this processor can run.
#pragma once

#include <vector>

#include "cpu/stages.h"

// Fastest first. The conditions mirror the compiler flags in CMakeLists.txt.
inline std::vector<const SimdStages*> supported_stages() {
  std::vector<const SimdStages*> stages;
#if defined(__x86_64__)
  // F16C cannot be asked for on every compiler, but no processor has AVX2 without it.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512vbmi2");
  if (avx2 && avx512) stages.push_back(&avx512_stages);
  if (avx2) stages.push_back(&avx2_stages);
#endif
  stages.push_back(&baseline_stages);
  return stages;
}
