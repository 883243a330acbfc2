#include "backends/cuda/families/teams.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace ferrule::cuda {
namespace {

std::int64_t power_above(std::int64_t number) {
  return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(number));
}

/// Interleaved teams stand at least two abreast, so that they read whole sectors.
std::int64_t threads_of(const Lines& lines, std::int64_t size) {
  return std::clamp<std::int64_t>(lines.across ? size * std::min<std::int64_t>(power_above(lines.outer), 8) : size, 128,
                                  512);
}

/// The rounds of loads that one block waits for, and the cost of combining, which large teams pay more of.
double delay_of(const Lines& lines, const Teams& teams, const Properties& properties) {
  const auto threads = static_cast<double>(lines.outer * teams.size * teams.parts);
  const double waves = std::max(1.0, threads / (1024.0 * properties.multiprocessors));
  const auto rounds = static_cast<double>(divide_up(teams.packets_each(), 4));
  const double combining = 0.03 * std::log2(teams.size) + (teams.size * (lines.across ? 8 : 1) > 32 ? 0.1 : 0);
  return waves * (0.45 * rounds + 0.02 * static_cast<double>(teams.packets_each()) + combining) +
         (teams.parts > 1 ? 2 : 0);
}

}  // namespace

Lines::Lines(const Bounds& all, const std::vector<bool>& is_inner) {
  Shape kept;
  Shape reduced;
  for (int axis = 0; axis < std::ssize(is_inner); ++axis) (is_inner[axis] ? reduced : kept).push_back(axis);
  tensors = coalesced(all, kept);
  outer_axes = axis_range(0, tensors[0].layout.shape.rank());
  tensors = with_axes(tensors, coalesced(all, reduced));
  const Layout& input = tensors[0].layout;
  inner_axes = axis_range(outer_axes.rank(), input.shape.rank());
  across = memory_order(input)[-1] < outer_axes.rank();
  lanes = lanes_along(input, static_cast<int>(across ? outer_axes[-1] : inner_axes[-1]));
  const Shape packets = in_packets(input.shape, lanes);
  outer = extent_product(packets, 0, outer_axes.rank());
  inner = packets.count() / outer;
}

std::vector<Teams> likely_teams(const Lines& lines, std::int64_t most_each, const Properties& properties) {
  const std::int64_t largest = std::min<std::int64_t>(power_above(lines.inner), lines.across ? 256 : 512);
  // Neighbours along a line should read whole cache lines.
  const std::int64_t smallest = lines.across ? 1 : std::min<std::int64_t>(power_above(divide_up(lines.inner, 4)), 8);
  std::vector<Teams> all;
  for (std::int64_t size = smallest; size <= largest; size *= 2) {
    if (size == largest || size * most_each >= lines.inner) all.push_back({size, 1, lines.inner});
  }
  if (lines.inner > 8 * largest && lines.outer * largest < std::int64_t{1024} * properties.multiprocessors) {
    const std::int64_t size = lines.across ? 32 : 256;
    const std::int64_t share = std::max(4 * size, round_up(divide_up(lines.inner, 256), size));
    all.push_back({size, divide_up(lines.inner, share), share});
  }
  for (Teams& teams : all) teams.delay = delay_of(lines, teams, properties);
  std::ranges::stable_sort(all, {}, &Teams::delay);
  all.resize(std::min<std::size_t>(all.size(), 3));
  return all;
}

void pass_teams(Recipe& recipe, const Lines& lines, const Teams& teams) {
  const std::int64_t threads = threads_of(lines, teams.size);
  const Shape packets = in_packets(lines.tensors[0].layout.shape, lines.lanes);
  recipe.define("THREADS", threads).define("TEAM", teams.size).define("ACROSS", lines.across ? 1 : 0);
  recipe.sweep("OUTER", packets, lines.outer_axes).space("INNER", packets, lines.inner_axes);
  recipe.pass(static_cast<std::uint32_t>(teams.share));
  recipe.grid(divide_up(lines.outer, threads / teams.size), threads, teams.parts);
}

}  // namespace ferrule::cuda
