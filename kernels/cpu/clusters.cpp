#include "cpu/clusters.h"

#include <algorithm>
#include <cmath>

#include "common/elements.h"
#include "common/footprint.h"

namespace {

// A NaN loses every comparison, so it widens no bound; its splat is never drawn.
Cluster cluster_of(const float* geometry, u32 rows) {
  float lower[3] = {kLargestFloat, kLargestFloat, kLargestFloat};
  float upper[3] = {-kLargestFloat, -kLargestFloat, -kLargestFloat};
  float variance = 0, opacity = 0;
  for (const float* row = geometry; rows > 0; --rows, row += kGeometryColumns) {
    for (int axis = 0; axis < 3; ++axis) {
      lower[axis] = std::min(lower[axis], row[axis]);
      upper[axis] = std::max(upper[axis], row[axis]);
    }
    opacity = std::max(opacity, row[3]);
    // Gershgorin's bound on the largest eigenvalue.
    const float xy = std::abs(row[5]), xz = std::abs(row[6]), yz = std::abs(row[8]);
    variance = std::max({variance, row[4] + xy + xz, row[7] + xy + yz, row[9] + xz + yz});
  }
  Cluster cluster{{}, {}, std::sqrt(variance), opacity};
  for (int axis = 0; axis < 3; ++axis) {
    cluster.centre[axis] = 0.5f * (lower[axis] + upper[axis]);
    cluster.half_size[axis] = 0.5f * (upper[axis] - lower[axis]);
  }
  return cluster;
}

// Whether weight * (a camera axis) + z_weight * z + constant is negative all over the box.
bool always_negative(const Cluster& cluster, const float* model_to_camera, int axis, float weight,
                     float z_weight, float constant) {
  const float *row = model_to_camera + 4 * axis, *z_row = model_to_camera + 8;
  float highest = weight * row[3] + z_weight * z_row[3] + constant;
  float terms = std::abs(weight * row[3]) + std::abs(z_weight * z_row[3]);
  for (int i = 0; i < 3; ++i) {
    const float slope = weight * row[i] + z_weight * z_row[i];
    highest += slope * cluster.centre[i] + std::abs(slope) * cluster.half_size[i];
    terms += (std::abs(weight * row[i]) + std::abs(z_weight * z_row[i])) *
             (std::abs(cluster.centre[i]) + cluster.half_size[i]);
  }
  return highest + 1e-5f * terms < 0;  // with room for rounding, here and in preprocess
}

float length_of(const float* row) {
  return std::sqrt(row[0] * row[0] + row[1] * row[1] + row[2] * row[2]);
}

}  // namespace

void measure_clusters(const float* geometry, u32 rows, Cluster* clusters) {
  for (u32 row = 0; row < rows; row += kClusterRows) {
    *clusters++ =
        cluster_of(geometry + u64{row} * kGeometryColumns, std::min(rows - row, kClusterRows));
  }
}

bool may_be_seen(const Cluster& cluster, const FrameParams& frame, const InstanceParams& instance) {
  if (frame.lens != kPinhole) return true;  // only a pinhole's view is bounded by these planes
  const float* m = instance.model_to_camera;
  if (always_negative(cluster, m, 0, 0, 1, -frame.near)) return false;
  if (always_negative(cluster, m, 0, 0, -1, frame.far)) return false;

  // A footprint reaches at most `margin` pixels, plus `spread` * focal / z, from its centre.
  const float opacity = std::max(cluster.opacity * instance.opacity_scale, 1.0f);
  const float sigmas = 1.01f * std::sqrt(2 * std::log(opacity / kMinAlpha));
  const float margin = sigmas * std::sqrt(frame.dilation);
  const float radius = sigmas * cluster.sigma * std::sqrt(instance.covariance_scale);
  for (int axis = 0; axis < 2; ++axis) {
    const float focal = axis == 0 ? frame.fx : frame.fy, centre = axis == 0 ? frame.cx : frame.cy;
    const float size = axis == 0 ? frame.width : frame.height;
    const float slope = std::max(std::abs(frame.min_slope[axis]), std::abs(frame.max_slope[axis]));
    const float spread = radius * (length_of(m + 4 * axis) + slope * length_of(m + 8));
    if (always_negative(cluster, m, axis, focal, centre + margin, focal * spread) ||
        always_negative(cluster, m, axis, -focal, size - centre + margin, focal * spread)) {
      return false;
    }
  }
  return true;
}
