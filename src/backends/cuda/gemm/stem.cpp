// Tiles for kernels/gemm_stem.cuh.
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/packing.hpp"
#include "backends/cuda/program_source.hpp"
#include "base/arithmetic.hpp"
#include "base/text.hpp"

namespace ferrule::cuda {
namespace {

struct Choice {
  std::int64_t warps = 0;
  std::int64_t blocks = 0;
  std::int64_t pass_columns = 0;
  /// A tile's outputs, after any pooling.
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t shared_bytes = 0;
  std::int64_t resident = 1;
  double cost = 0;
  bool needs_timing = true;
};

struct Image {
  void* base;
  std::int64_t image;
  std::int32_t channel, y, x, height, width, pad_top, pad_left;
};

struct Schedule {
  std::uint32_t tiles;
  Divisor across, down;
  std::int32_t pool_top, pool_left, pooled_height, pooled_width;
};

/// The inputs that `outputs` neighbouring windows cover.
std::int64_t reach(const WindowAxis& axis, std::int64_t outputs) {
  return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
}

/// The pool's axes; without one, those of a pool that changes nothing.
std::array<WindowAxis, 2> pool_of(const Problem& problem) {
  if (!problem.pool.empty()) return {problem.pool[0], problem.pool[1]};
  return {WindowAxis{.output = problem.main.y.output}, WindowAxis{.output = problem.main.x.output}};
}

std::int64_t tile_count(const Problem& problem, const Choice& choice) {
  const auto [down, across] = pool_of(problem);
  return problem.images() * divide_up(down.output, choice.height) * divide_up(across.output, choice.width);
}

/// Fills in the rest of `choice`; false if it does not fit.
bool complete(Choice& choice, const Problem& problem, const Properties& device) {
  const auto [down, across] = pool_of(problem);
  const std::int64_t rows = choice.warps * choice.blocks * 16;
  const std::int64_t tile_x = reach(across, choice.width);
  if (rows / tile_x < down.kernel) return false;
  choice.height = (rows / tile_x - down.kernel) / down.stride + 1;
  const std::int64_t tile_y = reach(down, choice.height);
  const std::int64_t patch = reach(problem.main.y, tile_y) * reach(problem.main.x, tile_x);
  const std::int64_t steps = divide_up(problem.main.taps(), 4);
  const std::int64_t results =
      problem.pool.empty() ? 0 : tile_y * tile_x * (problem.columns * 2 + (problem.columns % 64 == 0 ? 64 : 0));
  choice.shared_bytes = steps * problem.columns * 32 + results + patch * 8;
  if (choice.shared_bytes > device.shared_bytes || patch > 24 * choice.warps * 32) return false;
  const bool by_groups = device.tier == Tier::hopper;
  const std::int64_t operands = by_groups ? choice.pass_columns / 2 + 4 * std::min<std::int64_t>(steps, 7)
                                          : choice.blocks * (choice.pass_columns / 2 + 8);
  const std::int64_t registers =
      operands + 7 * divide_up(patch, choice.warps * 32) + 2 * choice.blocks + std::min<std::int64_t>(steps, 16) + 36;
  choice.resident = std::clamp<std::int64_t>(
      std::min(device.shared_bytes / (choice.shared_bytes + 1024), 2048 / (choice.warps * registers)), 1, 6);

  // In cycles of a multiprocessor. The phases of a tile overlap only as far as there are other warps.
  const std::int64_t each = divide_up(tile_count(problem, choice), device.multiprocessors);
  const std::int64_t reads = choice.warps * steps * (problem.columns / choice.pass_columns) *
                             (4 * choice.blocks + (by_groups ? 0 : choice.pass_columns / 4));
  const std::int64_t work =
      reads / 2 + rows * problem.columns * steps / (by_groups ? 128 : 80) + patch / 2 + rows * problem.columns / 24;
  const std::int64_t together = std::min(each, choice.resident);
  const std::int64_t cycles = each * (work + work * 8 / (together * choice.warps) + 1000 / together);
  choice.cost = 2 + static_cast<double>(cycles) / 1750;
  return true;
}

Binder binder_of(const ProblemHandle& problem, const Choice& choice, const ModuleHandle& module, int multiprocessors) {
  const std::array<WindowAxis, 2> pool = pool_of(*problem);
  const std::int64_t tiles = tile_count(*problem, choice);
  const Launch shape{.module = module,
                     .grid = {static_cast<unsigned>(std::min(tiles, choice.resident * multiprocessors)), 1, 1},
                     .block = {static_cast<unsigned>(choice.warps * 32), 1, 1},
                     .shared_bytes = static_cast<unsigned>(choice.shared_bytes)};
  return [=](const Addresses& at) {
    const auto narrow = [](std::int64_t number) { return static_cast<std::int32_t>(number); };
    const Term& term = problem->main;
    const Strides& strides = term.layout.strides;
    std::vector launches{shape};
    Launch& launch = launches[0];
    launch.arguments.reserve(most_gemm_arguments);
    launch.add(Image{at.inputs[0], strides[0], narrow(strides[1]), narrow(strides[2]), narrow(strides[3]),
                     narrow(term.y.input), narrow(term.x.input), narrow(term.y.pad_begin), narrow(term.x.pad_begin)},
               at.packings[0].get(), at.packings[1].get());
    launch.add(Schedule{static_cast<std::uint32_t>(tiles), Divisor(divide_up(pool[1].output, choice.width)),
                        Divisor(divide_up(pool[0].output, choice.height)), narrow(pool[0].pad_begin),
                        narrow(pool[1].pad_begin), narrow(pool[0].output), narrow(pool[1].output)});
    launch.arguments.push_back(destination_of(*problem, at, false));
    return launches;
  };
}

std::shared_ptr<const Kernel> make(const ProblemHandle& problem, const Choice& choice, const Toolkit& toolkit) {
  const std::array<WindowAxis, 2> pool = pool_of(*problem);
  Source source = gemm_source("gemm_stem.cuh", *problem, false);
  source.define("INPUT_TYPE", storage_type(problem->main.layout.dtype))
      .define("WARPS", choice.warps)
      .define("BLOCKS", choice.blocks);
  source.define("PASS_COLUMNS", choice.pass_columns).define("RESIDENT_BLOCKS", choice.resident);
  source.define("TILE_Y", reach(pool[0], choice.height)).define("TILE_X", reach(pool[1], choice.width));
  source.define("POOL_Y", problem->pool.empty() ? 0 : pool[0].kernel)
      .define("POOL_X", pool[1].kernel)
      .define("POOL_STRIDE", pool[1].stride);
  source.define("WARPGROUPS", toolkit.properties().tier == Tier::hopper);
  if (toolkit.properties().tier == Tier::hopper) define_wgmma(source, DType::f16, choice.pass_columns, true);
  const ModuleHandle module = toolkit.device->module(std::move(source));
  const auto binder_for = [=, multiprocessors = toolkit.properties().multiprocessors](const ProblemHandle& sized) {
    return binder_of(sized, choice, module, multiprocessors);
  };
  return make_gemm_kernel(problem, false, module, {packed_stem(*problem, toolkit), packed_bias(*problem, toolkit)},
                          binder_for);
}

}  // namespace

bool suits_stem(const Shape& weights, std::span<const WindowAxis> axes, Precision precision, const Properties& device) {
  const auto is_modest = [](const WindowAxis& axis) { return axis.stride <= 4 && reach(axis, 1) <= 11; };
  const std::int64_t packed_bytes = divide_up(weights[2] * weights[3], 4) * round_up(weights[0], 32) * 32;
  return device.tier != Tier::plain && precision == Precision::fp16 && weights[1] <= 4 && weights[0] <= 128 &&
         packed_bytes <= device.shared_bytes / 2 && std::ranges::all_of(axes, is_modest);
}

std::vector<Candidate> stem_candidates(const ProblemHandle& problem, const Toolkit& toolkit) {
  std::vector<Choice> choices;
  for (const auto& [warps, blocks] :
       std::array<std::pair<int, int>, 6>{{{4, 1}, {8, 1}, {4, 2}, {8, 2}, {4, 4}, {8, 4}}}) {
    for (const std::int64_t pass_columns : {32, 64}) {
      for (const std::int64_t width : {2, 4, 7, 8, 16, 32}) {
        Choice choice{.warps = warps, .blocks = blocks, .pass_columns = pass_columns, .width = width};
        choice.needs_timing = warps != 4 || pass_columns != 32 || width != (blocks == 1 ? 4 : 8);
        if (problem->columns % pass_columns == 0 && complete(choice, *problem, toolkit.properties()))
          choices.push_back(choice);
      }
    }
  }
  keep_cheapest(choices, 24);
  std::vector<Candidate> candidates;
  for (const Choice& choice : choices) {
    candidates.push_back({.name = join("stem ", choice.height, "x", choice.width, "x", choice.pass_columns, " ",
                                       choice.warps, "x", choice.blocks),
                          .cost = choice.cost,
                          .make = [=, &toolkit] { return make(problem, choice, toolkit); },
                          .needs_timing = choice.needs_timing});
  }
  return candidates;
}

}  // namespace ferrule::cuda
