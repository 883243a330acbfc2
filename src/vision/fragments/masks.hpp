// From a plane of values to a mask at the image's own resolution.
#pragma once

#include "vision/fragments/host_device.hpp"

namespace ferrule {
namespace fragments {

/// Along one axis, the cells of a plane that a pixel's value is a sum of, in order.
struct Sample {
  int cells[3];
  float weights[3];

  /// Of these cells' values.
  HOST_DEVICE float sum(float a, float b, float c) const {
    return rounded_product(a, weights[0]) + rounded_product(b, weights[1]) + rounded_product(c, weights[2]);
  }
  HOST_DEVICE float of(const float* row) const { return sum(row[cells[0]], row[cells[1]], row[cells[2]]); }
};

}  // namespace fragments
}  // namespace ferrule
