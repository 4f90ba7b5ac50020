// Blends one tile, a batch of splats at a time.
//
// A tile is 8x8 blocks of 4x4 pixels, so a set of blocks is one 64-bit word. First, with a lane per
// splat, find the blocks that each splat touches. Then list every (splat, open block) in depth
// order. Last, with a lane per pixel, blend that list in one flat loop. Most splats touch only a
// few blocks, so a loop per splat would spend its time on mispredicted exits.
#pragma once

#include "common/blend.h"
#include "cpu/records.h"

namespace {

constexpr int kBlockSize = 4;
constexpr int kBlocksPerSide = kTileSize / kBlockSize;
constexpr int kBlocks = kBlocksPerSide * kBlocksPerSide;
constexpr int kVectorsPerBlock = kBlockSize * kBlockSize / kLanes;
constexpr u32 kBatchSize = 64;

// The centres of a tile's pixels, block by block.
struct alignas(64) PixelCentres {
  float x[kTileSize * kTileSize], y[kTileSize * kTileSize];

  constexpr PixelCentres() : x(), y() {
    for (int i = 0; i < kTileSize * kTileSize; ++i) {
      const int block = i / (kBlockSize * kBlockSize);
      x[i] = block % kBlocksPerSide * kBlockSize + i % kBlockSize + 0.5f;
      y[i] = block / kBlocksPerSide * kBlockSize + i / kBlockSize % kBlockSize + 0.5f;
    }
  }
};
constexpr PixelCentres kCentres;

// At (x, y) in the tile, log2(alpha) = log2_opacity - (p x + q y + u)² - (r y + v)².
struct alignas(64) Batch {
  float p[kBatchSize], q[kBatchSize], r[kBatchSize], u[kBatchSize], v[kBatchSize];
  float log2_opacity[kBatchSize];
  float red[kBatchSize], green[kBatchSize], blue[kBatchSize];
  u32 upper_blocks[kBatchSize], lower_blocks[kBatchSize];
};

class TileRasterizer {
 public:
  TileRasterizer(const FrameParams& frame, u32 tile_column, u32 tile_row)
      : frame_(frame), left_(tile_column * kTileSize), top_(tile_row * kTileSize) {
    // Pixels beyond the image start closed.
    const float columns = frame.width - left_, rows = frame.height - top_;
    for (int i = 0; i < kBlocks * kVectorsPerBlock; ++i) {
      const Mask inside = centre_x(i) < columns && centre_y(i) < rows;
      pixels_[i] = {select(inside, 1.0f, -1.0f), {0.0f, 0.0f, 0.0f}};
    }
  }

  void blend_all(const Pair* pairs, u32 count, const SplatRecord* records) {
    for (u32 first = 0; first < count; first += kBatchSize) {
      const u64 open = open_blocks();
      if (open == 0) return;
      const u32 size = count - first < kBatchSize ? count - first : kBatchSize;
      for (u32 next = first + size; next < first + size + kBatchSize && next < count; ++next) {
        __builtin_prefetch(&records[static_cast<u32>(pairs[next])]);
      }
      load_batch(pairs + first, size, records);
      blend_steps(list_steps(size, open));
    }
  }

  void write(u8* image) const {
    u32 packed[kTileSize][kTileSize];
    for (int i = 0; i < kBlocks * kVectorsPerBlock; ++i) {
      const Vec3<Ints> levels = levels_of(pixels_[i], frame_.background);
      const RawInts rgb = levels.x.raw | levels.y.raw << 8 | levels.z.raw << 16;
      const int x = kCentres.x[i * kLanes], y = kCentres.y[i * kLanes];
      for (int row = 0; row < kLanes / kBlockSize; ++row) {
        memcpy(&packed[y + row][x], reinterpret_cast<const int*>(&rgb) + row * kBlockSize,
               kBlockSize * sizeof(u32));
      }
    }
    const u32 columns = frame_.width - left_ < kTileSize ? frame_.width - left_ : kTileSize;
    const u32 rows = frame_.height - top_ < kTileSize ? frame_.height - top_ : kTileSize;
    for (u32 y = 0; y < rows; ++y) {
      // Four-byte stores that overlap, but never into the next tile.
      u8* out = image + (u64{top_ + y} * frame_.width + left_) * 3;
      for (u32 x = 0; x + 1 < columns; ++x) memcpy(out + 3 * x, &packed[y][x], 4);
      memcpy(out + 3 * (columns - 1), &packed[y][columns - 1], 3);
    }
  }

 private:
  SPLAT_FN Floats centre_x(u32 vector) { return load<RawFloats>(kCentres.x + vector * kLanes); }
  SPLAT_FN Floats centre_y(u32 vector) { return load<RawFloats>(kCentres.y + vector * kLanes); }

