#pragma once

#include "NvInferSafeRuntime.h"

namespace nvinfer1 {
namespace consistency {

/// Like the safety runtime that it serves, it is only declared.
class IConsistencyChecker {
 public:
  virtual ~IConsistencyChecker() = default;
  virtual bool validate() const noexcept = 0;
};

}  // namespace consistency
}  // namespace nvinfer1
