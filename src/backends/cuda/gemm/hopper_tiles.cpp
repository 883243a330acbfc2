#include "backends/cuda/gemm/hopper_tiles.hpp"

#include <cmath>
#include <cstring>
#include <list>
#include <tuple>

#include "backends/cuda/gemm/families.hpp"
#include "base/arithmetic.hpp"

namespace ferrule::cuda {
namespace {

double real(std::int64_t number) { return static_cast<double>(number); }
double cube(double number) { return number * number * number; }

std::int64_t row_tiles_of(const HopperTile& tile, const Problem& problem) {
  if (tile.patch_x == 0) return divide_up(problem.rows(), tile.rows());
  return problem.images() * divide_up(problem.main.y.output, tile.patch_height()) *
         divide_up(problem.main.x.output, tile.patch_width());
}

class Chooser {
 public:
  Chooser(const Problem& problem, const Chunking& chunking, const Properties& device)
      : problem_(problem), chunking_(chunking), device_(device) {
    for (const Layout& extra : problem.extras) extra_registers_ += 2 * static_cast<std::int64_t>(size_of(extra.dtype));
  }

  std::vector<HopperTile> all() {
    struct Crew {
      int groups, blocks;
      bool alternate;
    };
    constexpr std::array<Crew, 8> crews = {{{1, 1, false},
                                            {2, 1, false},
                                            {2, 2, false},
                                            {3, 1, false},
                                            {2, 1, true},
                                            {2, 2, true},
                                            {2, 4, true},
                                            {1, 2, false}}};
    const bool patches = !problem_.shortcut && suits_patches(problem_.main.y, problem_.main.x);
    for (std::int64_t columns = 32; columns <= 256; columns += 32) {
      if (!is_worth_trying(columns)) continue;
      for (const Crew& crew : crews) {
        HopperTile tile{.groups = crew.groups, .blocks = crew.blocks, .columns = columns, .alternate = crew.alternate};
        if (problem_.pool.empty()) vary(tile);
        if (patches) vary(with_best_patch(tile));
      }
    }
    return std::move(tiles_);
  }

 private:
  bool is_worth_trying(std::int64_t columns) const {
    if (problem_.bands) return columns == problem_.bands->columns;
    // A narrower tile that covers the columns in as many pieces wastes less.
    const std::int64_t pieces = divide_up(problem_.columns, columns);
    if (pieces * (columns - 32) >= problem_.columns) return false;
    return pieces <= 2 || columns == 32 || columns % 64 == 0 || problem_.columns % columns == 0;
  }

  std::int64_t row_tiles(const HopperTile& tile) const { return row_tiles_of(tile, problem_); }
  std::int64_t column_tiles(const HopperTile& tile) const { return divide_up(problem_.columns, tile.columns); }
  std::int64_t pixel_bytes(const HopperTile& tile) const {
    return (tile.patch_x != 0 ? tile.box_width(problem_.main) * tile.box_height(problem_.main) : tile.rows()) *
           chunking_.row_bytes;
  }
  std::int64_t step_taps(const HopperTile& tile) const { return tile.patch_x != 0 ? problem_.main.taps() : 1; }
  /// The most that one block does for a tile.
  std::int64_t steps(const HopperTile& tile) const { return divide_up(chunking_.steps / step_taps(tile), tile.split); }

  HopperTile with_best_patch(HopperTile tile) const {
    HopperTile best = tile;
    for (tile.patch_x = 1; tile.patch_x <= tile.rows() / 64; ++tile.patch_x) {
      if (tile.rows() / 64 % tile.patch_x != 0) continue;
      const auto size = [&](const HopperTile& one) { return std::pair(row_tiles(one), pixel_bytes(one)); };
      if (best.patch_x == 0 || size(tile) < size(best)) best = tile;
    }
    return best;
  }