  u64 open_blocks() const {
    u64 open = 0;
    for (int block = 0; block < kBlocks; ++block) {
      u32 lanes = 0;
      for (int i = 0; i < kVectorsPerBlock; ++i) {
        lanes |= lane_bits(is_open(pixels_[block * kVectorsPerBlock + i]));
      }
      open |= u64{lanes != 0} << block;
    }
    return open;
  }

  void load_batch(const Pair* pairs, u32 size, const SplatRecord* records) {
    for (u32 first = 0; first < size; first += kLanes) {
      const RecordVector loaded([&](u32 lane) -> const SplatRecord& {
        return records[static_cast<u32>(pairs[first + lane < size ? first + lane : first])];
      });
      Footprint<Floats> splat = loaded.footprint();
      splat.x = splat.x - static_cast<float>(left_);
      splat.y = splat.y - static_cast<float>(top_);

      const Outline<Floats> outline = outline_of(splat);
      Words blocks[2] = {};
      SPLAT_UNROLL
      for (int row = 0; row < kBlocksPerSide; ++row) {
        // Bits begin to end - 1, by subtraction: SSE2 cannot shift each lane by its own amount.
        const Range<Ints> span = cells_in_row(outline, row, kBlockSize, kBlocksPerSide);
        const Floats bits = maximum(power_of_two(span.end) - power_of_two(span.begin), 0.0f);
        blocks[row / 4] |= (Words)to_int(bits).raw << row % 4 * kBlocksPerSide;
      }

      const auto store = [&](auto* array, auto vector) {
        memcpy(array + first, &vector, sizeof vector);
      };
      const Vec3<Floats> color = loaded.color();
      store(batch_.p, splat.p);
      store(batch_.q, splat.q);
      store(batch_.r, splat.r);
      store(batch_.u, -(splat.p * splat.x + splat.q * splat.y));
      store(batch_.v, -(splat.r * splat.y));
      store(batch_.log2_opacity, splat.log2_opacity);
      store(batch_.red, color.x);
      store(batch_.green, color.y);
      store(batch_.blue, color.z);
      store(batch_.upper_blocks, blocks[0]);
      store(batch_.lower_blocks, blocks[1]);
    }
  }

  // Fills steps_ with splat * kBlocks + block, and returns how many there are.
  u32 list_steps(u32 size, u64 open) {
    u32 count = 0;
    for (u32 splat = 0; splat < size; ++splat) {
      u64 blocks = (u64{batch_.lower_blocks[splat]} << 32 | batch_.upper_blocks[splat]) & open;
      u16* step = steps_ + count;
      count += __builtin_popcountll(blocks);
      // Several at a time, whether or not there are so many; the next splat overwrites the rest.
      do {
        SPLAT_UNROLL
        for (int i = 0; i < kStepsAtOnce; ++i) {
          *step++ = splat * kBlocks + __builtin_ctzll(blocks | 1ull << 63);
          blocks &= blocks - 1;
        }
      } while (blocks != 0);
    }
    return count;
  }

  void blend_steps(u32 count) {
    for (u32 step = 0; step < count; ++step) {
      const u32 splat = steps_[step] / kBlocks, block = steps_[step] % kBlocks;
      const Floats p = batch_.p[splat], q = batch_.q[splat], r = batch_.r[splat];
      const Floats u = batch_.u[splat], v = batch_.v[splat], peak = batch_.log2_opacity[splat];
      const Vec3<Floats> color{batch_.red[splat], batch_.green[splat], batch_.blue[splat]};
      const Floats top_across = p * centre_x(block * kVectorsPerBlock) + u;
      SPLAT_UNROLL
      for (u32 i = 0; i < kVectorsPerBlock; ++i) {
        const u32 vector = block * kVectorsPerBlock + i;
        const Floats y = centre_y(vector);
        const Floats across = q * y + top_across, down = r * y + v;
        blend(pixels_[vector], peak - down * down - across * across, color);
      }
    }
  }

  static constexpr int kStepsAtOnce = 6;

  const FrameParams& frame_;
  const u32 left_, top_;
  Pixel<Floats> pixels_[kBlocks * kVectorsPerBlock];
  Batch batch_;
  u16 steps_[kBatchSize * kBlocks + kStepsAtOnce];
};

void rasterize(const FrameParams& frame, u32 tile_column, u32 tile_row, const Pair* pairs,
               u32 count, const SplatRecord* records, u8* image) {
  TileRasterizer tile(frame, tile_column, tile_row);
  tile.blend_all(pairs, count, records);
  tile.write(image);
}

}  // namespace
