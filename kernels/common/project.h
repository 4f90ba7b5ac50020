// From a geometry row to a footprint: EWA splatting, as docs/conventions.md states it.
#pragma once

#include "common/elements.h"
#include "common/footprint.h"
#include "common/params.h"

template <class Real>
struct Projection {
  Footprint<Real> footprint;
  Real depth;
  decltype(Real() < Real()) valid;  // the other fields mean nothing where this is false
};

template <class Real>
SPLAT_FN Vec3<Real> position_of(const Real (&geometry)[kGeometryColumns]) {
  return {geometry[0], geometry[1], geometry[2]};
}

template <class Real>
SPLAT_FN Vec3<Real> covariance_times(const Real (&geometry)[kGeometryColumns],
                                     const Vec3<Real>& v) {
  return {dot<Real>({geometry[4], geometry[5], geometry[6]}, v),
          dot<Real>({geometry[5], geometry[7], geometry[8]}, v),
          dot<Real>({geometry[6], geometry[8], geometry[9]}, v)};
}

template <class Real>
SPLAT_FN Projection<Real> project(const Real (&geometry)[kGeometryColumns],
                                  const FrameParams& frame, const InstanceParams& instance) {
  // The centre.
  const float* m = instance.model_to_camera;
  const Vec3<Real> position = position_of(geometry);
  const Real x = dot<Real>({m[0], m[1], m[2]}, position) + m[3];
  const Real y = dot<Real>({m[4], m[5], m[6]}, position) + m[7];
  const Real z = dot<Real>({m[8], m[9], m[10]}, position) + m[11];
  const Real inverse_z = 1.0f / z;
  const Real slope_x = x * inverse_z, slope_y = y * inverse_z;

  // How each pixel coordinate changes along the model's axes. The slope is clamped because the
  // linearisation would smear splats that lie far outside the view across it.
  const auto gradient = [&](int axis, float focal, Real slope) {
    const Real held = clamped<Real>(slope, frame.min_slope[axis], frame.max_slope[axis]);
    const Real scale = focal * inverse_z;
    const float* row = m + 4 * axis;
    return Vec3<Real>{scale * (row[0] - held * m[8]), scale * (row[1] - held * m[9]),
                      scale * (row[2] - held * m[10])};
  };
  const Vec3<Real> du = gradient(0, frame.fx, slope_x), dv = gradient(1, frame.fy, slope_y);

  // The screen covariance. `row_variance` is the variance along a pixel row: det / yy.
  const Vec3<Real> covariance_dv = covariance_times(geometry, dv);
  const Real sharp_xx = dot(du, covariance_times(geometry, du));
  const Real sharp_yy = dot(dv, covariance_dv);
  const Real xy = dot(du, covariance_dv);
  const Real xx = sharp_xx + frame.dilation, yy = sharp_yy + frame.dilation;
  const Real inverse_yy = 1.0f / yy;
  const Real shear = xy * inverse_yy;
  const Real row_variance = xx - xy * shear;

  Real opacity = geometry[3];
  if (instance.antialiased) {
    const Real determinant_ratio = (sharp_xx * sharp_yy * inverse_yy - xy * shear) / row_variance;
    opacity = opacity * square_root(maximum(determinant_ratio, Real(0.0f)));
  }

  constexpr float kHalfLog2E = 0.72134752f;
  const Real p = square_root(kHalfLog2E / row_variance);
  const Footprint<Real> footprint{frame.fx * slope_x + frame.cx,
                                  frame.fy * slope_y + frame.cy,
                                  p,
                                  -p * shear,
                                  square_root(kHalfLog2E * inverse_yy),
                                  log_2(opacity)};

  // Every geometry column flows into this sum, so one test catches NaNs and infinities anywhere.
  const auto finite = is_finite(footprint.x + footprint.y + xx + yy + p + opacity);
  return {footprint, z,
          finite && z > frame.near && z < frame.far && opacity >= kMinAlpha && yy > 0.0f &&
              row_variance > 0.0f};
}