  void vary(HopperTile tile) {
    const std::int64_t count = row_tiles(tile) * column_tiles(tile);
    const std::int64_t machine = device_.multiprocessors;
    if (tile.alternate && count <= machine) return;
    for (const std::int64_t split : {1, 2, 3, 4, 6, 8}) {
      const bool may_split = device_.splits_sums && !tile.alternate && tile.blocks == 1 && tile.columns <= 128 &&
                             problem_.pool.empty() && count * split <= 2 * machine && chunking_.steps >= 2 * split &&
                             chunking_.steps / step_taps(tile) >= split;
      if (split > 1 && !may_split) break;
      tile.split = split;
      for (tile.sharing = 1; tile.sharing <= 3; ++tile.sharing) {
        tile.pair = 1;
        tile.resident = true;
        const bool stays = offer(tile);
        tile.resident = false;
        if (!stays || (count > machine * tile.sharing && column_tiles(tile) > 1 && !problem_.bands)) offer(tile);
        tile.pair = 2;
        if (!stays && split == 1 && tile.sharing == 1 && count >= machine * 3 / 4 && tile.columns >= 96) offer(tile);
      }
    }
  }

  bool fit_registers(HopperTile& tile) const {
    const std::int64_t sums = tile.blocks * tile.columns / 2;
    const std::int64_t items = sums / 8;
    const std::int64_t base = sums + 34 + 6 * tile.blocks + prologue_registers_;
    // Each quarter of a multiprocessor has 512 registers a lane for its share of the warps.
    std::int64_t limit = std::min<std::int64_t>(512 / divide_up((tile.groups * 4 + 2) * tile.sharing, 4) / 8 * 8, 248);
    // The assembler fits each single product into the registers that a thread starts with, whatever it takes over.
    if (tile.columns / 2 + 26 > limit) return false;
    if (base + extra_registers_ * items > limit && tile.sharing == 1 && tile.groups > 1) {
      limit = tile.wide_registers = tile.groups == 2 ? 232 : 160;
    }
    tile.early_items = extra_registers_ == 0 ? 1 : std::min(items, (limit - base) / extra_registers_);
    if (tile.wide_registers == 232 && sums == 192 && extra_registers_ + prologue_registers_ == 0) return true;
    return base <= limit &&
           tile.early_items >= (extra_registers_ > 0 && extra_registers_ <= 8 ? std::min<std::int64_t>(items, 4) : 1);
  }

  bool fit_memory(HopperTile& tile, std::int64_t turns) const {
    const std::int64_t pixels = round_up(pixel_bytes(tile), 1024);
    const std::int64_t weights = tile.columns * chunking_.row_bytes;
    const std::int64_t inbox = tile.split > 1 ? round_up(tile.rows() * tile.columns / 256, tile.split) * 1024 : 0;
    const std::int64_t table = chunking_.chunks * chunking_.channels * std::ssize(problem_.channel_constants) * 4;
    const std::int64_t fixed = inbox + table + 1024;
    const std::int64_t room = (device_.shared_bytes + 1024) / tile.sharing - 1024 - fixed;
    // A short run needs no more stages than it has steps. The count must not depend on the input's size beyond that.
    const std::int64_t wanted = std::min<std::int64_t>(turns == 1 ? steps(tile) : 12, 18);
    if (tile.resident) {
      tile.weight_stages = steps(tile) * step_taps(tile);
      tile.pixel_stages = std::min((room - tile.weight_stages * weights) / pixels, wanted);
    } else if (tile.patch_x != 0) {
      tile.pixel_stages = std::min<std::int64_t>(wanted, room > 3 * pixels + 8 * weights ? 3 : 2);
      tile.weight_stages = std::min<std::int64_t>((room - tile.pixel_stages * pixels) / weights, 18);
    } else {
      tile.pixel_stages = tile.weight_stages = std::min(room / (pixels + weights), wanted);
    }
    tile.shared_bytes = tile.pixel_stages * pixels + tile.weight_stages * weights + fixed;
    const std::int64_t fewest = std::min<std::int64_t>(wanted, tile.patch_x != 0 ? 2 : 3);
    return tile.pixel_stages >= fewest &&
           (tile.resident || tile.weight_stages >= std::min<std::int64_t>(3, wanted * step_taps(tile)));
  }

