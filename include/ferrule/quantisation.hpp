// What a build in INT8 or FP8 is told, and what it reports.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ferrule/tensor.hpp"

namespace ferrule {

/// The values that a tensor's codes cover. Those beyond are clipped.
struct ValueRange {
  double low = 0;
  double high = 0;
};
using ValueRanges = std::map<std::string, ValueRange, std::less<>>;

/// How far the meaning of a quantised network's outputs is from that of the FP32 ones, from 0 to 1.
struct TaskError {
  /// For the report, such as `detections`.
  std::string name;
  /// Each list has an entry for each run.
  std::function<double(const std::vector<Tensors>& inputs, const std::vector<Tensors>& expected,
                       const std::vector<Tensors>& actual)>
      measure;
};

struct LayerHarm {
  std::string layer;
  /// The error that quantising this layer alone causes in the outputs.
  double error = 0;
};

struct QuantisationReport {
  /// The rows that chose the ranges, and the others, on which `errors` were measured.
  std::int64_t calibration_samples = 0;
  std::int64_t held_out_samples = 0;
  double max_error = 0;
  /// The relative L2 error of each output against FP32, and the TaskError. Empty if nothing was measured.
  std::map<std::string, double> errors;
  std::int64_t quantised_layers = 0;
  /// The layers that stay in floats so that `max_error` holds, the most harmful first.
  std::vector<LayerHarm> widened;
  /// Of the quantised tensors, by name.
  ValueRanges ranges;
};

}  // namespace ferrule
