// Reads the device's clock between stages. Events cannot time the inside of a captured graph.
#include "common/real.h"

#ifndef __CUDACC__
#include <time.h>
#endif

extern "C" __global__ void __launch_bounds__(1) read_clock(u64* nanoseconds) {
#ifdef __CUDACC__
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*nanoseconds));
#else
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  *nanoseconds = now.tv_sec * 1000000000ull + now.tv_nsec;
#endif
}