  /// In microseconds. The rates are an H100's, in cycles of one multiprocessor.
  double estimate(const HopperTile& tile, std::int64_t turns) const {
    const double together = real(divide_up(tile.clusters * tile.split * tile.pair, device_.multiprocessors));
    const double fillings = real(steps(tile) * step_taps(tile));
    const double used = real(round_up(problem_.summed_channels() * problem_.element_bytes(), 32)) /
                        real(chunking_.chunks * chunking_.row_bytes);
    const double slices = fillings * real(chunking_.row_bytes / 32) * used;
    // A narrow product is bound by reading its operands from shared memory.
    // One group alone also leaves a gap after each step.
    const double gaps =
        (tile.alternate || tile.groups == 1) && together == 1 ? 45 * (tile.resident ? real(steps(tile)) : fillings) : 0;
    const double products =
        gaps + slices * real(tile.rows() / 64) * std::max(real(tile.columns) / 2, 18 + real(tile.columns) / 4);
    const double weights =
        tile.resident ? 0 : fillings * real(tile.columns * chunking_.row_bytes) * (tile.pair > 1 ? 0.6 : 1);
    const double pixels = real(steps(tile) * pixel_bytes(tile)) * (chunking_.row_bytes < 128 ? 1.3 : 1);
    const double loads = (pixels + weights) / 52;
    const double latency = std::max(real(steps(tile)) * 900 / real(tile.pixel_stages),
                                    (tile.resident ? real(steps(tile)) : fillings) * 70);
    const double prologue =
        problem_.prologue.empty() ? 0 : real(steps(tile)) * (130 + 1.4 * together * real(tile.rows()));
    const double body =
        std::max({together * std::cbrt(cube(products) + 0.5 * cube(loads)), together * loads, latency}) + prologue;
    const double elements = real(tile.rows() * tile.columns) / real(tile.split);
    const double ending = 250 + elements * (0.045 + 0.006 * real(std::ssize(problem_.epilogue.instructions)) +
                                            0.02 * real(std::ssize(problem_.extras)));
    const bool hidden = tile.alternate || together > 1;
    const double each = hidden ? std::max(body, together * ending) + 0.15 * std::min(body, ending) : body + ending;
    const double exchange = tile.split > 1 ? 900 + real(tile.rows() * tile.columns) * 0.12 : 0;
    // Room left for the next kernel lets it start early.
    const double crowding =
        tile.shared_bytes * static_cast<std::int64_t>(together) > device_.shared_bytes / 2 || tile.wide_registers != 0
            ? 700
            : 0;
    const double cycles = real(turns) * each + (hidden ? ending : 0) + exchange + crowding;
    // Memory is quickest when whole rows are written at once.
    const double scattered = column_tiles(tile) > 1 ? 1 + 4.0 * real(tile.blocks) / real(tile.columns) : 1;
    return 1.6 + std::cbrt(cube(cycles / 1700) + cube(scattered * activation_bytes_ / 3.2e6));
  }

  bool offer(HopperTile tile) {
    if (!fit_registers(tile)) return false;
    tile = scheduled(tile, problem_, device_);
    if (tile.clusters == 0) return false;
    const std::int64_t turns = divide_up(tile.row_tiles * column_tiles(tile), tile.clusters);
    if (tile.split > 1 && turns > 1) return false;
    tile.takes_one_turn = turns == 1;
    if (!fit_memory(tile, turns)) return false;
    if (turns == 1 && tile.sharing > 1 && !tiles_.empty() && same_kernel(tiles_.back(), tile)) {
      tiles_.back().needs_timing = tiles_.back().needs_timing && !is_common(tile);
      return true;
    }
    tile.cost = estimate(tile, turns);
    tile.needs_timing = !is_common(tile);
    tiles_.push_back(tile);
    return true;
  }

  /// Whether they differ in their sharing at most.
  static bool same_kernel(const HopperTile& earlier, const HopperTile& tile) {
    const auto key = [](const HopperTile& one) {
      return std::tie(one.shared_bytes, one.clusters, one.groups, one.blocks, one.columns, one.alternate, one.resident,
                      one.patch_x, one.split, one.pair);
    };
    return key(earlier) == key(tile);
  }

