// A geometry row, and the way between its model's frame and the camera's.
#pragma once

#include "common/elements.h"
#include "common/params.h"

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

// The gradient of a camera-space coordinate along the model's axes.
template <class Real>
SPLAT_FN Vec3<Real> camera_axis(int axis, const InstanceParams& instance) {
  const float* row = instance.model_to_camera + 4 * axis;
  return {row[0], row[1], row[2]};
}

template <class Real>
SPLAT_FN Vec3<Real> to_camera(const Vec3<Real>& position, const InstanceParams& instance) {
  const auto coordinate = [&](int axis) {
    return dot(camera_axis<Real>(axis, instance), position) +
           instance.model_to_camera[4 * axis + 3];
  };
  return {coordinate(0), coordinate(1), coordinate(2)};
}

template <class Real>
SPLAT_FN Vec3<Real> gradient_in_model(const Vec3<Real>& gradient, const InstanceParams& instance) {
  const float* m = instance.model_to_camera;
  return {dot<Real>({m[0], m[4], m[8]}, gradient), dot<Real>({m[1], m[5], m[9]}, gradient),
          dot<Real>({m[2], m[6], m[10]}, gradient)};
}

// The unit direction in which the camera sees a position, in the model's frame.
template <class Real>
SPLAT_FN Vec3<Real> sight_in_model(const Vec3<Real>& position, const InstanceParams& instance) {
  const float* eye = instance.eye_in_model;
  return normalized<Real>(
      {position.x * eye[3] - eye[0], position.y * eye[3] - eye[1], position.z * eye[3] - eye[2]});
}
