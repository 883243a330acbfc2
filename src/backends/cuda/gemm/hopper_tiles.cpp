#include "backends/cuda/gemm/hopper_tiles.hpp"

#include <cmath>
#include <cstring>
#include <list>
#include <tuple>

#include "backends/cuda/gemm/families.hpp"
#include "base/arithmetic.hpp"

namespace ferrule::cuda {
namespace {

// The cost model, fitted to an H100. Cycles are those of one multiprocessor.
constexpr double cycles_per_microsecond = 1700;
constexpr double launch_microseconds = 1.6;
constexpr double memory_bytes_per_microsecond = 3.2e6;
/// A wide wgmma is bound by the tensor cores, and a narrow one by reading A and B from shared memory.
constexpr double mma_columns_per_cycle = 2;
constexpr double a_read_cycles = 18;
constexpr double b_rows_per_cycle = 4;
/// The tensor cores idle for so long after each step of a warpgroup that has them to itself.
constexpr double step_gap_cycles = 45;
constexpr double least_step_cycles = 70;
constexpr double load_bytes_per_cycle = 52;
constexpr double load_latency_cycles = 900;
/// Factors on the bytes that are loaded.
constexpr double multicast_share = 0.6;
constexpr double narrow_row_penalty = 1.3;
/// For each step, and for each of its rows.
constexpr double prologue_cycles = 130;
constexpr double prologue_row_cycles = 1.4;
/// With split operands, what a warpgroup does besides MMAs for 64 rows of a step: in all, and for each column.
constexpr double splitting_cycles = 280;
constexpr double splitting_column_cycles = 0.8;
/// The epilogue's: for a tile, and then for each result.
constexpr double tile_cycles = 250;
constexpr double element_cycles = 0.045;
constexpr double instruction_cycles = 0.006;
constexpr double extra_cycles = 0.02;
/// The part of the shorter of a main loop and an epilogue that the other fails to hide.
constexpr double exposed_share = 0.15;
/// Split-K's: for a tile, and for each result.
constexpr double exchange_cycles = 900;
constexpr double exchange_element_cycles = 0.12;
/// What is lost if the next kernel has no room to start early.
constexpr double crowding_cycles = 700;

double real(std::int64_t number) { return static_cast<double>(number); }
double cube(double number) { return number * number * number; }

std::int64_t m_tiles_of(const HopperTile& tile, const Problem& problem) {
  if (!tile.is_patch()) return divide_up(problem.rows(), tile.rows());
  return problem.planes() * divide_up(problem.main.y.output, tile.patch_height()) *
         divide_up(problem.main.x.output, tile.patch_width());
}

class Chooser {
 public:
  Chooser(const Problem& problem, const KBlocking& blocking, const Properties& device)
      : problem_(problem), blocking_(blocking), device_(device) {
    for (const Layout& extra : problem.extras) {
      if (is_uniform(extra)) continue;
      extra_bytes_ += static_cast<std::int64_t>(size_of(extra.dtype));
      ++loaded_extras_;
    }
  }

  std::vector<HopperTile> all() {
    struct Consumers {
      int consumers, mmas_m;
      bool ping_pong;
    };
    constexpr std::array<Consumers, 8> arrangements = {{{1, 1, false},
                                                        {2, 1, false},
                                                        {2, 2, false},
                                                        {3, 1, false},
                                                        {2, 1, true},
                                                        {2, 2, true},
                                                        {2, 4, true},
                                                        {1, 2, false}}};
    const bool patches =
        !problem_.shortcut && !problem_.splits_operands && suits_patches(problem_.main.y, problem_.main.x);
    for (std::int64_t columns = 32; columns <= 256; columns += 32) {
      if (!is_worth_trying(columns)) continue;
      for (const Consumers& arrangement : arrangements) {
        HopperTile tile{.consumers = arrangement.consumers,
                        .mmas_m = arrangement.mmas_m,
                        .columns = columns,
                        .ping_pong = arrangement.ping_pong};
        if (tile.ping_pong && problem_.splits_operands) continue;
        if (problem_.pool.empty()) vary(tile);
        if (patches) vary(with_best_patch(tile));
      }
    }
    return std::move(tiles_);
  }