  bool is_common(const HopperTile& tile) const {
    // A band's weights are few, and its width leaves little choice.
    if (problem_.bands) return tile.resident;
    if (tile.pair > 1 || (tile.patch_x != 0 && problem_.pool.empty() && !tile.resident)) return false;
    if (tile.groups == 1)
      return tile.blocks == 1 && tile.sharing == 2 && tile.columns <= 64 && (tile.split == 1 || tile.split == 4);
    if (tile.groups == 3) return tile.columns == 128 && tile.sharing == 1 && tile.split == 1 && tile.patch_x == 0;
    return tile.alternate && tile.blocks == 2 && tile.sharing == 1 && (tile.columns >= 96 || column_tiles(tile) == 1);
  }

  const Problem& problem_;
  const Chunking& chunking_;
  const Properties& device_;
  double activation_bytes_ = problem_.activation_bytes();
  std::int64_t extra_registers_ = 0;
  std::int64_t prologue_registers_ = problem_.prologue.empty() ? 0 : 12 + 8 * problem_.prologue.inputs;
  std::vector<HopperTile> tiles_;
};

/// Whether the two have the same tiles to choose from, at the same costs.
bool are_alike(const Problem& a, const Problem& b) {
  static_assert(std::has_unique_object_representations_v<WindowAxis>);
  const auto same = [](const Term& one, const Term& other) {
    return one.layout == other.layout && std::memcmp(&one.y, &other.y, sizeof one.y) == 0 &&
           std::memcmp(&one.x, &other.x, sizeof one.x) == 0;
  };
  return a.columns == b.columns && a.bands == b.bands && a.prologue.empty() == b.prologue.empty() &&
         a.prologue.inputs == b.prologue.inputs && a.kind == b.kind && a.precision == b.precision &&
         same(a.main, b.main) && same(a.shortcut.value_or(Term{}), b.shortcut.value_or(Term{})) &&
         a.pool.size() == b.pool.size() && a.epilogue.instructions.size() == b.epilogue.instructions.size() &&
         a.outputs == b.outputs && a.extras == b.extras;
}

struct Remembered {
  /// Without its weights.
  Problem problem;
  std::array<std::int64_t, 5> room;
  std::vector<HopperTile> tiles;
};

}  // namespace

HopperTile scheduled(HopperTile tile, const Problem& problem, const Properties& device) {
  tile.row_tiles = divide_up(row_tiles_of(tile, problem), tile.pair);
  const std::int64_t column_tiles = divide_up(problem.columns, tile.columns);
  const std::int64_t count = tile.row_tiles * column_tiles;
  const std::int64_t room = device.multiprocessors * tile.sharing / (tile.split * tile.pair);
  // Resident weights tie a block to its columns.
  const std::int64_t persistent = tile.resident ? room / column_tiles * column_tiles : room;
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
  if (alternate) text += " alternate";
  add(" groups", groups, alternate ? 2 : 1);
  add(" patch", patch_x, 0);
  add(" split", split, 1);
  add(" share", sharing, 1);
  if (resident) text += " resident";
  if (pair > 1) text += " pair";
  return text;
}

std::vector<HopperTile> hopper_tiles(const Problem& problem, const Chunking& chunking, const Properties& device) {
  // Networks repeat their blocks, and weighing hundreds of tiles for each would be most of the time a plan takes.
  constexpr std::size_t most_recent = 8;
  thread_local std::list<Remembered> recent;
  const std::array<std::int64_t, 5> room = {device.multiprocessors, device.shared_bytes, device.splits_sums ? 1 : 0,
                                            chunking.row_bytes, chunking.steps};
  for (const Remembered& earlier : recent) {
    if (earlier.room == room && are_alike(earlier.problem, problem)) return earlier.tiles;
  }
  Remembered made{problem, room, Chooser(problem, chunking, device).all()};
  made.problem.filters.clear();
  made.problem.channel_constants.clear();
  keep_cheapest(made.tiles, 48);
  made.tiles.shrink_to_fit();
  if (recent.size() == most_recent) recent.pop_back();
  return recent.emplace_front(std::move(made)).tiles;
}

}  // namespace ferrule::cuda
