// Small kernels that show the emulator's behaviour, some of them faulty on purpose.
constexpr unsigned kAll = 0xFFFFFFFFu;

// Writes a row of 12 results for each thread.
extern "C" __global__ void __launch_bounds__(64) collectives(const unsigned* in, unsigned* out) {
  const unsigned value = in[threadIdx.x];
  unsigned* row = out + threadIdx.x * 12;
  row[0] = __ballot_sync(kAll, value & 1);
  row[1] = __any_sync(kAll, value == 0);
  row[2] = __all_sync(kAll, value > 0);
  row[3] = __shfl_sync(kAll, value, 5);
  row[4] = __shfl_up_sync(kAll, value, 3);
  row[5] = __shfl_down_sync(kAll, value, 3, 8);
  row[6] = __shfl_xor_sync(kAll, static_cast<unsigned long long>(value) << 32, 9) >> 32;
  row[7] = __match_any_sync(kAll, value);
  row[8] = __syncthreads_count(value & 1);
  row[9] = __syncthreads_or(value == 0);
  row[10] = __syncthreads_and(value > 0);
  row[11] = __ballot_sync(threadIdx.x & 16 ? 0xFFFF0000u : 0xFFFFu, value & 1);
}

// Each block reverses its 64 values through shared memory.
extern "C" __global__ void reverse(float* values, bool with_barrier) {
  __shared__ float staged[64];
  float* own = values + (blockIdx.y * gridDim.x + blockIdx.x) * 64;
  staged[threadIdx.x] = own[threadIdx.x];
  if (with_barrier) __syncthreads();
  own[threadIdx.x] = staged[63 - threadIdx.x];
}

extern "C" __global__ void take_tickets(unsigned* counter, unsigned* tickets) {
  tickets[blockIdx.x * blockDim.x + threadIdx.x] = atomicAdd(counter, STEP);
}

// Finishes only if `blocks` blocks are resident at once.
extern "C" __global__ void rendezvous(unsigned* arrived, unsigned blocks) {
  if (threadIdx.x == 0) atomicAdd(arrived, 1);
  while (*static_cast<volatile unsigned*>(arrived) < blocks) __nanosleep(20);
}

extern "C" __global__ void diverge(int fault) {
  if (fault == 0) {
    if (threadIdx.x != 0) __syncwarp();
    __syncthreads();
  } else if (fault == 1) {
    if (threadIdx.x < 32) __syncthreads();
    if (threadIdx.x >= 32) __syncthreads();
  } else {
    __syncwarp(1);
  }
}

extern "C" __global__ void load(const float* in, int offset, int shared_index, float4* out) {
  __shared__ float4 staged[4];
  staged[shared_index] = *reinterpret_cast<const float4*>(in + offset);
  __syncthreads();
  *out = staged[0];
}
