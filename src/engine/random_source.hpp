#pragma once

#include <atomic>
#include <optional>

#include "ferrule/tensor.hpp"

namespace ferrule {

/// Gives each run of an engine its random state. Any thread may use it.
class RandomSource {
 public:
  explicit RandomSource(std::optional<std::uint64_t> seed) : seed_(seed) {}

  /// Writes the next run's state into `state`, which it allocates only if it is empty.
  const Tensor& advance(Tensor& state) const;

 private:
  std::optional<std::uint64_t> seed_;
  mutable std::atomic<std::uint64_t> runs_ = 0;
};

}  // namespace ferrule
