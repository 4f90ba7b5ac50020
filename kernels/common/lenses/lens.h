// What every lens provides: a struct with
//
//   template <class Real> static LensPoint<Real> image_of(const Vec3<Real>&, const FrameParams&);
#pragma once

#include "common/params.h"

template <class Real>
struct LensPoint {
  Real u, v;          // in pixels
  Vec3<Real> du, dv;  // their gradients in camera space
  Real depth;         // what splats are sorted by
  Truth<Real> seen;
};

template <LensType kType>
struct Lens;

// The angle of (x, y) from the x axis, within 3e-7. Zero for the origin.
template <class Real>
SPLAT_FN Real angle_of(Real y, Real x) {
  const Real across = magnitude(x), up = magnitude(y);
  const Real low = minimum(across, up), high = maximum(maximum(across, up), Real(1e-30f));
  // Reduce to a tangent within ±tan(π/8), where the series converges quickly.
  const auto upper_half = low > 0.41421356f * high;
  const Real t = select(upper_half, low - high, low) / select(upper_half, low + high, high);
  const Real tt = t * t;
  Real series = 1.0f / 13.0f;
  SPLAT_UNROLL
  for (int n = 11; n >= 1; n -= 2) series = 1.0f / n - tt * series;
  Real angle = t * series + select(upper_half, Real(0.25f * kPi), Real(0.0f));
  angle = select(up > across, 0.5f * kPi - angle, angle);
  angle = select(x < 0.0f, kPi - angle, angle);
  return select(y < 0.0f, -angle, angle);
}
