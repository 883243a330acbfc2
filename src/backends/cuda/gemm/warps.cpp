// Tiles for kernels/gemm_warps.cuh: the plain and mma.sync tiers, and FP32 on every tier.
#include <cmath>

#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/packing.hpp"
#include "base/arithmetic.hpp"
#include "base/text.hpp"

namespace ferrule::cuda {
namespace {

struct Tile {
  std::int64_t warps_m, warps_n, warps_k, blocks, warp_columns;
  /// Whether untuned shapes may use it.
  bool is_common = false;

  std::int64_t rows() const { return warps_m * blocks * 16; }
  std::int64_t columns() const { return warps_n * warp_columns; }
  std::int64_t threads() const { return warps_m * warps_n * warps_k * 32; }
  std::int64_t sums() const { return blocks * warp_columns / 2; }
};

constexpr std::array<Tile, 17> tiles = {{{2, 4, 1, 4, 64},
                                         {4, 2, 1, 4, 64},
                                         {2, 2, 1, 4, 64},
                                         {4, 1, 1, 4, 64},
                                         {2, 4, 1, 4, 32, true},
                                         {4, 1, 1, 2, 96},
                                         {2, 2, 1, 4, 32, true},
                                         {2, 2, 1, 2, 64},
                                         {4, 1, 1, 4, 32},
                                         {4, 1, 1, 2, 32, true},
                                         {2, 2, 1, 2, 32},
                                         {2, 2, 2, 2, 32, true},
                                         {1, 2, 4, 2, 32},
                                         {2, 1, 4, 2, 32},
                                         {2, 1, 2, 1, 32, true},
                                         {2, 1, 4, 1, 32, true},
                                         {1, 1, 4, 1, 32}}};

struct Choice {
  Tile tile{};
  std::int64_t stages = 2;
  std::int64_t resident = 1;
  std::int64_t shared_bytes = 0;
  double cost = 0;
  bool needs_timing = true;
};

/// Narrower rows let cards with little shared memory keep two blocks resident.
Chunking chunking_for(const Problem& problem, const Properties& device) {
  const bool fills_wide_rows =
      problem.summed_channels() * problem.element_bytes() % 128 == 0 || problem.summed_channels() > 256;
  return {problem, device.architecture >= 80 && fills_wide_rows ? 128 : 64};
}

/// In microseconds on an H100; elsewhere only the order matters.
double estimate(const Choice& choice, const Problem& problem, const Chunking& chunking, const Properties& device) {
  const Tile& tile = choice.tile;
  const auto real = [](std::int64_t number) { return static_cast<double>(number); };
  const std::int64_t count = divide_up(problem.rows(), tile.rows()) * divide_up(problem.columns, tile.columns());
  const std::int64_t each = divide_up(count, device.multiprocessors);
  const bool cores = uses_tensor_cores(problem, device);
  const double products =
      real(tile.rows() * tile.columns() * chunking.channels) / (cores ? 5000.0 / real(problem.element_bytes()) : 110);
  const double reads = real(tile.warps_m * tile.warps_n * (tile.blocks * 16 + tile.warp_columns) * chunking.row_bytes) /
                       (cores ? 128 : 40);
  const double loads = real((tile.rows() + tile.columns()) * chunking.row_bytes) / 45;
  const double together = real(std::min(each, choice.resident));
  const double latency = (110 + 600 / real(choice.stages - 1)) / together;
  const double step = std::max({products + 0.35 * reads + 0.2 * loads, loads, latency}) + 40 / together;
  const double cycles =
      real(each) * (real(chunking.steps) * step + (1200 + real(tile.rows() * tile.columns()) / 12) / together);
  return 1.5 + std::hypot(cycles / 1750, problem.activation_bytes() / 4e6);
}

std::vector<Choice> choices_for(const Problem& problem, const Chunking& chunking, const Properties& device) {
  const bool cores = uses_tensor_cores(problem, device);
  std::vector<Choice> choices;
  for (const Tile& tile : tiles) {
    if (tile.warps_k > (cores ? chunking.row_bytes / 32 : chunking.channels / 4)) continue;
    if (!tile.is_common && tile.columns() >= 2 * problem.columns) continue;
    if (problem.bands && tile.columns() != problem.bands->columns) continue;
    const std::int64_t stage = (tile.rows() + tile.columns()) * chunking.row_bytes;
    const std::int64_t by_registers =
        std::max<std::int64_t>(65536 / (tile.threads() * (tile.sums() + (cores ? 72 : 80 + 12 * tile.blocks))), 1);
    for (const std::int64_t stages : {2, 3, 4, 8}) {
      if (stages > 2 && (device.architecture < 80 || stages > chunking.steps + 1 || (stages == 8 && tile.sums() > 32)))
        continue;
      const std::int64_t bytes = std::max(stages * stage, (tile.warps_k - 1) * tile.rows() * tile.columns() * 4);
      if (bytes > device.shared_bytes) continue;
      Choice choice{
          tile, stages,
          std::clamp<std::int64_t>(device.shared_bytes / (bytes + 1024), 1, std::min<std::int64_t>(by_registers, 4)),
          bytes};
      choice.needs_timing =
          !tile.is_common || stages > 3 ||
          (stages == 2 && device.architecture >= 80 && chunking.steps > 1 && 3 * stage <= device.shared_bytes);
      choice.cost = estimate(choice, problem, chunking, device);
      choices.push_back(choice);
    }
  }
  keep_cheapest(choices, 32);
  return choices;
}

std::shared_ptr<const Kernel> make(const ProblemHandle& problem, const Choice& choice, const Toolkit& toolkit) {
  const Tile& tile = choice.tile;
  const Chunking chunking = chunking_for(*problem, toolkit.properties());
  Source source = gemm_source("gemm_warps.cuh", *problem, true);
  define_chunking(source, *problem, chunking);
  source.define("TENSOR_CORES", uses_tensor_cores(*problem, toolkit.properties()));
  source.define("WARPS_M", tile.warps_m).define("WARPS_N", tile.warps_n).define("WARPS_K", tile.warps_k);
  source.define("BLOCKS", tile.blocks).define("WARP_COLUMNS", tile.warp_columns);
  source.define("STAGES", choice.stages).define("RESIDENT_BLOCKS", choice.resident);
  const ModuleHandle module = toolkit.device->module(std::move(source));
  const auto binder_for = [=](const ProblemHandle& sized) -> Binder {
    const std::int64_t blocks = divide_up(sized->rows(), tile.rows()) * divide_up(sized->columns, tile.columns());
    const Launch shape{.module = module,
                       .grid = {static_cast<unsigned>(blocks), 1, 1},
                       .block = {static_cast<unsigned>(tile.threads()), 1, 1},
                       .shared_bytes = static_cast<unsigned>(choice.shared_bytes)};
    return [=](const Addresses& at) {
      std::vector launches{shape};
      Launch& launch = launches[0];
      launch.arguments.reserve(most_gemm_arguments);
      launch.add(term_input(*sized, sized->main, at),
                 sized->shortcut ? term_input(*sized, *sized->shortcut, at) : TermInput{});
      launch.add(at.packings[0].get(), at.packings[1].get(), runs_backwards(at));
      launch.arguments.push_back(destination_of(*sized, at, true));
      return launches;
    };
  };
  return make_gemm_kernel(problem, true, module,
                          {packed_rows(*problem, chunking, toolkit), packed_bias(*problem, toolkit)}, binder_for);
}

}  // namespace

bool uses_tensor_cores(const Problem& problem, const Properties& device) {
  return device.tier != Tier::plain &&
         (problem.precision == Precision::fp16 || (problem.precision == Precision::tf32 && device.architecture >= 80));
}

std::vector<Candidate> warp_candidates(const ProblemHandle& problem, const Toolkit& toolkit) {
  std::vector<Candidate> candidates;
  for (const Choice& choice :
       choices_for(*problem, chunking_for(*problem, toolkit.properties()), toolkit.properties())) {
    const Tile& tile = choice.tile;
    candidates.push_back({.name = join("warps ", tile.rows(), "x", tile.columns(), " ", tile.warps_m, "x", tile.warps_n,
                                       "x", tile.warps_k, " s", choice.stages),
                          .cost = choice.cost,
                          .make = [=, &toolkit] { return make(problem, choice, toolkit); },
                          .needs_timing = choice.needs_timing});
  }
  return candidates;
}

}  // namespace ferrule::cuda
