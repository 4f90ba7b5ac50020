// Blends the pixels. A block has a 16x16 patch, each of its four warps an 8x8 quarter, and each
// thread two neighbours in a row.
//
// The block walks its tile's pairs in depth order, and packs those that touch the patch into a
// batch in shared memory. A warp then blends only the splats that touch its quarter. The block
// stops as soon as all its pixels are opaque.
#include "common/blend.h"
#include "cuda/block_scan.cuh"
#include "cuda/frame.cuh"

constexpr int kThreads = 128;
constexpr int kQuarterSize = kPatchSize / 2;
constexpr int kPairsPerThread = 4;
constexpr int kWindowSize = kThreads * kPairsPerThread;  // pairs looked at together

// At (x, y) in the patch, log2(alpha) = log2_opacity - (p x + q y + u)² - (r y + v)².
struct __align__(16) BatchSplat {
  float p, q, u, log2_opacity;
  float r, v;
  Vec3<float> color;
};

struct Batch {
  BatchSplat splats[kThreads];
  u32 quarters[kThreads];  // a bit for each warp that the splat touches
};

// Packs the slots of those pairs in [first, end) that have `patch_bit`, and returns their number.
// It is a barrier, before and after the writes.
SPLAT_FN u32 select_pairs(const u32* __restrict__ keys, const u32* __restrict__ slots, u32 first,
                          u32 end, u32 patch_bit, u32 (&selected)[kWindowSize]) {
  const u32 own_first = first + threadIdx.x * kPairsPerThread;
  u32 hits = 0;
  SPLAT_UNROLL
  for (int i = 0; i < kPairsPerThread; ++i) {
    if (own_first + i < end && (keys[own_first + i] & patch_bit)) hits |= 1u << i;
  }
  u32 count;
  u32 position = block_exclusive_sum<u32, kThreads>(__popc(hits), count);
  SPLAT_UNROLL
  for (int i = 0; i < kPairsPerThread; ++i) {
    if (hits >> i & 1) selected[position++] = slots[own_first + i];
  }
  __syncthreads();  // The selection is written.
  return count;
}

SPLAT_FN void load_into(Batch& batch, const SplatRecord& record, float left, float top) {
  const Footprint<float>& splat = record.footprint;
  const float x = splat.x - left, y = splat.y - top;
  batch.splats[threadIdx.x] = {
      splat.p,      splat.q,     -(splat.p * x + splat.q * y), splat.log2_opacity, splat.r,
      -splat.r * y, record.color};
  batch.quarters[threadIdx.x] = cell_mask<kQuarterSize, 2, 2>(splat, left, top);
}

// (x, y) is the centre of the thread's left pixel.
SPLAT_FN void blend_batch(const Batch& batch, u32 size, float x, float y,
                          Pixel<float> (&pixels)[2]) {
  const u32 warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  for (u32 first = 0; first < size; first += kWarpSize) {
    if (!__any_sync(kFullWarp, is_open(pixels[0]) || is_open(pixels[1]))) return;
    const bool touches = first + lane < size && (batch.quarters[first + lane] >> warp & 1);
    for (u32 todo = __ballot_sync(kFullWarp, touches); todo != 0; todo &= todo - 1) {
      const BatchSplat splat = batch.splats[first + __ffs(todo) - 1];
      const float down = splat.r * y + splat.v, row_peak = splat.log2_opacity - down * down;
      const float across = splat.p * x + splat.q * y + splat.u, next = across + splat.p;
      blend(pixels[0], row_peak - across * across, splat.color);
      blend(pixels[1], row_peak - next * next, splat.color);
    }
  }
}

// The grid covers the patches of `band` that lie in the image.
extern "C" __global__ void __launch_bounds__(kThreads)
    rasterize(const FrameParams* __restrict__ frame, TileBox band,
              const Range<u32>* __restrict__ ranges, const u32* __restrict__ pair_keys,
              const u32* __restrict__ pair_slots, const SplatRecord* __restrict__ records,
              u8* __restrict__ image) {
  __shared__ u32 selected[kWindowSize];
  __shared__ Batch batch;

  const u32 left = band.left * kTileWidth + blockIdx.x * kPatchSize;
  const u32 top = band.top * kTileHeight + blockIdx.y * kPatchSize;
  const u32 patch = blockIdx.y % kPatchesDown * kPatchesAcross + blockIdx.x % kPatchesAcross;
  const Range<u32> range = ranges[top / kTileHeight * tiles_across(*frame) + left / kTileWidth];

  const u32 warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const u32 x = warp % 2 * kQuarterSize + lane % 4 * 2, y = warp / 2 * kQuarterSize + lane / 4;
  const auto in_image = [&](int i) {
    return left + x + i < frame->width && top + y < frame->height;
  };
  // Pixels beyond the image start closed.
  Pixel<float> pixels[2] = {{in_image(0) ? 1.0f : -1.0f, {}}, {in_image(1) ? 1.0f : -1.0f, {}}};

  bool open = true;
  for (u32 window = range.begin; open && window < range.end; window += kWindowSize) {
    const u32 count =
        select_pairs(pair_keys, pair_slots, window, range.end, 1u << (kTileBits + patch), selected);
    for (u32 first = 0; open && first < count; first += kThreads) {
      const u32 size = min(count - first, u32{kThreads});
      if (threadIdx.x < size) {
        const SplatRecord record = records[selected[first + threadIdx.x]];
        load_into(batch, record, left, top);
      }
      __syncthreads();  // The batch is written.
      blend_batch(batch, size, x + 0.5f, y + 0.5f, pixels);
      // Also keeps the next batch from overwriting this one while a warp still reads it.
      open = __syncthreads_or(is_open(pixels[0]) || is_open(pixels[1]));
    }
  }

  SPLAT_UNROLL
  for (int i = 0; i < 2; ++i) {
    if (!in_image(i)) continue;
    const Vec3<int> levels = levels_of(pixels[i], frame->background);
    u8* const out = image + (u64{top + y} * frame->width + left + x + i) * 3;
    out[0] = levels.x, out[1] = levels.y, out[2] = levels.z;
  }
}
