// Tiles for kernels/gemm/stem_kernel.cuh.
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/settings.hpp"
#include "backends/cuda/gemm/wgmma.hpp"
#include "backends/cuda/program_source.hpp"
#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "base/text.hpp"

namespace ferrule::cuda {
namespace {

struct Choice {
  std::int64_t warps = 0;
  std::int64_t mmas_m = 0;
  std::int64_t tile_n = 0;
  /// A tile's outputs, after any pooling.
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t shared_bytes = 0;
  std::int64_t blocks_per_sm = 1;
  double cost = 0;
  bool needs_timing = true;
};

/// Of a patch, which waits in registers.
constexpr std::int64_t most_pixels_per_thread = 24;

/// The inputs that `outputs` neighbouring windows cover.
std::int64_t reach(const WindowAxis& axis, std::int64_t outputs) {
  return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
}

/// The pool's axes; without one, those of a pool that changes nothing.
std::array<WindowAxis, 2> pool_of(const Problem& problem) {
  if (!problem.pool.empty()) return {problem.pool[0], problem.pool[1]};
  return {WindowAxis{.output = problem.main.y.output}, WindowAxis{.output = problem.main.x.output}};
}

/// The type in which results wait for pooling.
DType pooled_type(const Problem& problem) {
  const DType output = problem.outputs[0].dtype;
  if (is_code(output) || problem.pool.empty()) return output;
  return problem.is_quantised() ? operand_type(DType::f32, problem.precision) : problem.a_type;
}

/// The MMAs along K, each of which takes 32 bytes: four channels of several taps.
std::int64_t steps_of(std::int64_t taps, DType operands) {
  return divide_up(taps * 4 * static_cast<std::int64_t>(size_of(operands)), 32);
}

std::int64_t tile_count(const Problem& problem, const Choice& choice) {
  const auto [down, across] = pool_of(problem);
  return problem.planes() * divide_up(down.output, choice.height) * divide_up(across.output, choice.width);
}

// The cost model, fitted to an H100. Cycles are those of one multiprocessor.
constexpr double cycles_per_microsecond = 1750;
constexpr double launch_microseconds = 2;
constexpr std::int64_t reads_per_cycle = 2;
/// Results whose accumulators advance by one step.
constexpr std::int64_t wgmma_results_per_cycle = 128;
constexpr std::int64_t mma_results_per_cycle = 80;
constexpr std::int64_t loaded_pixels_per_cycle = 2;
constexpr std::int64_t stored_results_per_cycle = 24;
/// The phases of a tile overlap only as far as there are other warps. With so many, half the time is lost.
constexpr std::int64_t warps_for_half_overlap = 8;
constexpr std::int64_t tile_cycles = 1000;

/// In microseconds, for a patch of so many pixels.
double estimate(const Choice& choice, const Problem& problem, const Properties& device, std::int64_t steps,
                std::int64_t patch) {
  const bool uses_wgmma = device.tier == Tier::hopper;
  const std::int64_t results = choice.warps * choice.mmas_m * 16 * problem.columns;
  const std::int64_t each = divide_up(tile_count(problem, choice), device.multiprocessors);
  const std::int64_t reads = choice.warps * steps * (problem.columns / choice.tile_n) *
                             (4 * choice.mmas_m + (uses_wgmma ? 0 : choice.tile_n / 4));
  const std::int64_t work = reads / reads_per_cycle +
                            results * steps / (uses_wgmma ? wgmma_results_per_cycle : mma_results_per_cycle) +
                            patch / loaded_pixels_per_cycle + results / stored_results_per_cycle;
  const std::int64_t together = std::min(each, choice.blocks_per_sm);
  const std::int64_t cycles =
      each * (work + work * warps_for_half_overlap / (together * choice.warps) + tile_cycles / together);
  return launch_microseconds + static_cast<double>(cycles) / cycles_per_microsecond;
}

/// Fills in the rest of `choice`; false if it does not fit.
bool complete(Choice& choice, const Problem& problem, const Properties& device) {
  const auto [down, across] = pool_of(problem);
  const std::int64_t rows = choice.warps * choice.mmas_m * 16;
  const std::int64_t tile_x = reach(across, choice.width);
  if (rows / tile_x < down.kernel) return false;
  choice.height = (rows / tile_x - down.kernel) / down.stride + 1;
  const std::int64_t tile_y = reach(down, choice.height);
  const std::int64_t patch = problem.main.z.kernel * reach(problem.main.y, tile_y) * reach(problem.main.x, tile_x);
  const std::int64_t steps = steps_of(problem.main.taps(), problem.a_type);
  const std::int64_t pitch = problem.columns + (problem.columns % 64 == 0 ? 32 : 0);
  const std::int64_t results =
      problem.pool.empty() ? 0 : tile_y * tile_x * pitch * static_cast<std::int64_t>(size_of(pooled_type(problem)));
  choice.shared_bytes = steps * problem.columns * 32 + results + patch * 4 * problem.element_bytes();
  if (choice.shared_bytes > device.shared_bytes || patch > most_pixels_per_thread * choice.warps * 32) return false;
  const bool uses_wgmma = device.tier == Tier::hopper;
  const std::int64_t operands =
      uses_wgmma ? choice.tile_n / 2 + 4 * std::min<std::int64_t>(steps, 7) : choice.mmas_m * (choice.tile_n / 2 + 8);
  const std::int64_t registers = operands + 7 * divide_up(patch, choice.warps * 32) + 2 * choice.mmas_m +
                                 std::min<std::int64_t>(steps, 16) + 36 + (problem.is_quantised() ? 12 : 0);
  choice.blocks_per_sm = std::clamp<std::int64_t>(
      std::min(device.shared_bytes / (choice.shared_bytes + 1024), 2048 / (choice.warps * registers)), 1, 6);

  choice.cost = estimate(choice, problem, device, steps, patch);
  return true;
}

Binder binder_of(const ProblemHandle& problem, const Choice& choice, const ModuleHandle& module, int multiprocessors) {
  const std::array<WindowAxis, 2> pool = pool_of(*problem);
  const std::int64_t tiles = tile_count(*problem, choice);
  const Launch shape{.module = module,
                     .grid = {static_cast<unsigned>(std::min(tiles, choice.blocks_per_sm * multiprocessors)), 1, 1},
                     .block = {static_cast<unsigned>(choice.warps * 32), 1, 1},
                     .shared_bytes = static_cast<unsigned>(choice.shared_bytes)};
  return [=](const Addresses& at) {
    const auto narrow = [](std::int64_t number) { return static_cast<std::int32_t>(number); };
    const Term& term = problem->main;
    const Strides& strides = term.layout.strides;
    const StemParams params{
        .scheduler = {.m_tiles = static_cast<unsigned>(tiles),
                      .patches_across = Divisor(divide_up(pool[1].output, choice.width)),
                      .patches_down = Divisor(divide_up(pool[0].output, choice.height)),
                      .patches_deep = Divisor(term.z.output)},
        .weights = weight_params(*problem, at),
        .input = {at.inputs[0], strides[0], narrow(strides[1]), narrow(strides[-2]), narrow(strides[-1]),
                  narrow(term.y.input), narrow(term.x.input), narrow(term.y.pad_begin), narrow(term.x.pad_begin),
                  narrow(strides[-3]), narrow(term.z.input), narrow(term.z.pad_begin)},
        .pool_top = narrow(pool[0].pad_begin),
        .pool_left = narrow(pool[1].pad_begin),
        .pooled_height = narrow(pool[0].output),
        .pooled_width = narrow(pool[1].output),
        .epilogue = epilogue_params(*problem, at, Tiling::stem)};
    std::vector launches{shape};
    launches[0].add(params);
    return launches;
  };
}

std::shared_ptr<const Kernel> make(const ProblemHandle& problem, const Choice& choice, const Toolkit& toolkit) {
  const std::array<WindowAxis, 2> pool = pool_of(*problem);
  GemmSettings settings("StemSettings", *problem, Tiling::stem);
  settings.set_epilogue(*problem, Tiling::stem, 8).set("zero_point", problem->zero_point);
  settings.set_type("Input", storage_type(problem->main.layout.dtype));
  settings.set_type("Pooled", storage_type(pooled_type(*problem)));
  settings.set("warps", choice.warps).set("mmas_m", choice.mmas_m).set("tile_n", choice.tile_n);
  settings.set("tile_y", reach(pool[0], choice.height)).set("tile_x", reach(pool[1], choice.width));
  settings.set("blocks_per_sm", choice.blocks_per_sm);
  if (!problem->pool.empty())
    settings.set("pool_y", pool[0].kernel).set("pool_x", pool[1].kernel).set("pool_stride", pool[1].stride);
  if (toolkit.properties().tier == Tier::hopper) {
    const Wgmma mma{.a = problem->a_type, .b = problem->b_type, .n = choice.tile_n, .a_in_registers = true};
    settings.declare(mma.source("Mma")).set_type("Wgmma", "Mma").set("uses_wgmma", "true");
  }
  const ModuleHandle module = toolkit.device->module(settings.source("gemm/stem_kernel.cuh"));
  const auto binder_for = [=, multiprocessors = toolkit.properties().multiprocessors](const ProblemHandle& sized) {
    return binder_of(sized, choice, module, multiprocessors);
  };
  return make_gemm_kernel(problem, Tiling::stem, std::nullopt, module, binder_for, toolkit);
}

}  // namespace

bool suits_stem(const Shape& weights, std::span<const WindowAxis> axes, DType operands, const Properties& device) {
  const auto is_modest = [](const WindowAxis& axis) { return axis.stride <= 4 && reach(axis, 1) <= 11; };
  const std::int64_t packed_bytes =
      steps_of(extent_product(weights, 2, weights.rank()), operands) * round_up(weights[0], 32) * 32;
  // The patch of the smallest tile, which has 16 x 4 results, must fit in its threads' registers.
  const std::int64_t planes = weights.rank() == 5 ? weights[2] : 1;
  if (planes * reach(axes[axes.size() - 2], 16) * reach(axes.back(), 4) > most_pixels_per_thread * 128) return false;
  return size_of(operands) <= 2 && (device.tier == Tier::hopper || has_mma_sync(operands, device)) && weights[1] <= 4 &&
         weights[0] <= 128 && packed_bytes <= device.shared_bytes / 2 && std::ranges::all_of(axes, is_modest);
}

std::vector<Candidate> stem_candidates(const ProblemHandle& problem, const Toolkit& toolkit) {
  std::vector<Choice> choices;
  for (const auto& [warps, mmas_m] :
       std::array<std::pair<int, int>, 6>{{{4, 1}, {8, 1}, {4, 2}, {8, 2}, {4, 4}, {8, 4}}}) {
    for (const std::int64_t tile_n : {32, 64}) {
      for (const std::int64_t width : {2, 4, 7, 8, 16, 32}) {
        Choice choice{.warps = warps, .mmas_m = mmas_m, .tile_n = tile_n, .width = width};
        choice.needs_timing = warps != 4 || tile_n != 32 || width != (mmas_m == 1 ? 4 : 8);
        if (problem->columns % tile_n == 0 && complete(choice, *problem, toolkit.properties()))
          choices.push_back(choice);
      }
    }
  }
  keep_cheapest(choices, 24);
  std::vector<Candidate> candidates;
  for (const Choice& choice : choices) {
    candidates.push_back({.name = join("stem ", choice.height, "x", choice.width, "x", choice.tile_n, " ", choice.warps,
                                       "x", choice.mmas_m),
                          .cost = choice.cost,
                          .make = [=, &toolkit] { return make(problem, choice, toolkit); },
                          .needs_timing = choice.needs_timing});
  }
  return candidates;
}

}  // namespace ferrule::cuda
