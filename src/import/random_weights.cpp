#include "import/random_weights.hpp"

#include <algorithm>
#include <cmath>

#include "base/elements.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"

namespace ferrule {

Constant random_constant(const TensorType& type, double centre, double spread, std::uint64_t seed) {
  const auto low = static_cast<float>(centre - spread);
  const auto step = static_cast<float>(spread * 0x1p-23);
  const std::uint64_t id = hash_text(join("random ", type, " ", centre, " ", spread), seed);
  return Constant::deferred(type, id, [=] {
    const Tensor tensor = uninitialised_tensor({DType::f32, type.shape});
    std::uint64_t state = id;
    for (float& value : tensor.values<float>()) {
      state = state * 6364136223846793005U + 1442695040888963407U;
      value = low + step * static_cast<float>(static_cast<std::int32_t>(state >> 40));
    }
    return tensor.as(type.dtype);
  });
}

double spread_for(std::int64_t fan_in) { return std::sqrt(3 / static_cast<double>(std::max<std::int64_t>(fan_in, 1))); }

}  // namespace ferrule
