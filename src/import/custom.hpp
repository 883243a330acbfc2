#pragma once

#include "ops/custom.hpp"

namespace ferrule {

/// For formats that do not tell a number from a list of one: a single value becomes a number.
inline LayerAttribute custom_setting(const Integers& integers, const Reals& reals) {
  if (!reals.empty()) return reals.size() == 1 ? LayerAttribute(reals[0]) : reals;
  return integers.size() == 1 ? LayerAttribute(integers[0]) : integers;
}

}  // namespace ferrule
