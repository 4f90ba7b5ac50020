// What the host tells the kernels. backends/params.py has the same layouts, and a test compares
// them. On a GPU these lie in device memory, so a captured frame can be replayed with new values.
#pragma once

#include "common/real.h"

struct FrameParams {
  u32 width, height;
  float fx, fy, cx, cy;
  float min_slope[2], max_slope[2];  // bounds on x/z and y/z where the projection is linearised
  float near, far;
  float dilation;
  float background[3];
};

struct InstanceParams {
  float model_to_camera[12];  // the top three rows
  float eye_in_model[3];
  u32 antialiased;
};
