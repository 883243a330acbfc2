// Finding where an engine's numbers go wrong.
#pragma once

#include "ferrule/engine.hpp"

namespace ferrule {

struct CompareOptions {
  /// What the engine was built from. Without it, the reference is the simplified network that the engine holds.
  std::optional<Network> network;
  /// Values for some of the outputs, in the place of the reference's.
  Tensors expected;
  /// Default: 1e-4 where the device computes in FP32, 2e-2 in FP16 or TF32, and 5e-2 in BF16. For a quantised engine it
  /// is the bound that it was built to, or 0.1.
  std::optional<double> tolerance;
};

/// Errors are relative L2 errors; for integers and booleans, the share of elements that differ, which must be 0.
/// An error is infinite where the shapes differ, or one side alone has an infinity or NaN.
struct StepError {
  StepInfo step;
  /// Against the reference on the very inputs that the step had.
  double own = 0;
  /// Against the reference for the whole network, if the step writes a tensor that the model names.
  std::optional<double> accumulated;
};

struct OutputError {
  std::string name;
  double error = 0;
  bool matches = true;
};

struct Comparison {
  double tolerance = 0;
  std::vector<StepError> steps;
  std::vector<OutputError> outputs;
  /// Whether every output does.
  bool matches = true;
  /// The first step whose own error is too large; failing that, in a mismatch, the first whose accumulated one is.
  std::optional<std::size_t> first_fault;
  /// What to try. Empty if nothing is wrong.
  std::string advice;
  /// For an engine that its build quantised, given the network: the quantised layers, the most harmful first.
  std::vector<LayerHarm> harm;
};

/// Runs the engine a step at a time, fused as it always is, beside the reference.
FERRULE_API Comparison compare(const Engine& engine, const Tensors& inputs, const CompareOptions& options = {});

}  // namespace ferrule
