// Seeded data and comparisons that every test program shares.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "base/elements.hpp"
#include "ferrule/error.hpp"

namespace ferrule::testing {

/// Uniform in [low, high); integers are rounded down.
Tensor random_tensor(const TensorType& type, std::uint64_t seed, double low = -1, double high = 1);
inline Tensor random_tensor(const Shape& shape, std::uint64_t seed) {
  return random_tensor(TensorType{DType::f32, shape}, seed);
}
Tensor floats(const Shape& shape, const Reals& values);

/// The shapes are equal; integers are equal; floats have a relative L2 error within `tolerance`, and no single
/// element is further off than 30 times that, measured against the larger of itself and the root mean square.
/// NaN and infinity must be in the same places.
::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-5);

/// `body` throws an error of this code whose text contains each of `words`.
::testing::AssertionResult fails_with(ErrorCode code, const std::vector<std::string>& words,
                                      const std::function<void()>& body);

/// A new folder that is removed with everything in it.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

}  // namespace ferrule::testing
