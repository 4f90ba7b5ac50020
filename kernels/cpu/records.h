// Moves splats between vectors, where a lane is a splat, and SplatRecords.
#pragma once

#include "common/footprint.h"
#include "cpu/simd.h"
#include "cpu/stages.h"

namespace {

// kLanes records. Six words are the footprint. The other two hold the colour as three floats of
// 21 bits, which keep float32's range and 13 bits of its mantissa.
class RecordVector {
 public:
  RecordVector(const Footprint<Floats>& splat, const Vec3<Floats>& color)
      : words_{splat.x, splat.y, splat.p, splat.q, splat.r, splat.log2_opacity} {
    const Words red = shorten(color.x), green = shorten(color.y), blue = shorten(color.z);
    words_[6] = from_bits(red << 11 | blue >> 10);
    words_[7] = from_bits(green << 11 | (blue & 0x3ffu));
  }

  // Gathers `record_of(lane)` for every lane.
  template <class RecordOf>
  explicit RecordVector(RecordOf record_of) {
    SPLAT_UNROLL
    for (int word = 0; word < kWords; ++word) {
      const auto piece = [&](int lane) { return record_of(lane).words + word / kSquare * kSquare; };
#if defined(__AVX512F__)
      words_[word] = (RawFloats)_mm512_insertf32x8(
          _mm512_castps256_ps512(load<__m256>(piece(word))), load<__m256>(piece(word + 8)), 1);
#else
      words_[word] = load<RawFloats>(piece(word % kSquare));
#endif
    }
    transpose_squares(words_);
  }

  // Calls `record_for(lane)` for every lane in order, and writes that lane's record there.
  template <class RecordFor>
  void scatter(RecordFor record_for) const {
    RecordVector rows = *this;
    transpose_squares(rows.words_);
    SPLAT_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      SplatRecord& record = record_for(lane);
      for (int word = 0; word < kWords; word += kSquare) {
        const float* row = reinterpret_cast<const float*>(&rows.words_[word + lane % kSquare]);
        memcpy(record.words + word, row + lane / kSquare * kSquare, kSquare * sizeof(float));
      }
    }
  }

  Footprint<Floats> footprint() const {
    return {words_[0], words_[1], words_[2], words_[3], words_[4], words_[5]};
  }

  Vec3<Floats> color() const {
    const Words first = bits_of(words_[6]), second = bits_of(words_[7]);
    return {restore(first >> 11), restore(second >> 11),
            restore((first & 0x7ffu) << 10 | (second & 0x3ffu))};
  }

 private:
  static constexpr int kWords = 8;
  static constexpr int kSquare = kLanes < kWords ? kLanes : kWords;

  // Colours are never negative, so the sign is dropped. The clamp keeps rounding from overflowing.
  SPLAT_FN Words shorten(Floats x) { return (bits_of(minimum(x, 1e38f)) + 0x200u) << 1 >> 11; }
  SPLAT_FN Floats restore(Words bits) { return from_bits(bits << 10); }

  SPLAT_FN void transpose_squares(Floats* words) {
    transpose<kSquare>(words);
    if constexpr (kSquare < kWords) transpose<kSquare>(words + kSquare);
  }

  Floats words_[kWords];
};

}  // namespace
