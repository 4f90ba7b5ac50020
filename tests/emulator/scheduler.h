// What a kernel asks of the scheduler. Every call may let other threads and blocks run.
#pragma once

#include <stdint.h>

struct uint3 {
  unsigned x, y, z;
};

#pragma GCC visibility push(default)

// Those of the running thread.
extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace simt {

enum class WarpOperation { kSync, kBallot, kShuffle, kMatch };

struct Votes {
  int yes, total;
};

Votes BlockBarrier(bool vote, int line);
uint64_t WarpCollective(WarpOperation operation, unsigned mask, uint64_t value, int source_lane);
void MaybePreempt();
void Sleep();
void Fail(const char* reason);

using Entry = void (*)(void** arguments);

// Runs a whole grid. Returns null, or why it stopped. One launch at a time in a process.
extern "C" const char* simt_launch(Entry entry, void** arguments, unsigned grid_x, unsigned grid_y,
                                   unsigned threads, unsigned resident_blocks, uint64_t seed);

}  // namespace simt

#pragma GCC visibility pop
