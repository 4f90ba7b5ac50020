// Lists the visible splats of each tile: a counting sort, on all threads.
//
// The splats are split into consecutive groups. Each group counts its pairs per tile, and then
// writes them after those of the groups before it. So a tile's list is in slot order, however many
// groups there are.
#pragma once

#include <vector>

#include "cpu/buffer.h"
#include "cpu/stages.h"
#include "cpu/thread_pool.h"

// Consecutive slots that hold visible splats.
struct SlotRun {
  u32 first, count;
};

// Consecutive tiles, in row-major order.
struct Band {
  u32 first_tile, end_tile;
};

class Binning {
 public:
  explicit Binning(ThreadPool& pool) : pool_(pool) {}

  // Counts every tile's pairs. `slots` and `runs` must last until the last band is filled.
  void count(u32 tile_columns, u32 tile_rows, Slots slots, const std::vector<SlotRun>& runs);

  // The longest band from `first_tile` whose pairs are within the budget: at least one tile.
  Band band_from(u32 first_tile, u64 pair_budget) const;

  // Writes the lists of a band's tiles, in place of the band before.
  void fill(Band band);

  u32 tiles() const { return tile_starts_.size() - 1; }
  u64 total_pairs() const { return tile_starts_.back(); }
  u32 count_in(u32 tile) const { return tile_starts_[tile + 1] - tile_starts_[tile]; }
  Pair* pairs_in(u32 tile) const { return pairs_.data() + (tile_starts_[tile] - band_start_); }

 private:
  template <class Visit>
  void for_each_slot(size_t group, Visit visit) const;
  void split_into_groups();
  void count_group(size_t group);
  void fill_group(size_t group, Band band);

  // A group's table has a spare column and row, for the far corners of boxes.
  u32 stride() const { return columns_ + 1; }
  size_t table_size() const { return (size_t{stride()} * (rows_ + 1) + 15) / 16 * 16; }
  u32* table_of(size_t group) const { return tables_.data() + group * table_size(); }
  size_t groups() const { return group_starts_.size() - 1; }

  ThreadPool& pool_;
  u32 columns_ = 0, rows_ = 0;
  Slots slots_{};
  const std::vector<SlotRun>* runs_ = nullptr;
  std::vector<size_t> group_starts_;  // indices into runs_
  Buffer<u32> tables_;                // per group and tile: a count, then a write position
  std::vector<u64> tile_starts_;      // pairs before each tile, and last the total
  u64 band_start_ = 0;
  Buffer<Pair> pairs_;
};