 private:
  bool is_worth_trying(std::int64_t columns) const {
    if (!form_.suits(columns)) return false;
    if (problem_.next) return columns >= 64 && problem_.columns % columns == 0;
    if (problem_.bands) return columns == problem_.bands->columns;
    // A narrower tile that covers the columns in as many pieces wastes less.
    const std::int64_t pieces = divide_up(problem_.columns, columns);
    const std::int64_t narrower = columns - (columns > 64 ? form_.column_span : 32);
    if (pieces * narrower >= problem_.columns) return false;
    return pieces <= 2 || columns == 32 || columns % 64 == 0 || problem_.columns % columns == 0;
  }

  std::int64_t m_tiles(const HopperTile& tile) const { return m_tiles_of(tile, problem_); }
  std::int64_t n_tiles(const HopperTile& tile) const { return divide_up(problem_.columns, tile.columns); }
  /// See kernels/gemm/hopper_config.cuh.
  bool takes_whole_rows(const HopperTile& tile) const { return problem_.next && n_tiles(tile) > 1; }
  std::int64_t a_bytes(const HopperTile& tile) const {
    return (tile.is_patch() ? tile.box_width(problem_.main) * tile.box_height(problem_.main) : tile.rows()) *
           blocking_.bytes;
  }
  std::int64_t taps_per_step(const HopperTile& tile) const {
    return tile.is_patch() ? problem_.main.y.kernel * problem_.main.x.kernel : 1;
  }
  /// The most that one block does for a tile.
  std::int64_t steps(const HopperTile& tile) const {
    return divide_up(blocking_.steps / taps_per_step(tile), tile.split_k);
  }

  HopperTile with_best_patch(HopperTile tile) const {
    HopperTile best = tile;
    for (tile.patch_squares_x = 1; tile.patch_squares_x <= tile.rows() / 64; ++tile.patch_squares_x) {
      if (tile.rows() / 64 % tile.patch_squares_x != 0) continue;
      const auto size = [&](const HopperTile& one) { return std::pair(m_tiles(one), a_bytes(one)); };
      if (best.patch_squares_x == 0 || size(tile) < size(best)) best = tile;
    }
    return best;
  }

  void vary(HopperTile tile) {
    const std::int64_t count = m_tiles(tile) * n_tiles(tile);
    const std::int64_t machine = device_.multiprocessors;
    if (tile.ping_pong && count <= machine) return;
    if (takes_whole_rows(tile) && (tile.ping_pong || tile.mmas_m > 1)) return;
    for (const std::int64_t split : {1, 2, 3, 4, 6, 8}) {
      const bool may_split = device_.splits_sums && !tile.ping_pong && tile.mmas_m == 1 && tile.columns <= 128 &&
                             problem_.pool.empty() && !problem_.next && problem_.accumulator_sets() == 1 &&
                             count * split <= 2 * machine && blocking_.steps >= 2 * split &&
                             blocking_.steps / taps_per_step(tile) >= split;
      if (split > 1 && !may_split) break;
      tile.split_k = split;
      for (tile.blocks_per_sm = 1; tile.blocks_per_sm <= 3; ++tile.blocks_per_sm) {
        tile.multicast = 1;
        tile.resident_b = true;
        const bool stays = !takes_whole_rows(tile) && offer(tile);
        tile.resident_b = false;
        if (!stays || (count > machine * tile.blocks_per_sm && n_tiles(tile) > 1 && !problem_.bands)) offer(tile);
        tile.multicast = 2;
        if (!stays && split == 1 && tile.blocks_per_sm == 1 && count >= machine * 3 / 4 && tile.columns >= 96)
          offer(tile);
      }
    }
  }

  /// What a next product's A and accumulators take beyond the accumulators that they replace.
  std::int64_t next_registers(const HopperTile& tile) const {
    if (!problem_.next) return 0;
    const std::int64_t a = tile.columns * problem_.element_bytes() / 8;
    const std::int64_t sums = problem_.next->columns / 2;
    return 8 + (takes_whole_rows(tile) ? sums : std::max<std::int64_t>(a + sums - tile.columns / 2, 0));
  }

