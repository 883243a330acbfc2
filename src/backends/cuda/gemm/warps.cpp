// Tiles for kernels/gemm/warp_kernel.cuh: the plain and mma.sync tiers, and FP32 on every tier.
#include <cmath>

#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/settings.hpp"
#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "base/text.hpp"

namespace ferrule::cuda {
namespace {

struct Tile {
  std::int64_t warps_m, warps_n, warps_k, mmas_m, warp_n;
  /// Whether untuned shapes may use it.
  bool is_common = false;

  std::int64_t rows() const { return warps_m * mmas_m * 16; }
  std::int64_t columns() const { return warps_n * warp_n; }
  std::int64_t threads() const { return warps_m * warps_n * warps_k * 32; }
  std::int64_t accumulators() const { return mmas_m * warp_n / 2; }
};

constexpr std::array<Tile, 18> tiles = {{{2, 4, 1, 4, 64},
                                         {4, 2, 1, 4, 64},
                                         {2, 2, 1, 4, 64},
                                         {4, 1, 1, 4, 64},
                                         {2, 4, 1, 4, 32, true},
                                         {4, 1, 1, 2, 96},
                                         {2, 2, 1, 4, 32, true},
                                         {2, 2, 1, 2, 64},
                                         {4, 1, 1, 2, 64},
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
  std::int64_t blocks_per_sm = 1;
  std::int64_t shared_bytes = 0;
  double cost = 0;
  bool needs_timing = true;
};

// The cost model, fitted to an H100; elsewhere only the order matters. Cycles are those of one multiprocessor.
constexpr double cycles_per_microsecond = 1750;
constexpr double launch_microseconds = 1.5;
constexpr double memory_bytes_per_microsecond = 4e6;
/// Multiply-adds for each cycle, times the bytes of an element on the tensor cores.
constexpr double tensor_core_bytes_per_cycle = 5000;
constexpr double simt_products_per_cycle = 110;
constexpr double ldmatrix_bytes_per_cycle = 128;
constexpr double simt_read_bytes_per_cycle = 40;
constexpr double load_bytes_per_cycle = 45;
/// The shares of the reads and the loads that the MMAs fail to hide.
constexpr double exposed_reads = 0.35;
constexpr double exposed_loads = 0.2;
constexpr double least_step_cycles = 110;
constexpr double load_latency_cycles = 600;
constexpr double barrier_cycles = 40;
constexpr double tile_cycles = 1200;
constexpr double stored_elements_per_cycle = 12;

/// The products of one instruction without tensor cores.
std::int64_t simt_terms(const Problem& problem) { return is_integer(problem.a_type) ? 4 : 1; }

/// In microseconds.
double estimate(const Choice& choice, const Problem& problem, const KBlocking& blocking, const Properties& device) {
  const Tile& tile = choice.tile;
  const auto real = [](std::int64_t number) { return static_cast<double>(number); };
  const std::int64_t count = divide_up(problem.rows(), tile.rows()) * divide_up(problem.columns, tile.columns());
  const std::int64_t each = divide_up(count, device.multiprocessors);
  const bool cores = uses_tensor_cores(problem, device);
  const double results = real(tile.rows() * tile.columns());
  const double mmas = results * real(blocking.elements) /
                      (cores ? tensor_core_bytes_per_cycle / real(problem.element_bytes())
                             : simt_products_per_cycle * real(simt_terms(problem)));
  const double reads = real(tile.warps_m * tile.warps_n * (tile.mmas_m * 16 + tile.warp_n) * blocking.bytes) /
                       (cores ? ldmatrix_bytes_per_cycle : simt_read_bytes_per_cycle);
  const double loads = real((tile.rows() + tile.columns()) * blocking.bytes) / load_bytes_per_cycle;
  const double together = real(std::min(each, choice.blocks_per_sm));
  const double latency = (least_step_cycles + load_latency_cycles / real(choice.stages - 1)) / together;
  const double step =
      std::max({mmas + exposed_reads * reads + exposed_loads * loads, loads, latency}) + barrier_cycles / together;
  const double cycles =
      real(each) * (real(blocking.steps) * step + (tile_cycles + results / stored_elements_per_cycle) / together);
  return launch_microseconds +
         std::hypot(cycles / cycles_per_microsecond, problem.activation_bytes() / memory_bytes_per_microsecond);
}

std::vector<Choice> choices_for(const Problem& problem, const KBlocking& blocking, const Properties& device) {
  const bool cores = uses_tensor_cores(problem, device);
  const PackedForm form(problem, Tiling::rows);
  std::vector<Choice> choices;
  for (const Tile& tile : tiles) {
    if (tile.warps_k > (cores ? blocking.bytes / 32 : blocking.elements / (4 * simt_terms(problem)))) continue;
    const std::int64_t accumulators = tile.accumulators() * problem.accumulator_sets();
    if (!form.suits(tile.warp_n) || accumulators > 128 || (problem.accumulator_sets() > 1 && tile.warps_k > 1))
      continue;
    if (!tile.is_common && tile.columns() >= 2 * problem.columns) continue;
    if (problem.bands && tile.columns() != problem.bands->columns) continue;
    const std::int64_t stage = (tile.rows() + tile.columns()) * blocking.bytes;
    const std::int64_t by_registers =
        std::max<std::int64_t>(65536 / (tile.threads() * (accumulators + (cores ? 72 : 80 + 12 * tile.mmas_m))), 1);
    for (const std::int64_t stages : {2, 3, 4, 8}) {
      if (stages > 2 &&
          (device.architecture < 80 || stages > blocking.steps + 1 || (stages == 8 && tile.accumulators() > 32)))
        continue;
      const std::int64_t bytes = std::max(stages * stage, (tile.warps_k - 1) * tile.rows() * tile.columns() * 4);
      if (bytes > device.shared_bytes) continue;
      Choice choice{
          tile, stages,
          std::clamp<std::int64_t>(device.shared_bytes / (bytes + 1024), 1, std::min<std::int64_t>(by_registers, 4)),
          bytes};
      choice.needs_timing =
          !tile.is_common || stages > 3 ||
          (stages == 2 && device.architecture >= 80 && blocking.steps > 1 && 3 * stage <= device.shared_bytes);
      choice.cost = estimate(choice, problem, blocking, device);
      choices.push_back(choice);
    }
  }
  keep_cheapest(choices, 32);
  return choices;
}

std::shared_ptr<const Kernel> make(const ProblemHandle& problem, const Choice& choice, const Toolkit& toolkit) {
  const Tile& tile = choice.tile;
  const KBlocking blocking = warp_blocking(*problem, toolkit.properties());
  GemmSettings settings("WarpSettings", *problem, Tiling::rows);
  settings.set_blocking(*problem, blocking);
  settings.set_epilogue(*problem, Tiling::rows, PackedForm(*problem, Tiling::rows).fragment_width(tile.warp_n));
  settings.set("uses_tensor_cores", uses_tensor_cores(*problem, toolkit.properties()));
  settings.set("warps_m", tile.warps_m).set("warps_n", tile.warps_n).set("warps_k", tile.warps_k);
  settings.set("mmas_m", tile.mmas_m).set("warp_n", tile.warp_n);
  settings.set("pipeline_stages", choice.stages).set("blocks_per_sm", choice.blocks_per_sm);
  const ModuleHandle module = toolkit.device->module(settings.source("gemm/warp_kernel.cuh"));
  const auto binder_for = [=](const ProblemHandle& sized) -> Binder {
    const std::int64_t blocks = divide_up(sized->rows(), tile.rows()) * divide_up(sized->columns, tile.columns());
    const Launch shape{.module = module,
                       .grid = {static_cast<unsigned>(blocks), 1, 1},
                       .block = {static_cast<unsigned>(tile.threads()), 1, 1},
                       .shared_bytes = static_cast<unsigned>(choice.shared_bytes)};
    return [=](const Addresses& at) {
      std::vector launches{shape};
      launches[0].add(gemm_params(*sized, at, Tiling::rows));
      return launches;
    };
  };
  return make_gemm_kernel(problem, Tiling::rows, blocking, module, binder_for, toolkit);
}

}  // namespace

/// Narrower rows let cards with little shared memory keep two blocks resident.
KBlocking warp_blocking(const Problem& problem, const Properties& device) {
  const bool fills_wide_rows =
      problem.summed_channels() * problem.element_bytes() % 128 == 0 || problem.summed_channels() > 256;
  return {problem, device.architecture >= 80 && fills_wide_rows ? 128 : 64};
}

bool has_mma_sync(DType operands, const Properties& device) {
  if (device.tier == Tier::plain) return false;
  if (is_float8(operands)) return device.architecture >= 89 && device.compiles_fp8_mma;
  return device.architecture >= 80 || (operands != DType::f32 && operands != DType::bf16);
}

bool uses_tensor_cores(const Problem& problem, const Properties& device) {
  return !problem.is_fp32() && has_mma_sync(problem.a_type, device);
}

std::vector<Candidate> warp_candidates(const ProblemHandle& problem, const Toolkit& toolkit) {
  std::vector<Candidate> candidates;
  for (const Choice& choice :
       choices_for(*problem, warp_blocking(*problem, toolkit.properties()), toolkit.properties())) {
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
