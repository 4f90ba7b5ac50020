// Culls, projects and shades a model's splats: a thread per row, and a grid row per instance.
//
// Specialised by GEOMETRY_TYPE and COLOR_TYPE (ElementType), COLOR_COLUMNS, SH_DEGREE (or
// kPlainRgb), WIDE_COUNT (whether the count has 64 bits), LENS (LensType) and SURFACES (whether to
// write them).
#include "common/normal.h"
#include "common/project.h"
#include "common/shade.h"
#include "cuda/frame.cuh"
#include "cuda/rows.cuh"

using GeometryElement = ElementOf<GEOMETRY_TYPE>::Type;
using ColorElement = ElementOf<COLOR_TYPE>::Type;
#if WIDE_COUNT
using Count = long long;
#else
using Count = int;
#endif

constexpr int kThreads = 128;
// Without a stated minimum, the compiler spills some specialisations to fit one more block.
constexpr int kBlocksPerMultiprocessor = 4;

SPLAT_FN u32 live_rows(const Count* count, u32 capacity) {
  if (count == nullptr) return capacity;
  return static_cast<u32>(min(max(*count, Count{0}), static_cast<Count>(capacity)));
}

SPLAT_FN TileBox tiles_under(const Box<int>& pixels) {
  return {static_cast<u16>(pixels.columns.begin / kTileWidth),
          static_cast<u16>(pixels.rows.begin / kTileHeight),
          static_cast<u16>((pixels.columns.end + kTileWidth - 1) / kTileWidth),
          static_cast<u16>((pixels.rows.end + kTileHeight - 1) / kTileHeight)};
}

// Instance i fills slots [i * capacity, (i + 1) * capacity) of the output arrays. A slot
// follows from the row alone, so ties in depth never depend on scheduling.
extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    preprocess(const GeometryElement* __restrict__ geometry, const ColorElement* __restrict__ color,
               const Count* __restrict__ count, u32 capacity,
               const float* __restrict__ quantization, const FrameParams* __restrict__ frame,
               const InstanceParams* __restrict__ instances, u32* __restrict__ depth_keys,
               SplatRecord* __restrict__ records, TileBox* __restrict__ boxes,
               Surface* __restrict__ surfaces, FrameStatus* status) {
  const u32 row = blockIdx.x * kThreads + threadIdx.x;
  const u32 rows = live_rows(count, capacity), slot = blockIdx.y * capacity + row;
  const InstanceParams& instance = instances[blockIdx.y];
  if (row == 0 && !instance.wrapped) atomicAdd(&status->splats, rows);

  u32 depth_key = kHidden;
  if (row / kWarpSize * kWarpSize < rows) {  // a warp loads its rows together
    float geometry_row[kGeometryColumns] = {};
    load_row<kThreads>(geometry, row, row < rows, quantization_from(quantization, COLOR_COLUMNS, 0),
                       geometry_row);
    const Projection<float> splat = project<LensType{LENS}>(geometry_row, *frame, instance);
    const Box<int> pixels = pixel_box(outline_of(splat.footprint), frame->width, frame->height);
    const bool seen = row < rows && splat.valid && has_cells(pixels);

    // Colour is most of a splat's bytes, so it is read only for those that are seen.
    float color_row[COLOR_COLUMNS];
    load_row<kThreads>(color, row, seen,
                       quantization_from(quantization, COLOR_COLUMNS, kGeometryColumns), color_row);
    if (seen) {
      const Shade<float> shaded = shade<SH_DEGREE>(color_row, position_of(geometry_row), instance);
      if (shaded.valid) {
        records[slot] = {splat.footprint, shaded.color, splat.depth, {}};
        boxes[slot] = tiles_under(pixels);
        if (SURFACES) {
          surfaces[slot] = {normal_of(geometry_row, instance), static_cast<float>(instance.id)};
        }
        depth_key = __float_as_uint(splat.depth);  // positive floats order as their bits do
      }
    }
  }
  if (row < capacity) depth_keys[slot] = depth_key;
}