  /// What kernels/gemm/row_norms.cuh keeps for each row, and a fragment's gains.
  std::int64_t norm_registers(const HopperTile& tile) const {
    return (problem_.data_norm ? 2 * tile.mmas_m : 0) + (problem_.residual_norm ? 4 * tile.mmas_m + 4 : 0);
  }

  bool fit_registers(HopperTile& tile) const {
    tile.fragment_width = tile.split_k > 1 ? 8 : form_.fragment_width(tile.columns);
    const std::int64_t fragments = tile.mmas_m * tile.columns / 2 / tile.fragment_width;
    const std::int64_t accumulators = fragments * tile.fragment_width * problem_.accumulator_sets();
    // For one fragment of each.
    const std::int64_t extra_registers = extra_bytes_ * tile.fragment_width / 4;
    // With split operands, also the parts of A.
    const std::int64_t partial_sums = problem_.splits_operands         ? 28 + tile.columns / 2
                                      : problem_.promoted_slices() > 0 ? tile.columns / 2
                                                                       : 0;
    const std::int64_t base = accumulators + partial_sums + next_registers(tile) + 34 + 6 * tile.mmas_m +
                              prologue_registers_ + (problem_.is_quantised() ? 4 : 0) + norm_registers(tile);
    // Each quarter of a multiprocessor has 512 registers a lane for its share of the warps.
    std::int64_t limit =
        std::min<std::int64_t>(512 / divide_up((tile.consumers * 4 + 2) * tile.blocks_per_sm, 4) / 8 * 8, 248);
    // The assembler fits each single wgmma into the registers that a thread starts with, whatever it takes over.
    if (tile.columns / 2 + 26 > limit) return false;
    if (base + extra_registers * fragments > limit && tile.blocks_per_sm == 1 && tile.consumers > 1) {
      limit = tile.consumer_registers = tile.consumers == 2 ? 232 : 160;
    }
    tile.prefetched_fragments = extra_registers == 0 ? 1 : std::min(fragments, (limit - base) / extra_registers);
    if (tile.consumer_registers == 232 && accumulators == 192 &&
        extra_registers + prologue_registers_ + partial_sums == 0)
      return true;
    return base <= limit &&
           tile.prefetched_fragments >=
               (extra_registers > 0 && extra_registers <= 8 ? std::min<std::int64_t>(fragments, 4) : 1);
  }

  bool fit_memory(HopperTile& tile, std::int64_t turns) const {
    const std::int64_t a = round_up(a_bytes(tile), 1024);
    const std::int64_t b = tile.columns * blocking_.b_bytes;
    const std::int64_t reduction =
        tile.split_k > 1 ? round_up(tile.rows() * tile.columns / 256, tile.split_k) * 1024 : 0;
    const std::int64_t table = blocking_.blocks * blocking_.elements * std::ssize(problem_.channel_constants) * 4;
    const std::int64_t scales =
        problem_.is_quantised() ? problem_.accumulator_sets() * tile.consumers * 4 * tile.columns * 8 : 0;
    const std::int64_t fixed = reduction + scales + table + next_b_bytes_ + 1024;
    const std::int64_t room = (device_.shared_bytes + 1024) / tile.blocks_per_sm - 1024 - fixed;
    // A short run needs no more stages than it has steps. The count must not depend on the input's size beyond that.
    const std::int64_t wanted = std::min<std::int64_t>(turns == 1 ? steps(tile) : 12, 18);
    if (tile.resident_b) {
      tile.b_stages = steps(tile) * taps_per_step(tile);
      tile.a_stages = std::min((room - tile.b_stages * b) / a, wanted);
    } else if (tile.is_patch()) {
      tile.a_stages = std::min<std::int64_t>(wanted, room > 3 * a + 8 * b ? 3 : 2);
      tile.b_stages = std::min<std::int64_t>((room - tile.a_stages * a) / b, 18);
    } else {
      tile.a_stages = tile.b_stages = std::min(room / (a + b), wanted);
    }
    tile.shared_bytes = tile.a_stages * a + tile.b_stages * b + fixed;
    const std::int64_t fewest = std::min<std::int64_t>(wanted, tile.is_patch() ? 2 : 3);
    return tile.a_stages >= fewest &&
           (tile.resident_b || tile.b_stages >= std::min<std::int64_t>(3, wanted * taps_per_step(tile)));
  }

