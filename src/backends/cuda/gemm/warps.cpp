// Tiles for kernels/gemm/warp_kernel.cuh: the plain and mma.sync tiers, and what TMA cannot load.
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
  friend bool operator==(const Tile&, const Tile&) = default;
};

constexpr std::array<Tile, 19> tiles = {{{2, 4, 1, 4, 64},
                                         {4, 2, 1, 4, 64},
                                         {2, 2, 1, 4, 64},
                                         {4, 1, 1, 4, 64},
                                         {2, 4, 1, 4, 32, true},
                                         {4, 1, 1, 2, 96},
                                         {2, 2, 1, 4, 32, true},
                                         {2, 2, 1, 2, 64},
                                         {2, 4, 1, 2, 32},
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
  std::int64_t split_k = 1;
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
constexpr double tensor_core_bytes_per_cycle = 3400;
constexpr double simt_products_per_cycle = 110;
constexpr double ldmatrix_bytes_per_cycle = 128;
constexpr double simt_read_bytes_per_cycle = 40;
constexpr double load_bytes_per_cycle = 45;
/// The shares of the reads, the loads and the waits that the MMAs fail to hide.
constexpr double exposed_reads = 0.35;
constexpr double exposed_loads = 0.2;
constexpr double exposed_latency = 0.2;
constexpr double least_step_cycles = 110;
constexpr double load_latency_cycles = 600;
constexpr double tile_cycles = 1200;
constexpr double stored_elements_per_cycle = 12;
/// Split-K's: the way of the partial sums to L2 and back, and the count between.
constexpr double exchange_cycles = 2400;
/// An operand that is split costs six MMAs of half its bytes, and the splitting.
constexpr double split_operand_cost = 3.5;

/// The products of one instruction without tensor cores.
std::int64_t simt_terms(const Problem& problem) { return is_integer(problem.a_type) ? 4 : 1; }

/// Whether the taps along x can share their pixels; see `has_halo` in kernels/gemm/config.cuh.
bool suits_halo(const Problem& problem, const Properties& device) {
  constexpr std::int64_t widest = 64;
  const WindowAxis& x = problem.main.x;
  const std::int64_t halo = (x.kernel - 1) * x.dilation;
  return uses_tensor_cores(problem, device) && !KBlocking::folds_taps(problem) && !problem.shortcut && x.stride == 1 &&
         x.output == x.input && halo > 0 && halo <= widest && x.pad_begin >= 0 && x.pad_begin <= halo;
}

/// The steps that one stage of A serves, and the rows that it has beyond a tile's.
struct Reuse {
  Reuse(const Problem& problem, const Properties& device)
      : steps(suits_halo(problem, device) ? problem.main.x.kernel : 1), halo((steps - 1) * problem.main.x.dilation) {}

  std::int64_t steps;
  std::int64_t halo;
};

/// Mirrors kernels/gemm/warp_config.cuh.
std::int64_t shared_bytes_of(const Tile& tile, std::int64_t stages, const KBlocking& blocking, const Reuse& reuse) {
  const std::int64_t a =
      (1 + divide_up(stages - 1, reuse.steps)) * round_up(tile.rows() + reuse.halo, 8) * blocking.bytes;
  const std::int64_t pipeline = a + stages * tile.columns() * blocking.b_bytes + (reuse.halo > 0 ? 128 : 0);
  return std::max(pipeline, (tile.warps_k - 1) * tile.rows() * tile.columns() * 4);
}

std::int64_t tile_count(const Tile& tile, const Problem& problem) {
  return divide_up(problem.rows(), tile.rows()) * divide_up(problem.columns, tile.columns());
}

/// More would not fill the card any better.
std::int64_t most_split_blocks(const Properties& device) { return 3 * std::int64_t{device.multiprocessors}; }

/// In microseconds.
double estimate(const Choice& choice, const Problem& problem, const KBlocking& blocking, const Properties& device) {
  const Tile& tile = choice.tile;
  const auto real = [](std::int64_t number) { return static_cast<double>(number); };
  const Reuse reuse(problem, device);
  const std::int64_t each = divide_up(tile_count(tile, problem) * choice.split_k, device.multiprocessors);
  const bool cores = uses_tensor_cores(problem, device);
  const double results = real(tile.rows() * tile.columns());
  const double mmas = results * real(blocking.elements) * (problem.splits_operands ? split_operand_cost : 1) /
                      (cores ? tensor_core_bytes_per_cycle / real(problem.element_bytes())
                             : simt_products_per_cycle * real(simt_terms(problem)));
  const double reads =
      real(tile.warps_m * tile.warps_n * (tile.mmas_m * 16 * blocking.bytes + tile.warp_n * blocking.b_bytes)) /
      (cores ? ldmatrix_bytes_per_cycle : simt_read_bytes_per_cycle);
  const double loads = (real((tile.rows() + reuse.halo) * blocking.bytes) / real(reuse.steps) +
                        real(tile.columns() * blocking.b_bytes)) /
                       load_bytes_per_cycle;
  const double together = real(std::min(each, choice.blocks_per_sm));
  const double latency = (least_step_cycles + load_latency_cycles / real(choice.stages - 1)) / together;
  const double step =
      std::max({mmas + exposed_reads * reads + exposed_loads * loads, loads, latency}) + exposed_latency * latency;
  const std::int64_t steps = divide_up(blocking.steps / reuse.steps, choice.split_k) * reuse.steps;
  const double exchange =
      choice.split_k > 1 ? exchange_cycles + real(choice.split_k + each) * 4 * results / load_bytes_per_cycle : 0;
  const double cycles =
      real(each) * (real(steps) * step + (tile_cycles + results / stored_elements_per_cycle) / together) + exchange;
  return launch_microseconds +
         std::hypot(cycles / cycles_per_microsecond, problem.activation_bytes() / memory_bytes_per_microsecond);
}

bool suits(const Tile& tile, const Problem& problem, const KBlocking& blocking, const Properties& device) {
  const std::int64_t slices = problem.splits_operands              ? 2
                              : uses_tensor_cores(problem, device) ? blocking.bytes / 32
                                                                   : blocking.elements / (4 * simt_terms(problem));
  if (tile.warps_k > slices || (problem.splits_operands && tile.mmas_m > 2)) return false;
  if (tile.accumulators() * problem.accumulator_sets() > 128 || (problem.accumulator_sets() > 1 && tile.warps_k > 1))
    return false;
  return PackedForm(problem, Tiling::rows).suits(tile.warp_n) &&
         (tile.is_common || tile.columns() < 2 * problem.columns) &&
         (!problem.bands || tile.columns() == problem.bands->columns);
}

/// What a thread needs besides its accumulators: its fragments of A and B, and its addresses.
std::int64_t other_registers(const Tile& tile, const Problem& problem, const Properties& device) {
  if (problem.splits_operands) return 72 + 32 * tile.mmas_m;
  return uses_tensor_cores(problem, device) ? 48 + 8 * tile.mmas_m + tile.warp_n / 2 : 80 + 12 * tile.mmas_m;
}

/// `choice` with the split that is expected to be best, if that is not 1.
std::optional<Choice> best_split(Choice choice, const Problem& problem, const KBlocking& blocking,
                                 const Properties& device) {
  if (problem.accumulator_sets() > 1 || problem.weight_blocks || choice.tile.accumulators() > 64) return std::nullopt;
  const std::int64_t most = std::min({most_split_blocks(device) / tile_count(choice.tile, problem), blocking.steps / 2,
                                      blocking.steps / Reuse(problem, device).steps, std::int64_t{16}});
  std::optional<Choice> best;
  for (choice.split_k = 2; choice.split_k <= most; ++choice.split_k) {
    choice.cost = estimate(choice, problem, blocking, device);
    if (!best || choice.cost < best->cost) best = choice;
  }
  return best;
}

/// The tuner times only the first few, and the stages matter less than the tile. So it should see many tiles first.
void favour_variety(std::vector<Choice>& choices) {
  constexpr double penalty = 1.15;
  std::ranges::stable_sort(choices, {}, &Choice::cost);
  for (auto choice = choices.begin(); choice != choices.end(); ++choice) {
    const auto is_alike = [&](const Choice& other) {
      return other.tile == choice->tile && (other.split_k > 1) == (choice->split_k > 1);
    };
    choice->cost *= std::pow(penalty, std::count_if(choices.begin(), choice, is_alike));
  }
}

std::vector<Choice> choices_for(const Problem& problem, const KBlocking& blocking, const Properties& device) {
  const Reuse reuse(problem, device);
  std::vector<Choice> choices;
  for (const Tile& tile : tiles) {
    if (!suits(tile, problem, blocking, device)) continue;
    const std::int64_t registers =
        tile.accumulators() * problem.accumulator_sets() + other_registers(tile, problem, device);
    const std::int64_t by_registers = std::clamp<std::int64_t>(65536 / (tile.threads() * registers), 1, 4);
    const bool fits_three = shared_bytes_of(tile, 3, blocking, reuse) <= device.shared_bytes;
    for (const std::int64_t stages : {2, 3, 4, 8}) {
      if (stages > 2 &&
          (device.architecture < 80 || stages > blocking.steps || (stages == 8 && tile.accumulators() > 32)))
        continue;
      const std::int64_t bytes = shared_bytes_of(tile, stages, blocking, reuse);
      if (bytes > device.shared_bytes) continue;
      Choice choice{
          .tile = tile,
          .stages = stages,
          .blocks_per_sm = std::clamp<std::int64_t>((device.shared_bytes + 1024) / (bytes + 1024), 1, by_registers),
          .shared_bytes = bytes};
      choice.needs_timing = !tile.is_common || stages > 3 ||
                            (stages == 2 && device.architecture >= 80 && blocking.steps > 2 && fits_three);
      choice.cost = estimate(choice, problem, blocking, device);
      choices.push_back(choice);
      if (const std::optional<Choice> split = best_split(choice, problem, blocking, device)) choices.push_back(*split);
    }
  }
  favour_variety(choices);
  keep_cheapest(choices, 32);
  return choices;
}

Source source_of(const Problem& problem, const Choice& choice, const KBlocking& blocking, const Properties& device) {
  const Tile& tile = choice.tile;
  GemmSettings settings("WarpSettings", problem, Tiling::rows);
  settings.set_blocking(problem, blocking);
  settings.set_epilogue(problem, Tiling::rows, PackedForm(problem, Tiling::rows).fragment_width(tile.warp_n));
  settings.set("uses_tensor_cores", uses_tensor_cores(problem, device)).set("has_halo", suits_halo(problem, device));
  settings.set("warps_m", tile.warps_m).set("warps_n", tile.warps_n).set("warps_k", tile.warps_k);
  settings.set("mmas_m", tile.mmas_m).set("warp_n", tile.warp_n).set("splits_k", choice.split_k > 1);
  settings.set("pipeline_stages", choice.stages).set("blocks_per_sm", choice.blocks_per_sm);
  return settings.source("gemm/warp_kernel.cuh");
}

std::shared_ptr<const Kernel> make(const ProblemHandle& problem, const Choice& choice, const Toolkit& toolkit) {
  const Tile& tile = choice.tile;
  const Properties& properties = toolkit.properties();
  const KBlocking blocking = warp_blocking(*problem, properties);
  const ModuleHandle module = toolkit.device->module(source_of(*problem, choice, blocking, properties));
  // Larger sizes have less need of a split, and get as much of it as the scratch memory holds.
  const std::int64_t room =
      choice.split_k > 1 ? std::min(2 * tile_count(tile, *problem) * choice.split_k, most_split_blocks(properties)) : 0;
  const auto binder_for = [=, device = toolkit.device,
                           has_halo = suits_halo(*problem, properties)](const ProblemHandle& sized) -> Binder {
    if (has_halo && !suits_halo(*sized, device->properties())) return nullptr;
    const std::int64_t count = tile_count(tile, *sized);
    const std::int64_t split_k = std::clamp<std::int64_t>(room / count, 1, choice.split_k);
    const Launch shape{.module = module,
                       .grid = {static_cast<unsigned>(count), static_cast<unsigned>(split_k), 1},
                       .block = {static_cast<unsigned>(tile.threads()), 1, 1},
                       .shared_bytes = static_cast<unsigned>(choice.shared_bytes),
                       .prefetches = true};
    // What is fetched ahead must not push the running layer out of a small cache.
    const std::int64_t wanted =
        std::min<std::int64_t>(blocking.steps * sized->columns * blocking.b_bytes, device->properties().l2_bytes / 4);
    return [=](const Addresses& at) {
      const GemmParams params = gemm_params(*sized, at, Tiling::rows);
      std::vector launches{shape};
      launches[0].add(params, at.scratch, Span{}).weights = {params.weights.b, wanted};
      return launches;
    };
  };
  return make_gemm_kernel(problem, Tiling::rows, blocking, module, binder_for, toolkit,
                          room * (128 + tile.rows() * tile.columns() * 4));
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
  return problem.is_fp32() ? problem.splits_operands : has_mma_sync(problem.a_type, device);
}

std::vector<Candidate> warp_candidates(const ProblemHandle& problem, const Toolkit& toolkit) {
  std::vector<Candidate> candidates;
  for (const Choice& choice :
       choices_for(*problem, warp_blocking(*problem, toolkit.properties()), toolkit.properties())) {
    const Tile& tile = choice.tile;
    candidates.push_back(
        {.name = join("warps ", tile.rows(), "x", tile.columns(), " ", tile.warps_m, "x", tile.warps_n, "x",
                      tile.warps_k, " s", choice.stages, choice.split_k > 1 ? join(" split", choice.split_k) : ""),
         .cost = choice.cost,
         .make = [=, &toolkit] { return make(problem, choice, toolkit); },
         .needs_timing = choice.needs_timing});
  }
  return candidates;
}

}  // namespace ferrule::cuda
