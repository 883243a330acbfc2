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

/// The rounds of loads that one block waits for, and the cost of combining, which large teams pay more of. A member
/// goes through its packets `passes` times, and reads `merged` results of other parts.
double delay_of(const Lines& lines, const Teams& teams, const Properties& properties, std::int64_t passes = 1,
                double merged = 0) {
  const auto threads = static_cast<double>(lines.outer * teams.size * teams.parts);
  const double waves = std::max(1.0, threads / (1024.0 * properties.multiprocessors));
  const auto rounds = static_cast<double>(divide_up(teams.packets_each(), 4) * passes);
  const double combining =
      0.03 * std::log2(teams.size) + (teams.size * (lines.across ? 8 : 1) > 32 ? 0.1 : 0) + 0.1 * merged;
  return waves * (0.45 * rounds + 0.02 * static_cast<double>(teams.packets_each()) + combining) +
         (teams.parts > 1 ? 2 : 0);
}

/// Teams that take whole lines, from the smallest up. All but the last have at most `most_each` packets a member.
std::vector<Teams> whole_teams(const Lines& lines, std::int64_t most_each) {
  const std::int64_t largest = std::min<std::int64_t>(power_above(lines.inner), lines.across ? 256 : 512);
  // Neighbours along a line should read whole cache lines.
  const std::int64_t smallest = lines.across ? 1 : std::min<std::int64_t>(power_above(divide_up(lines.inner, 4)), 8);
  std::vector<Teams> all;
  for (std::int64_t size = smallest; size <= largest; size *= 2) {
    if (size == largest || size * most_each >= lines.inner) all.push_back({size, 1, lines.inner});
  }
  return all;
}

std::vector<Teams> quickest(std::vector<Teams> all, std::size_t count, Breadth breadth) {
  std::ranges::stable_sort(all, {}, &Teams::delay);
  if (breadth == Breadth::quickest) all.resize(std::min(all.size(), count));
  return all;
}

}  // namespace

Lines::Lines(const Bounds& all, const std::vector<bool>& is_inner, std::int64_t most_lanes) {
  Shape kept;
  Shape reduced;
  for (int axis = 0; axis < std::ssize(is_inner); ++axis) (is_inner[axis] ? reduced : kept).push_back(axis);
  tensors = coalesced(all, kept);
  outer_axes = axis_range(0, tensors[0].layout.shape.rank());
  tensors = with_axes(tensors, coalesced(all, reduced));
  const Layout& input = tensors[0].layout;
  inner_axes = axis_range(outer_axes.rank(), input.shape.rank());
  across = memory_order(input)[-1] < outer_axes.rank();
  lanes = lanes_along(input, static_cast<int>(across ? outer_axes[-1] : inner_axes[-1]), most_lanes);
  abreast = across ? 1 : lanes.count;
  const Shape packets = in_packets(input.shape, lanes);
  outer = extent_product(packets, 0, outer_axes.rank());
  inner = packets.count() / outer;
}

std::vector<Teams> reducing_teams(const Lines& lines, std::int64_t most_each, const Properties& properties,
                                  Breadth breadth) {
  std::vector<Teams> all = whole_teams(lines, most_each);
  const std::int64_t largest = all.back().size;
  if (lines.inner > 8 * largest && lines.outer * largest < std::int64_t{1024} * properties.multiprocessors) {
    const std::int64_t size = lines.across ? 32 : 256;
    const std::int64_t share = std::max(4 * size, round_up(divide_up(lines.inner, 256), size));
    all.push_back({size, divide_up(lines.inner, share), share});
  }
  for (Teams& teams : all) teams.delay = delay_of(lines, teams, properties);
  return quickest(std::move(all), 3, breadth);
}

std::vector<Teams> normalising_teams(const Lines& lines, std::int64_t most_held, const Properties& properties,
                                     Breadth breadth) {
  constexpr std::int64_t most_parts = 512;
  std::vector<Teams> all = whole_teams(lines, most_held);
  const bool is_long = all.back().packets_each() > std::min<std::int64_t>(most_held, 8);
  for (std::int64_t size = lines.across ? 32 : 128; is_long && size <= (lines.across ? 128 : 256); size *= 2) {
    const std::int64_t least = std::max<std::int64_t>(4, power_above(divide_up(lines.inner, size * most_parts)));
    for (std::int64_t each = least; each <= 4 * least && size * each < lines.inner; each *= 2)
      all.push_back({size, divide_up(lines.inner, size * each), size * each, each});
  }
  for (Teams& teams : all) {
    // Every team of the second launch merges the moments of all the parts.
    const std::int64_t moments = teams.parts > 1 ? teams.parts * lines.lanes.count / lines.abreast : 0;
    const std::int64_t passes = teams.packets_each() > most_held ? 3 : teams.parts > 1 ? 2 : 1;
    teams.delay =
        delay_of(lines, teams, properties, passes, static_cast<double>(moments) / static_cast<double>(teams.size));
  }
  return quickest(std::move(all), is_long ? 6 : 3, breadth);
}

std::optional<Teams> namesake(const Teams& teams, std::span<const Teams> all) {
  const auto key = [](const Teams& one) { return std::tuple(one.size, one.parts > 1, one.variant); };
  const auto found = std::ranges::find(all, key(teams), key);
  return found != all.end() ? std::optional(*found) : std::nullopt;
}

Teams general_teams(const Lines& lines) {
  return {.size = lines.across ? 16 : 128, .share = lines.inner, .is_general = true};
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
