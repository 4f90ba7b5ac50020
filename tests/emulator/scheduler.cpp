// Runs a grid on one OS thread: a fiber for each CUDA thread, and a few resident blocks.
//
// Blocks start in a shuffled order and take turns of random length. Within a block one warp tends
// to run far ahead of the others, in a random order of lanes, which exposes missing barriers.
//
// __shared__ variables are the kernel library's thread-local storage, so they lie side by side,
// and a block's copy is swapped in for its turn.
#include "scheduler.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "fiber.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

extern "C" void* __tls_get_addr(size_t* module_and_offset);

namespace simt {
namespace {

constexpr unsigned kMaxThreads = 1024, kMaxResidentBlocks = 64;
constexpr unsigned char kPoison = 0xCD;
// If every block ends this many turns asleep, and none passes a barrier, none ever will.
constexpr int kMaxIdleTurns = 2000;

struct Thread {
  Fiber fiber;
  WarpOperation operation;
  unsigned mask;
  int source_lane;
  uint64_t value, result;
};

// Each field has a bit per lane.
struct Warp {
  unsigned alive, ready, in_collective, at_barrier;
};

struct Block {
  uint3 index;
  Thread threads[kMaxThreads];
  Warp warps[kMaxThreads / 32];
  unsigned ready_warps;
  int alive, barrier_line, idle_turns;
  Votes arriving, released;
  std::vector<char> shared;
};

Block slots[kMaxResidentBlocks];
std::vector<Block*> resident;
Block* block;  // The one whose turn it is.
int turn_switches, turn_sleeps;
void* scheduler_stack;
Entry kernel;
void** kernel_arguments;
uint64_t random_state;
std::string failure;

unsigned Random() {
  random_state = random_state * 6364136223846793005u + 1442695040888963407u;
  return random_state >> 32;
}

unsigned RandomSetBit(unsigned bits) {
  const unsigned shift = Random() >> 27;
  return (__builtin_ctz(bits >> shift | bits << (-shift & 31)) + shift) & 31;
}

void MakeReady(unsigned warp, unsigned lanes) {
  block->warps[warp].ready |= lanes;
  if (lanes) block->ready_warps |= 1u << warp;
}

Fiber& TakeReadyThread(bool prefer_same_warp) {
  unsigned warp = threadIdx.x / 32;
  if (!prefer_same_warp || !block->warps[warp].ready) warp = RandomSetBit(block->ready_warps);
  const unsigned lane = RandomSetBit(block->warps[warp].ready);
  if (!(block->warps[warp].ready &= ~(1u << lane))) block->ready_warps &= ~(1u << warp);
  threadIdx.x = warp * 32 + lane;
  return block->threads[threadIdx.x].fiber;
}

// Leaves the running thread, which resumes only once something has made it ready.
void Suspend(bool prefer_same_warp = true) {
  Fiber& self = block->threads[threadIdx.x].fiber;
  if (--turn_switches <= 0 || !block->ready_warps) {
    return simt_switch(&self.stack_pointer, scheduler_stack);
  }
  Fiber& next = TakeReadyThread(prefer_same_warp);
  if (&next != &self) simt_switch(&self.stack_pointer, next.stack_pointer);
}

void Yield(bool prefer_same_warp) {
  MakeReady(threadIdx.x / 32, 1u << threadIdx.x % 32);
  Suspend(prefer_same_warp);
}

void ReleaseBarrierIfFull() {
  if (block->arriving.total != block->alive) return;
  block->released = std::exchange(block->arriving, {});
  for (unsigned warp = 0; warp * 32 < blockDim.x; ++warp) {
    MakeReady(warp, std::exchange(block->warps[warp].at_barrier, 0));
  }
  for (Block* each : resident) each->idle_turns = 0;
}

// Completes the collective that `member` waits in, if every live lane that it names has joined.
void ReleaseCollectiveIfFull(unsigned warp, const Thread& member) {
  const unsigned group = member.mask & block->warps[warp].alive;
  if (group & ~block->warps[warp].in_collective) return;
  Thread* lanes = &block->threads[warp * 32];
  unsigned ballot = 0;
  for (unsigned rest = group; rest; rest &= rest - 1) {
    const Thread& lane = lanes[__builtin_ctz(rest)];
    if (lane.mask != member.mask || lane.operation != member.operation) return;
    if (lane.value) ballot |= rest & -rest;
  }
  for (unsigned rest = group; rest; rest &= rest - 1) {
    Thread& lane = lanes[__builtin_ctz(rest)];
    if (member.operation == WarpOperation::kShuffle) {
      const bool defined = group >> lane.source_lane & 1;
      lane.result = defined ? lanes[lane.source_lane].value : kPoison * 0x0101010101010101u;
    } else if (member.operation == WarpOperation::kMatch) {
      unsigned peers = 0;
      for (unsigned i = 0; i < 32; ++i) peers |= unsigned{lanes[i].value == lane.value} << i;
      lane.result = peers & group;
    } else {
      lane.result = ballot;
    }
  }
  block->warps[warp].in_collective &= ~group;
  MakeReady(warp, group);
}

// As on the hardware, nobody waits for a thread that has returned.
void RunThread() {
  kernel(kernel_arguments);
  const unsigned warp = threadIdx.x / 32;
  block->warps[warp].alive &= ~(1u << threadIdx.x % 32);
  --block->alive;
  for (unsigned rest = block->warps[warp].in_collective; rest; rest &= rest - 1) {
    ReleaseCollectiveIfFull(warp, block->threads[warp * 32 + __builtin_ctz(rest)]);
  }
  ReleaseBarrierIfFull();
  Suspend();
}

void Start(Block* slot, unsigned linear_index, size_t shared_bytes) {
  block = slot;
  block->index = {linear_index % gridDim.x, linear_index / gridDim.x, 0};
  block->alive = blockDim.x;
  block->arriving = {};
  block->ready_warps = block->idle_turns = 0;
  block->shared.assign(shared_bytes, kPoison);
  for (unsigned i = 0; i < blockDim.x; ++i) block->threads[i].fiber.Reset(RunThread);
  for (unsigned warp = 0; warp * 32 < blockDim.x; ++warp) {
    const unsigned lanes = ~0u >> (32 - std::min(32u, blockDim.x - warp * 32));
    block->warps[warp] = {lanes, 0, 0, 0};
    MakeReady(warp, lanes);
  }
  resident.push_back(block);
}

struct SharedMemory {
  ElfW(Addr) library;
  char* data;
  size_t bytes;
};

SharedMemory FindSharedMemory(Entry entry) {
  Dl_info symbol;
  if (!dladdr(reinterpret_cast<void*>(entry), &symbol)) abort();
  SharedMemory found{reinterpret_cast<ElfW(Addr)>(symbol.dli_fbase), nullptr, 0};
  const auto visit = [](dl_phdr_info* library, size_t, void* result) {
    auto& shared = *static_cast<SharedMemory*>(result);
    if (library->dlpi_addr != shared.library) return 0;
    for (int i = 0; i < library->dlpi_phnum; ++i) {
      if (library->dlpi_phdr[i].p_type != PT_TLS) continue;
      size_t start[] = {library->dlpi_tls_modid, 0};
      shared.data = static_cast<char*>(__tls_get_addr(start));
      shared.bytes = library->dlpi_phdr[i].p_memsz;
    }
    return 1;
  };
  dl_iterate_phdr(visit, &found);
  return found;
}

void Report(const std::string& reason) {
  failure = "block (" + std::to_string(blockIdx.x) + ", " + std::to_string(blockIdx.y) + "): ";
  failure += reason;
}

void TakeTurn(const SharedMemory& shared) {
  blockIdx = block->index;
  turn_switches = blockDim.x << Random() % 8;
  turn_sleeps = 0;
  std::copy_n(block->shared.data(), shared.bytes, shared.data);
  simt_switch(&scheduler_stack, TakeReadyThread(false).stack_pointer);
  std::copy_n(shared.data, shared.bytes, block->shared.data());
  if (!failure.empty() || !block->alive) return;
  const auto idle = [](const Block* each) { return each->idle_turns > kMaxIdleTurns; };
  if (!block->ready_warps) {
    Report("deadlock: threads wait at a barrier or a warp collective that others never reach");
  } else if (std::all_of(resident.begin(), resident.end(), idle)) {
    Report("deadlock: every resident block spins on a value that nobody writes");
  }
}

}  // namespace

Votes BlockBarrier(bool vote, int line) {
  if (block->arriving.total && block->barrier_line != line) {
    Report("threads wait at different barriers, on lines " + std::to_string(line) + " and " +
           std::to_string(block->barrier_line));
    turn_switches = 0;
  }
  block->barrier_line = line;
  block->arriving.yes += vote;
  ++block->arriving.total;
  block->warps[threadIdx.x / 32].at_barrier |= 1u << threadIdx.x % 32;
  ReleaseBarrierIfFull();
  Suspend(/*prefer_same_warp=*/block->arriving.total > 0);
  return block->released;
}

uint64_t WarpCollective(WarpOperation operation, unsigned mask, uint64_t value, int source_lane) {
  const unsigned warp = threadIdx.x / 32, lane_bit = 1u << threadIdx.x % 32;
  if (!(mask & lane_bit)) Fail("a lane is missing from the mask of its own warp collective");
  Thread& self = block->threads[threadIdx.x];
  self.operation = operation;
  self.mask = mask;
  self.value = value;
  self.source_lane = source_lane;
  block->warps[warp].in_collective |= lane_bit;
  ReleaseCollectiveIfFull(warp, self);
  Suspend(/*prefer_same_warp=*/Random() % 1024 != 0);
  return self.result;
}

void MaybePreempt() {
  if (Random() % 4 == 0) Yield(/*prefer_same_warp=*/Random() % 16 != 0);
}

void Sleep() {
  if (++turn_sleeps == 64) {
    ++block->idle_turns;
    turn_switches = 0;
  }
  Yield(/*prefer_same_warp=*/false);
}

void Fail(const char* reason) {
  Report(reason);
  turn_switches = 0;
  Suspend();
}

const char* simt_launch(Entry entry, void** arguments, unsigned grid_x, unsigned grid_y,
                        unsigned threads, unsigned resident_blocks, uint64_t seed) {
  kernel = entry;
  kernel_arguments = arguments;
  gridDim = {grid_x, grid_y, 1};
  blockDim = {threads, 1, 1};
  random_state = seed;
  failure.clear();
  resident.clear();
  const SharedMemory shared = FindSharedMemory(entry);

  std::vector<unsigned> waiting(size_t{grid_x} * grid_y);
  std::iota(waiting.begin(), waiting.end(), 0);
  const auto start_any = [&](Block* slot) {
    if (waiting.empty()) return;
    std::swap(waiting[Random() % waiting.size()], waiting.back());
    Start(slot, waiting.back(), shared.bytes);
    waiting.pop_back();
  };
  for (unsigned i = 0; i < std::min(resident_blocks, kMaxResidentBlocks); ++i) start_any(&slots[i]);

  while (!resident.empty()) {
    const auto chosen = resident.begin() + Random() % resident.size();
    block = *chosen;
    TakeTurn(shared);
    if (!failure.empty()) return failure.c_str();
    if (block->alive) continue;
    resident.erase(chosen);
    start_any(block);
  }
  return nullptr;
}

}  // namespace simt
