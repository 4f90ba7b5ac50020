// Bounds on runs of rows, so that those outside the view are skipped without being read.
#pragma once

#include "common/params.h"

constexpr u32 kClusterRows = 256;

struct Cluster {
  float centre[3], half_size[3];  // of a box around the splats' centres
  float sigma;                    // at least the standard deviation of any of them, along any axis
  float opacity;                  // the highest
};

// Fills a Cluster for every kClusterRows rows of float32 geometry.
void measure_clusters(const float* geometry, u32 rows, Cluster* clusters);

// False only if preprocess would cull every splat of the cluster.
bool may_be_seen(const Cluster& cluster, const FrameParams& frame, const InstanceParams& instance);
