// Front-to-back compositing of one pixel.
#pragma once

#include "common/footprint.h"

constexpr float kMaxAlpha = 0.99f;
constexpr float kMinTransmittance = 1e-4f;

// A pixel that takes no more splats keeps its transmittance negated. That needs no flag, and
// `blend` then leaves it alone without a test of its own.
template <class Real>
struct Pixel {
  Real transmittance;
  Vec3<Real> color;
};

template <class Real>
SPLAT_FN auto is_open(const Pixel<Real>& pixel) {
  return pixel.transmittance > 0.0f;
}

template <class Real>
SPLAT_FN void blend(Pixel<Real>& pixel, Real log2_alpha, const Vec3<Real>& color) {
  const Real zero = 0.0f;
  const Real alpha =
      select(log2_alpha >= kLog2MinAlpha, minimum(exp_2(log2_alpha), Real(kMaxAlpha)), zero);
  const Real covered = alpha * pixel.transmittance;
  const Real remaining = pixel.transmittance - covered;
  const auto accepted = remaining > kMinTransmittance;
  const Real weight = select(accepted, covered, zero);
  pixel.color = {pixel.color.x + weight * color.x, pixel.color.y + weight * color.y,
                 pixel.color.z + weight * color.z};
  pixel.transmittance = select(accepted, remaining, negative_magnitude(pixel.transmittance));
}

// The pixel over the background, as levels from 0 to 255.
template <class Real>
SPLAT_FN auto levels_of(const Pixel<Real>& pixel, const float (&background)[3]) {
  const auto level = [&](Real sum, float behind) {
    const Real value = sum + magnitude(pixel.transmittance) * behind;
    return to_int(minimum(value, Real(1.0f)) * 255.0f + 0.5f);
  };
  return Vec3<decltype(to_int(Real()))>{level(pixel.color.x, background[0]),
                                        level(pixel.color.y, background[1]),
                                        level(pixel.color.z, background[2])};
}
