// Shapes such as 1x8..256, from which `bench` draws a size for each request.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "ferrule/tensor.hpp"

namespace ferrule::cli {

/// `least..most:step`.
struct Range {
  std::int64_t least = 0;
  std::int64_t most = 0;
  std::int64_t step = 1;

  std::int64_t steps() const { return (most - least) / step; }
  std::int64_t middle() const { return least + steps() / 2 * step; }
  friend auto operator<=>(const Range&, const Range&) = default;
};

/// For each input that has a range, one for each axis.
using Ranges = std::map<std::string, std::vector<Range>>;

/// `shapes` with sizes drawn from `ranges`. Inputs that spell a range alike get the same size, as tokens and their
/// mask must; within an input each range is drawn by itself.
Shapes draw_shapes(Shapes shapes, const Ranges& ranges, std::mt19937_64& generator);

}  // namespace ferrule::cli
