// For tests that go through the public API.
#pragma once

#include <algorithm>
#include <cmath>

#include "ferrule/ferrule.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {

/// Values from a formula, so that an engine file that is kept never disagrees with its network.
inline Tensor wavy(const Shape& shape) {
  Tensor tensor(DType::f32, shape);
  int position = 0;
  for (float& value : tensor.values<float>()) value = static_cast<float>(std::sin(0.7 * ++position) / 4);
  return tensor;
}

/// "image" [1, 3, 9, 7] to "features" and "scores" [1, 600]. One weight is large enough to stay in an engine's file.
inline Network small_classifier() {
  Network network;
  const Value image = network.input("image", {DType::f32, {1, 3, 9, 7}});
  const Value raw =
      network.conv(image, wavy({8, 3, 3, 3}), wavy({8}), {.name = "stem", .attributes = {{"strides", Integers{2, 1}}}});
  const Value features = network.add("Relu", {raw}, {.name = "stem/relu"})[0];
  const Value pooled = network.add("Flatten", network.add("GlobalAveragePool", {features}))[0];
  network.output("scores", network.add("Softmax", {network.dense(pooled, wavy({600, 8}))}, {.name = "prob"})[0]);
  network.output("features", features);
  return network;
}

inline Engine build_for_cpu(const Network& network, BuildOptions options = {}) {
  options.device = "cpu";
  options.effort = 0;
  return build(network, options);
}

inline ::testing::AssertionResult are_close(const Tensors& actual, const Tensors& expected, double tolerance = 1e-5) {
  if (actual.size() != expected.size()) return ::testing::AssertionFailure() << actual.size() << " outputs";
  for (const auto& [name, tensor] : expected) {
    ::testing::AssertionResult result = is_close(actual.at(name), tensor, tolerance);
    if (!result) return result << " in " << name;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace ferrule::testing
