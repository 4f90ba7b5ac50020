// Stacks, and the switch between them. swapcontext would cost a system call for each switch.
#pragma once

#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// Saves the callee-saved registers, stores the stack pointer in *from, and resumes `to`.
extern "C" __attribute__((visibility("hidden"))) void simt_switch(void** from, void* to);

#if defined(__x86_64__)
// Six registers, the return address, and a word that aligns the stack as a call would.
constexpr int kFrameWords = 8, kReturnWord = 6;
asm(R"(
  .pushsection .text
simt_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#elif defined(__aarch64__)
constexpr int kFrameWords = 20, kReturnWord = 11;
asm(R"(
  .pushsection .text
  .balign 4
simt_switch:
  sub sp, sp, #160
  stp x19, x20, [sp, #0];  stp x21, x22, [sp, #16];  stp x23, x24, [sp, #32]
  stp x25, x26, [sp, #48]; stp x27, x28, [sp, #64];  stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96];   stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]
  stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, #0];  ldp x21, x22, [sp, #16];  ldp x23, x24, [sp, #32]
  ldp x25, x26, [sp, #48]; ldp x27, x28, [sp, #64];  ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96];   ldp d10, d11, [sp, #112]; ldp d12, d13, [sp, #128]
  ldp d14, d15, [sp, #144]
  add sp, sp, #160
  ret
  .popsection
)");
#else
#error "The emulator runs on x86-64 and aarch64."
#endif

struct Fiber {
  // Makes the next switch to this fiber call `start`, which must not return.
  void Reset(void (*start)()) {
    if (!top) top = NewStack();
    void** frame = top - kFrameWords;
    memset(frame, 0, kFrameWords * sizeof(void*));
    frame[kReturnWord] = reinterpret_cast<void*>(start);
    stack_pointer = frame;
  }

  void* stack_pointer = nullptr;
  void** top = nullptr;

 private:
  // Stacks are kept for the life of the process, and sized for a sanitizer's report.
  static void** NewStack() {
    constexpr size_t kBytes = 320 << 10, kGuardBytes = 64 << 10;
    void* base = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED || mprotect(base, kGuardBytes, PROT_NONE)) abort();
    // Staggered, or the tops of all stacks would compete for the same cache sets.
    static size_t count = 0;
    return reinterpret_cast<void**>(static_cast<char*>(base) + kBytes - count++ * 576 % 65536);
  }
};
