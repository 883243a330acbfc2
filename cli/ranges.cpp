#include "ranges.hpp"

namespace ferrule::cli {

Shapes draw_shapes(Shapes shapes, const Ranges& ranges, std::mt19937_64& generator) {
  std::map<Range, std::vector<std::int64_t>> drawn;
  for (const auto& [name, axes] : ranges) {
    std::map<Range, std::size_t> uses;
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      const Range& range = axes[axis];
      if (range.steps() == 0) continue;
      std::vector<std::int64_t>& sizes = drawn[range];
      const std::size_t use = uses[range]++;
      if (use == sizes.size()) {
        const auto steps = static_cast<std::int64_t>(generator() % (static_cast<std::uint64_t>(range.steps()) + 1));
        sizes.push_back(range.least + steps * range.step);
      }
      shapes.at(name)[axis] = sizes[use];
    }
  }
  return shapes;
}

}  // namespace ferrule::cli
