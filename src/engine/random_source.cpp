#include "engine/random_source.hpp"

#include <random>

#include "base/hash.hpp"
#include "ops/random.hpp"

namespace ferrule {

const Tensor& RandomSource::advance(Tensor& state) const {
  if (!state) state = Tensor(random_state_type());
  const std::uint64_t repeatable = hash_combine(seed_.value_or(0), runs_++);
  // Asking the system on every run keeps forked workers from sharing their numbers.
  const auto unpredictable = [] {
    std::random_device device;
    return std::uniform_int_distribution<std::uint64_t>()(device);
  };
  const std::span keys = state.values<std::int64_t>();
  keys[0] = static_cast<std::int64_t>(seed_ ? repeatable : unpredictable());
  keys[1] = static_cast<std::int64_t>(repeatable);
  return state;
}

}  // namespace ferrule