  /// A warpgroup splits and multiplies in turn, so only others can keep the tensor cores busy meanwhile.
  double split_cycles(const HopperTile& tile, double slices, double together) const {
    const double columns = real(tile.columns);
    const double mmas = 6 * slices * columns / mma_columns_per_cycle;
    const double alone = mmas + real(steps(tile)) * (splitting_cycles + splitting_column_cycles * columns);
    const double warpgroups = together * real(tile.consumers);
    const double issuing = warpgroups * (alone - mmas) * 0.6;
    return real(tile.mmas_m) * std::cbrt(cube(warpgroups * mmas) + cube(alone) + cube(issuing));
  }

  /// Cycles for one tile's K loop, when so many blocks run `together` on a multiprocessor.
  double main_loop_cycles(const HopperTile& tile, double together) const {
    const double a_loads = real(steps(tile));
    const double b_loads = real(steps(tile) * taps_per_step(tile));
    const double waits = tile.resident_b ? a_loads : b_loads;
    const double slices =
        b_loads * real(divide_up(problem_.summed_channels(), slice_elements(problem_))) / real(blocking_.blocks);
    const double gaps = (tile.ping_pong || tile.consumers == 1) && together == 1 ? step_gap_cycles * waits : 0;
    const double columns = real(tile.columns);
    const double mmas = problem_.splits_operands ? split_cycles(tile, slices, together) / together
                                                 : gaps + slices * real(tile.rows() / 64) *
                                                              std::max(columns / mma_columns_per_cycle,
                                                                       a_read_cycles + columns / b_rows_per_cycle);
    const double b =
        tile.resident_b ? 0
                        : b_loads * real(tile.columns * blocking_.b_bytes) * (tile.multicast > 1 ? multicast_share : 1);
    const double a = real(steps(tile) * a_bytes(tile)) * (blocking_.bytes < 128 ? narrow_row_penalty : 1);
    const double loads = (a + b) / load_bytes_per_cycle;
    const double latency = std::max(a_loads * load_latency_cycles / real(tile.a_stages), waits * least_step_cycles);
    const double prologue = problem_.prologue.empty()
                                ? 0
                                : a_loads * (prologue_cycles + prologue_row_cycles * together * real(tile.rows()));
    return std::max({together * std::cbrt(cube(mmas) + 0.5 * cube(loads)), together * loads, latency}) + prologue;
  }

  double epilogue_cycles(const HopperTile& tile) const {
    // Each set of quantised accumulators is converted and scaled.
    const std::int64_t scaling = problem_.is_quantised() ? 2 * problem_.accumulator_sets() : 0;
    const double each = element_cycles +
                        instruction_cycles * real(std::ssize(problem_.epilogue.instructions) + scaling) +
                        extra_cycles * real(loaded_extras_);
    const double next = problem_.next
                            ? tile_cycles + real(tile.rows()) * (real(problem_.next->columns) * element_cycles +
                                                                 real(next_b_bytes_) / 64 / 32 / mma_columns_per_cycle)
                            : 0;
    return tile_cycles + real(tile.rows() * tile.columns) / real(tile.split_k) * each + next / real(n_tiles(tile));
  }

