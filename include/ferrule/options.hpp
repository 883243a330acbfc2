#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace ferrule {

/// The arithmetic a GPU may use between inputs and outputs, which keep the model's types. A CPU uses FP32 for all.
enum class Precision : std::uint8_t { fp32, tf32, fp16 };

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
