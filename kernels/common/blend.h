// Front-to-back compositing of one pixel.
#pragma once

#include "common/footprint.h"
#include "common/params.h"

constexpr float kMaxAlpha = 0.99f;
constexpr float kMinTransmittance = 1e-4f;

// A pixel that takes no more splats keeps its transmittance negated. That needs no flag, and
// `blend` then leaves it alone without a test of its own.
template <class Real>
struct Pixel {
  Real transmittance;
  Vec3<Real> color;
};

// The rest of a pixel. Blending touches only what its features name.
template <class Real>
struct PixelExtras {
  Real occluder_depth;
  Real depth_sum;
  Real median_depth, median_id;
  Vec3<Real> normal_sum;
};

// A splat, as one pixel meets it.
template <class Real>
struct Sample {
  Real alpha;
  Vec3<Real> color;
  Real depth, instance_id;
  Vec3<Real> normal;
};

template <class Real>
SPLAT_FN Truth<Real> is_open(const Pixel<Real>& pixel) {
  return pixel.transmittance > 0.0f;
}

template <class Real>
SPLAT_FN void add_weighted(Vec3<Real>& sum, Real weight, const Vec3<Real>& value) {
  sum = {sum.x + weight * value.x, sum.y + weight * value.y, sum.z + weight * value.z};
}

template <class Real>
SPLAT_FN Real alpha_from_log2(Real log2_alpha) {
  return select(log2_alpha >= kLog2MinAlpha, minimum(exp_2(log2_alpha), Real(kMaxAlpha)),
                Real(0.0f));
}

template <int kFeatures, class Real>
SPLAT_FN void blend(Pixel<Real>& pixel, PixelExtras<Real>& extras, const Sample<Real>& splat) {
  const Real before = pixel.transmittance, zero = 0.0f;
  const Real covered = splat.alpha * before, remaining = before - covered;
  auto accepted = remaining > kMinTransmittance;
  // Splats come in depth order, so the first behind the occluder closes the pixel.
  if constexpr (kFeatures & kOccluder) accepted = accepted && splat.depth < extras.occluder_depth;
  const Real weight = select(accepted, covered, zero);
  pixel.transmittance = select(accepted, remaining, negative_magnitude(before));
  add_weighted(pixel.color, weight, splat.color);

  if constexpr (kFeatures & kExpectedDepth) {
    extras.depth_sum = extras.depth_sum + weight * splat.depth;
  }
  if constexpr (kFeatures & kMedian) {
    // If any splat takes the pixel below one half, it is the last to find it above.
    extras.median_depth = select(before >= 0.5f, splat.depth, extras.median_depth);
    extras.median_id = select(before >= 0.5f, splat.instance_id, extras.median_id);
  }
  if constexpr (kFeatures & kNormals) add_weighted(extras.normal_sum, weight, splat.normal);
}