  /// In microseconds.
  double estimate(const HopperTile& tile, std::int64_t turns) const {
    const std::int64_t together = divide_up(tile.clusters * tile.cluster(), device_.multiprocessors);
    const double body = main_loop_cycles(tile, real(together));
    const double ending = epilogue_cycles(tile);
    const bool hidden = tile.ping_pong || together > 1;
    const double each =
        hidden ? std::max(body, real(together) * ending) + exposed_share * std::min(body, ending) : body + ending;
    const double exchange =
        tile.split_k > 1 ? exchange_cycles + real(tile.rows() * tile.columns) * exchange_element_cycles : 0;
    const bool crowds = tile.shared_bytes * together > device_.shared_bytes / 2 || tile.consumer_registers != 0;
    const double cycles = real(turns) * each + (hidden ? ending : 0) + exchange + (crowds ? crowding_cycles : 0);
    // Memory is quickest when whole rows are written at once.
    const double scattered = n_tiles(tile) > 1 ? 1 + 4.0 * real(tile.mmas_m) / real(tile.columns) : 1;
    return launch_microseconds + std::cbrt(cube(cycles / cycles_per_microsecond) +
                                           cube(scattered * activation_bytes_ / memory_bytes_per_microsecond));
  }

  bool offer(HopperTile tile) {
    if (!fit_registers(tile)) return false;
    tile = scheduled(tile, problem_, device_);
    if (tile.clusters == 0) return false;
    const std::int64_t turns = divide_up(tile.m_tiles * n_tiles(tile), tile.clusters);
    if (tile.split_k > 1 && turns > 1) return false;
    tile.takes_one_turn = turns == 1;
    if (!fit_memory(tile, turns)) return false;
    if (turns == 1 && tile.blocks_per_sm > 1 && !tiles_.empty() && same_kernel(tiles_.back(), tile)) {
      tiles_.back().needs_timing = tiles_.back().needs_timing && !is_common(tile);
      return true;
    }
    tile.cost = estimate(tile, turns);
    tile.needs_timing = !is_common(tile);
    tiles_.push_back(tile);
    return true;
  }

  /// Whether they differ in `blocks_per_sm` at most.
  static bool same_kernel(const HopperTile& earlier, const HopperTile& tile) {
    const auto key = [](const HopperTile& one) {
      return std::tie(one.shared_bytes, one.clusters, one.consumers, one.mmas_m, one.columns, one.ping_pong,
                      one.resident_b, one.patch_squares_x, one.split_k, one.multicast);
    };
    return key(earlier) == key(tile);
  }

  bool is_common(const HopperTile& tile) const {
    // A band's weights are few, and its width leaves little choice.
    if (problem_.bands) return tile.resident_b;
    if (problem_.next) return tile.consumers == 2 && tile.multicast == 1 && tile.blocks_per_sm == 1;
    if (problem_.splits_operands && tile.consumers > 1)
      return tile.mmas_m == 1 && tile.multicast == 1 && tile.split_k == 1 && tile.blocks_per_sm == 1;
    if (tile.multicast > 1 || (tile.is_patch() && problem_.pool.empty() && !tile.resident_b)) return false;
    if (tile.consumers == 1)
      return tile.mmas_m == 1 && tile.blocks_per_sm == 2 && tile.columns <= 64 &&
             (tile.split_k == 1 || tile.split_k == 4);
    if (tile.consumers == 3)
      return tile.columns == 128 && tile.blocks_per_sm == 1 && tile.split_k == 1 && !tile.is_patch();
    return tile.ping_pong && tile.mmas_m == 2 && tile.blocks_per_sm == 1 && (tile.columns >= 96 || n_tiles(tile) == 1);
  }

