// A calibrator's batches, and its cache.
#pragma once

#include "core/plan.hpp"

namespace ferrule::tensorrt {

struct Calibrator {
  /// A CalibrationAlgoType, which only the cache's first line shows.
  int algorithm = 2;
  /// Under an implicit batch, the items that each batch has.
  std::int64_t batch = 1;
  /// The addresses of the next batch of these inputs, in the device's memory. Empty after the last.
  std::function<std::vector<void*>(const std::vector<std::string>& names)> next_batch;
  /// Empty if there is none.
  std::function<std::string()> read_cache;
  std::function<void(const std::string&)> write_cache;
};

/// A cache has a first line such as `TRT-8601-EntropyCalibration2`, and then `NAME: SCALE` for each tensor, with the
/// bits of the float in hexadecimal. The range is 127 times the scale, either way.
ValueRanges read_calibration_cache(std::string_view content);
std::string write_calibration_cache(const ValueRanges& ranges, int algorithm);
/// The float that one step of INT8 stands for, as a scalar.
Tensor scale_of(const ValueRange& range);

/// Host copies of all the batches, as the engine takes them. `inputs` are its inputs, with the calibration's shapes.
std::vector<Tensors> read_batches(const Calibrator& calibrator, const Interface& interface,
                                  const std::vector<TensorInfo>& inputs, const std::string& device, const Log& log);

}  // namespace ferrule::tensorrt
