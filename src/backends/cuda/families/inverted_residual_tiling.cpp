// The cost model of kernels/inverted_residual.cuh. It counts the cycles of one multiprocessor.
#include <algorithm>

#include "backends/cuda/families/inverted_residual.hpp"

namespace ferrule::cuda {
namespace {

constexpr double cycles_per_microsecond = 1700;

double real(std::int64_t number) { return static_cast<double>(number); }
std::int64_t halo_of(const WindowAxis& axis, std::int64_t tile) { return (tile - 1) * axis.stride + axis.kernel; }

/// Works out the rest of `tiling` from its first five fields, and says whether it fits the device.
bool complete(ResidualTiling& tiling, const ResidualSizes& sizes, const Properties& properties) {
  const WindowAxis& down = sizes.axes[0];
  const WindowAxis& across = sizes.axes[1];
  const std::int64_t halo_y = halo_of(down, tiling.tile_y);
  const std::int64_t halo_x = halo_of(across, tiling.tile_x);
  const std::int64_t pixels = tiling.tile_y * tiling.tile_x;
  tiling.rounds = divide_up(sizes.slices(), tiling.teams * tiling.parts);
  tiling.span_y = std::min(halo_y, down.input);
  tiling.span_x = std::min(halo_x, across.input);
  tiling.input_tiles = divide_up(tiling.span_y * tiling.span_x, 16 * tiling.team_warps);
  tiling.output_tiles = divide_up(pixels, 16 * tiling.team_warps);
  // With this pitch, eight neighbouring outputs read different banks even where they pass the end of a row.
  tiling.pitch = round_up(halo_x, across.stride);
  while ((tiling.pitch * down.stride - tiling.tile_x) % 8 >= down.stride) ++tiling.pitch;

  const std::int64_t planes =
      std::min<std::int64_t>(tiling.rounds, 2) * 16 * sizes.element_bytes() * halo_y * tiling.pitch;
  const std::int64_t filters = round_up(sizes.filters, 16);
  const std::int64_t totals = filters > 0 && tiling.teams * tiling.parts > 1 ? pixels * (filters | 16) * 4 : 0;
  const std::int64_t inbox = tiling.parts > 1 ? 16 * round_up(pixels * sizes.filters / 4, tiling.parts) : 0;
  tiling.shared_bytes =
      tiling.teams * std::max(std::min<std::int64_t>(tiling.rounds, 3) * sizes.record_bytes() + planes, totals) + inbox;
  const std::int64_t held = tiling.input_tiles * (4 * sizes.terms() + 2);
  const std::int64_t sums = tiling.output_tiles * (filters / 2 + 1);
  const std::int64_t passing = std::max(sizes.expands ? 4 * tiling.input_tiles : 0, 12 * tiling.output_tiles);
  const std::int64_t registers =
      round_up(36 + (sizes.is_quantised ? 12 + sizes.taps() / 2 : sizes.taps()) + held + sums + passing, 8);
  // Each quarter of a multiprocessor has its own registers.
  const std::int64_t warps = std::min<std::int64_t>(512 / registers, 8) * 4;
  tiling.resident = std::min(warps / (tiling.teams * tiling.team_warps),
                             (properties.shared_bytes + 1024) / (tiling.shared_bytes + 1024));
  const bool has_idle_part = (tiling.parts - 1) * tiling.rounds * tiling.teams >= sizes.slices();
  return registers <= 256 && tiling.resident > 0 && !has_idle_part && tiling.teams <= sizes.slices();
}

std::int64_t blocks_of(const ResidualTiling& tiling, const ResidualSizes& sizes) {
  return sizes.images * tiling.parts * divide_up(sizes.axes[0].output, tiling.tile_y) *
         divide_up(sizes.axes[1].output, tiling.tile_x);
}

double cost_of(const ResidualTiling& tiling, const ResidualSizes& sizes, const Properties& properties) {
  // For one warp and one slice.
  const double inputs = real(tiling.input_tiles);
  const double outputs = real(tiling.output_tiles);
  const double products = inputs * real(2 * sizes.terms()) + outputs * real(sizes.taps() + 1 + sizes.filters / 8);
  const double weight_loads = real(sizes.record_bytes() / 512 + 4);
  const double planes = real(sizes.element_bytes());
  const double banks =
      planes * (inputs * real(2 * sizes.axes[1].stride) + outputs * real(2 * sizes.taps())) + 4 * weight_loads;
  // A lane converts and scales each of its eight sums.
  const double scaling = sizes.is_quantised ? 12 * (outputs + (sizes.expands ? inputs : 0)) : 0;
  const double instructions = products + scaling + inputs * (sizes.expands ? 12 : 5) +
                              outputs * (planes * real(sizes.taps()) + (sizes.filters > 0 ? 8 : 40)) + weight_loads +
                              real(2 * sizes.taps()) + 40;
  const double busy = 0.6 * std::max(1.5 * products, banks) + 0.3 * (1.5 * products + banks) + 0.15 * instructions;

  const double warps = real(tiling.teams * tiling.team_warps);
  const double fetching = real(tiling.teams * sizes.record_bytes()) / 30;
  const double results = real(tiling.tile_y * tiling.tile_x * sizes.filters);
  const double ends =
      warps * (60 + inputs * real(12 + 8 * sizes.terms())) + results * (0.1 + 0.07 * real(tiling.teams));
  const double work = real(tiling.rounds) * std::max(warps * busy, fetching) + ends;
  const bool is_cluster = tiling.parts > 1 && sizes.filters > 0;
  const double wait = 2000 + (is_cluster ? 800 : 0) + real(tiling.rounds) * (250 + 2 * instructions + 3 * products);

  const std::int64_t blocks = blocks_of(tiling, sizes);
  const std::int64_t each =
      divide_up(blocks, is_cluster ? properties.multiprocessors * 7 / 8 + 1 : properties.multiprocessors);
  const double working = real(each) * work;
  const double waiting = real(divide_up(each, tiling.resident)) * wait;
  return 1 + (std::max(working, waiting) + 0.4 * std::min(working, waiting)) / cycles_per_microsecond;
}

/// The best way to divide a tile among warps that leaves a multiprocessor with at least `least_warps`.
std::optional<ResidualTiling> best_teams(ResidualTiling tiling, std::int64_t least_warps, const ResidualSizes& sizes,
                                         const Properties& properties) {
  std::optional<ResidualTiling> best;
  for (const std::int64_t team_warps : {1, 2, 3, 4, 7, 8, 13, 16}) {
    for (const std::int64_t teams : {1, 2, 3, 4, 5, 6, 8, 9, 12}) {
      tiling.team_warps = team_warps;
      tiling.teams = teams;
      if (teams * team_warps > 16 || !complete(tiling, sizes, properties)) continue;
      if (teams * team_warps *
              std::min(tiling.resident, divide_up(blocks_of(tiling, sizes), properties.multiprocessors)) <
          least_warps)
        continue;
      tiling.cost = cost_of(tiling, sizes, properties);
      if (!best || tiling.cost < best->cost) best = tiling;
    }
  }
  return best;
}

}  // namespace

ResidualSizes with_large_image(ResidualSizes sizes) {
  constexpr std::int64_t side = 32;
  sizes.images = 1;
  for (WindowAxis& axis : sizes.axes) std::tie(axis.output, axis.input) = std::pair(side, halo_of(axis, side));
  return sizes;
}

std::optional<ResidualTiling> tiling_for(ResidualTiling tiling, const ResidualSizes& sizes,
                                         const Properties& properties) {
  const auto covers = [](const WindowAxis& axis, std::int64_t tile, std::int64_t span) {
    return span >= std::min(halo_of(axis, tile), axis.input);
  };
  if (covers(sizes.axes[0], tiling.tile_y, tiling.span_y) && covers(sizes.axes[1], tiling.tile_x, tiling.span_x))
    return tiling;
  return complete(tiling, with_large_image(sizes), properties) ? std::optional(tiling) : std::nullopt;
}

std::vector<ResidualTiling> likely_tilings(const ResidualSizes& sizes, const Properties& properties) {
  constexpr std::array<std::array<std::int64_t, 2>, 11> tiles = {
      {{4, 4}, {4, 7}, {4, 8}, {7, 7}, {8, 8}, {7, 14}, {8, 14}, {8, 16}, {14, 14}, {16, 16}, {8, 28}}};
  const bool can_divide = sizes.filters == 0 || (properties.tier == Tier::hopper && !properties.through_ptx);
  std::vector<ResidualTiling> all;
  // The model is least sure of how well few warps hide their waits, so half of the choices have many.
  for (const std::int64_t least_warps : {1, 12}) {
    const std::size_t earlier = all.size();
    for (const auto& [rows, columns] : tiles) {
      for (std::int64_t parts = 1; parts <= (can_divide ? 8 : 1); ++parts) {
        const auto best =
            best_teams({.tile_y = rows, .tile_x = columns, .parts = parts}, least_warps, sizes, properties);
        if (best && std::ranges::count(all, *best) == 0) all.push_back(*best);
      }
    }
    std::ranges::stable_sort(std::span(all).subspan(earlier), {}, &ResidualTiling::cost);
    all.resize(std::min(all.size(), earlier + 4));
  }
  std::ranges::stable_sort(all, {}, &ResidualTiling::cost);
  return all;
}

}  // namespace ferrule::cuda