  const Problem& problem_;
  const KBlocking& blocking_;
  const Properties& device_;
  double activation_bytes_ = problem_.activation_bytes();
  PackedForm form_{problem_, Tiling::rows};
  /// The extras that are loaded for each result, and the bytes of one element of each.
  std::int64_t loaded_extras_ = 0;
  std::int64_t extra_bytes_ = 0;
  std::int64_t prologue_registers_ = problem_.prologue.empty() ? 0 : 12 + 8 * problem_.prologue.inputs;
  std::int64_t next_b_bytes_ =
      problem_.next ? KBlocking(*problem_.next, hopper_k_block_bytes).all_b_bytes(*problem_.next) : 0;
  std::vector<HopperTile> tiles_;
};

/// Whether the two have the same tiles to choose from, at the same costs.
bool are_alike(const Problem& a, const Problem& b) {
  static_assert(std::has_unique_object_representations_v<WindowAxis>);
  const auto same = [](const Term& one, const Term& other) {
    return one.layout == other.layout && std::memcmp(&one.y, &other.y, sizeof one.y) == 0 &&
           std::memcmp(&one.x, &other.x, sizeof one.x) == 0 && std::memcmp(&one.z, &other.z, sizeof one.z) == 0;
  };
  return a.columns == b.columns && a.bands == b.bands && a.prologue.empty() == b.prologue.empty() &&
         a.prologue.inputs == b.prologue.inputs && a.kind == b.kind && a.a_type == b.a_type &&
         a.promoted_slices() == b.promoted_slices() && same(a.main, b.main) &&
         same(a.shortcut.value_or(Term{}), b.shortcut.value_or(Term{})) && a.pool.size() == b.pool.size() &&
         a.epilogue.instructions.size() == b.epilogue.instructions.size() && a.outputs == b.outputs &&
         a.extras == b.extras && a.stores_result == b.stores_result &&
         a.data_norm.has_value() == b.data_norm.has_value() &&
         a.residual_norm.has_value() == b.residual_norm.has_value() &&
         (a.next && b.next ? are_alike(*a.next, *b.next) : a.next == b.next);
}

Problem without_constants(Problem problem) {
  problem.filters.clear();
  problem.channel_constants.clear();
  problem.data_gain = problem.residual_gains = {};
  if (problem.next) problem.next = std::make_shared<const Problem>(without_constants(*problem.next));
  return problem;
}

struct Remembered {
  Problem problem;
  std::array<std::int64_t, 5> room;
  std::vector<HopperTile> tiles;
};

}  // namespace

HopperTile scheduled(HopperTile tile, const Problem& problem, const Properties& device) {
  tile.m_tiles = divide_up(m_tiles_of(tile, problem), tile.multicast);
  const std::int64_t n_tiles = divide_up(problem.columns, tile.columns);
  const std::int64_t count = tile.m_tiles * (problem.next ? 1 : n_tiles);
  const std::int64_t room = device.multiprocessors * tile.blocks_per_sm / tile.cluster();
  // Resident weights tie a block to its columns.
  const std::int64_t persistent = tile.resident_b ? room / n_tiles * n_tiles : room;
  tile.clusters = count <= room || tile.takes_one_turn ? count : persistent;
  return tile;
}

std::string HopperTile::name() const {
  // A plan names thousands of tiles, so this allocates once.
  std::string text;
  text.reserve(64);
  const auto add = [&](std::string_view word, std::int64_t number, std::int64_t usual) {
    if (number != usual) text.append(word).append(std::to_string(number));
  };
  add("wgmma ", rows(), 0);
  add("x", columns, 0);
  if (ping_pong) text += " alternate";
  add(" groups", consumers, ping_pong ? 2 : 1);
  add(" patch", patch_squares_x, 0);
  add(" split", split_k, 1);
  add(" share", blocks_per_sm, 1);
  if (resident_b) text += " resident";
  if (multicast > 1) text += " pair";
  return text;
}

std::vector<HopperTile> hopper_tiles(const Problem& problem, const KBlocking& blocking, const Properties& device) {
  // Networks repeat their blocks, and weighing hundreds of tiles for each would be most of the time a plan takes.
  constexpr std::size_t most_recent = 8;
  thread_local std::list<Remembered> recent;
  const std::array<std::int64_t, 5> room = {device.multiprocessors, device.shared_bytes, device.splits_sums ? 1 : 0,
                                            blocking.b_bytes, blocking.steps};
  for (const Remembered& earlier : recent) {
    if (earlier.room == room && are_alike(earlier.problem, problem)) return earlier.tiles;
  }
  Remembered made{without_constants(problem), room, Chooser(problem, blocking, device).all()};
  keep_cheapest(made.tiles, 48);
  made.tiles.shrink_to_fit();
  if (recent.size() == most_recent) recent.pop_back();
  return recent.emplace_front(std::move(made)).tiles;
}

}  // namespace ferrule::cuda
