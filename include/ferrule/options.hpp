#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "ferrule/export.hpp"

namespace ferrule {

/// The arithmetic between inputs and outputs, which keep the model's types. `int8` and `fp8` quantise convolutions and
/// matrix products, and are `fp16` for the rest. A CPU uses FP32 in the place of TF32 and FP16.
enum class Precision : std::uint8_t { fp32, tf32, fp16, bf16, int8, fp8 };

/// Such as `fp16`.
FERRULE_API std::string_view to_string(Precision precision);
/// The reverse. Throws for any other name.
FERRULE_API Precision precision_named(std::string_view name);

enum class Severity : std::uint8_t { note, warning };

/// Receives one line at a time. The library itself never prints.
using Log = std::function<void(Severity, std::string_view)>;

struct Progress {
  std::string_view activity;
  std::int64_t done = 0;
  std::int64_t total = 0;
};

/// Called on the building thread. Returning false ends the build with ErrorCode::cancelled.
using ProgressCallback = std::function<bool(const Progress&)>;

/// A `cudaStream_t`. Null is CUDA's default stream. The CPU ignores it.
using Stream = void*;

}  // namespace ferrule
