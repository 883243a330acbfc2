#include "engine/size_ladder.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/hash.hpp"
#include "engine/decoder_phases.hpp"

namespace ferrule {
namespace {

/// Elements grow by this factor from rung to rung, and there are so many rungs on each side of the usual length.
constexpr double rung_factor = 2.8;
constexpr int rungs_each_way = 2;
constexpr std::int64_t largest_batch = 192;

std::int64_t scaled(std::int64_t extent, double factor) { return std::llround(static_cast<double>(extent) * factor); }

}  // namespace

SizeLadder::SizeLadder(const Blueprint& blueprint)
    : SizeLadder(blueprint.graph, blueprint.rules.with_unit_batch(blueprint.rules.resolve({}, blueprint.built_for))) {}

SizeLadder::SizeLadder(const Graph& graph, Types usual) : usual_(std::move(usual)) {
  if (!std::ranges::all_of(usual_, &Shape::has_rank, &TensorType::shape)) return;
  phases_ = decoder_phases(graph, usual_);
  for (std::size_t input = 0; input < usual_.size(); ++input) {
    const Shape& declared = graph.shape(graph.inputs()[input].value);
    const Shape& shape = usual_[input].shape;
    Role next = Role::length;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      // A length of 1, such as a decoder's one new token, is a case of its own.
      if ((declared.has_rank() && is_known(declared[axis])) || (axis > 0 && shape[axis] <= 1 && is_known(shape[axis])))
        continue;
      axes_.push_back({input, axis, axis == 0 ? Role::batch : std::exchange(next, Role::width)});
      lacks_lengths_ = lacks_lengths_ || !is_known(shape[axis]);
    }
  }
}

std::vector<Types> SizeLadder::guesses() const {
  const bool is_image = std::ranges::count(axes_, Role::width, &Axis::role) > 0;
  std::vector<Types> all;
  const auto agrees = [](const TensorType& a, const TensorType& b) {
    return std::ranges::equal(a.shape, b.shape, may_equal);
  };
  std::ranges::copy_if(phases_, std::back_inserter(all),
                       [&](const Types& phase) { return std::ranges::equal(phase, usual_, agrees); });
  const auto holds_samples = [&](const Axis& one) {
    const auto& [dtype, shape] = usual_[one.input];
    return one.role == Role::length && is_float(dtype) && (shape.rank() == 2 || (shape.rank() == 3 && shape[1] == 1));
  };
  const bool is_sound = std::ranges::any_of(axes_, holds_samples);
  // An image's side; or tokens, frames and samples.
  for (const std::int64_t extent : is_image   ? Integers{224, 256, 640}
                                   : is_sound ? Integers{65536, 1024, 64}
                                              : Integers{64, 1024, 16384}) {
    Types& types = all.emplace_back(usual_);
    for (const auto& [input, axis, role] : axes_) {
      if (!is_known(types[input].shape[axis])) types[input].shape[axis] = extent;
    }
  }
  return all;
}

std::int64_t SizeLadder::least(const Types& types, Role role) const {
  std::int64_t found = 0;
  for (const Axis& one : axes_) {
    const std::int64_t extent = types[one.input].shape[one.axis];
    if (one.role == role && (found == 0 || extent < found)) found = extent;
  }
  return found;
}

Types SizeLadder::with(std::int64_t batch, std::int64_t length, std::int64_t width) const {
  const std::array<std::int64_t, 3> shifts = {batch - least(usual_, Role::batch), length - least(usual_, Role::length),
                                              width - least(usual_, Role::width)};
  Types types = usual_;
  for (const auto& [input, axis, role] : axes_) types[input].shape[axis] += shifts[static_cast<std::size_t>(role)];
  return types;
}

std::vector<Types> SizeLadder::examples() const {
  const std::int64_t batch = least(usual_, Role::batch);
  const std::int64_t length = least(usual_, Role::length);
  const std::int64_t width = std::max(least(usual_, Role::width), scaled(length, 1.37));
  std::vector<Types> all;
  // Deep in a network, only larger sizes leave extents that are not those of a window.
  constexpr std::array<std::pair<std::int64_t, double>, 4> rows_and_factors = {
      {{0, 1.0}, {6, 1.19}, {8, 1.73}, {18, 2.41}}};
  // Some models declare an open batch and take only their own.
  for (const bool keeps_batch : {false, true}) {
    for (const std::int64_t multiple : {1, 8, 32, 64}) {
      for (const auto& [rows, factor] : rows_and_factors) {
        const auto uneven = [multiple, by = factor](std::int64_t extent) {
          return ((scaled(extent, by) / multiple + 2) | 1) * multiple;
        };
        all.push_back(
            with(keeps_batch ? batch : std::max<std::int64_t>(batch | 1, 5) + rows, uneven(length), uneven(width)));
      }
    }
  }
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

std::vector<Types> SizeLadder::rungs(const Types& example) const {
  const std::int64_t batch = least(usual_, Role::batch);
  const std::int64_t length = least(usual_, Role::length);
  const std::int64_t width = least(usual_, Role::width);
  const auto near = [&](std::int64_t usual, Role role, double factor) {
    const std::int64_t multiple = width > 0 ? std::max<std::int64_t>(std::gcd(least(example, role), 64), 32) : 8;
    return std::max(usual + scaled(usual, (factor - 1) / static_cast<double>(multiple)) * multiple,
                    std::min(usual, multiple));
  };
  std::vector<Types> all;
  for (int rung = -rungs_each_way; rung <= rungs_each_way; ++rung) {
    const double factor = std::pow(rung_factor, width > 0 ? rung / 2.0 : rung);
    all.push_back(with(1, near(length, Role::length, factor), near(width, Role::width, factor)));
  }
  // Large batches of middling lengths carry on from single rows of great ones.
  for (std::int64_t rows = length > 0 ? 8 : 3; batch > 0 && rows <= largest_batch; rows = scaled(rows, rung_factor))
    all.push_back(with(rows, length, width));
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

std::vector<Types> SizeLadder::probes() const {
  constexpr std::uint64_t count = 160;
  const bool is_image = least(usual_, Role::width) > 0;
  std::vector<Types> all;
  for (std::uint64_t probe = 0; probe < count; ++probe) {
    const auto fraction = [&](std::uint64_t salt) {
      return static_cast<double>(hash_combine(salt, probe) >> 40) * 0x1p-24;
    };
    const auto around = [&](Role role) {
      const double rungs = (2 * fraction(static_cast<std::uint64_t>(role)) - 1) * (rungs_each_way + 0.5);
      const std::int64_t extent = scaled(least(usual_, role), std::pow(rung_factor, is_image ? rungs / 2 : rungs));
      return round_up(std::max<std::int64_t>(extent, 1),
                      std::int64_t{1} << static_cast<int>(fraction(7) * fraction(8) * 7));
    };
    const std::int64_t batch = probe % 3 == 0 ? 1 : scaled(1, std::pow(largest_batch, fraction(0) * fraction(9)));
    all.push_back(with(batch, around(Role::length), around(Role::width)));
  }
  const auto shorter_side = [&](const Types& types) {
    return std::min(least(types, Role::length), is_image ? least(types, Role::width) : INT64_MAX);
  };
  std::ranges::stable_sort(all, std::greater(), shorter_side);
  return all;
}

}  // namespace ferrule
