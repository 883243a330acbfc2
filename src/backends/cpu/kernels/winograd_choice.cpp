// Which Winograd kernels a convolution is offered, how each is blocked, and what it is expected to cost.
#include <bit>

#include "backends/cpu/kernels/blocking.hpp"
#include "backends/cpu/kernels/folding.hpp"
#include "backends/cpu/kernels/tile_list.hpp"
#include "backends/cpu/kernels/winograd_guard.hpp"
#include "base/text.hpp"

namespace ferrule::cpu {
namespace {

/// Stored filters of up to this size are made even for a shape that was not tuned: it takes well under a millisecond.
constexpr Index quickly_stored_bytes = Index{5} << 18;
/// Larger ones would more than double a network's memory for a gain of a few percent.
constexpr Index most_stored_bytes = Index{9} << 20;

struct Offer {
  WinogradPlan plan;
  double cycles = std::numeric_limits<double>::infinity();
};

/// A convolution as the kernel sees it, and as the model has it. They are the same unless it is folded.
struct Steps {
  StepHandle seen;
  StepHandle original;
};

double real(Index number) { return static_cast<double>(number); }

Index stored_bytes(const WinogradPlan& plan) {
  return plan.filter_positions() * plan.depths.total * plan.groups.total * 4;
}

/// How many positions the short tiles use too, or how many they skip.
Index positions_of(const TiledAxis& axis, bool are_used) {
  const int used = std::popcount(axis.form(axis.short_form != nullptr).positions);
  return are_used ? used : axis.scheme->positions - used;
}

/// Fetching or transforming a filter costs as much as multiplying it with so many more tiles.
double filter_rows(const WinogradPlan& plan, const Device& device) {
  if (!plan.stores_filters) return 4.5;
  return stored_bytes(plan) <= device.caches.last / 4 ? 1.0 : 1.5;
}

double cycles_of(const WinogradPlan& plan, const Device& device) {
  const double positions = real(plan.positions());
  const double tiles = real(plan.blocks.longest());
  const double channels = real(plan.depths.total);
  const double lanes = real(device.simd->lanes);
  const double vectors = real(divide_up(plan.groups.total, device.simd->lanes));
  // What spills from the second cache is slower to write, and to read for each group.
  const double held = tiles * (positions * channels + real(plan.sum_positions() * plan.groups.longest())) * 4;
  const double spilled = std::clamp(held / real(device.caches.second) - 0.5, 0.0, 1.0);
  const double share_of_tiles = tiles / real(plan.blocks.total);
  double transformed = 0;
  double rows = real(plan.filter_positions()) * filter_rows(plan, device);
  for (const bool by_low : {false, true}) {
    for (const bool by_narrow : {false, true}) {
      const auto [first, last] = plan.users(by_low, by_narrow);
      const double count = real(positions_of(plan.down, by_low) * positions_of(plan.across, by_narrow));
      transformed += count * real(last - first) * share_of_tiles;
      rows += count * std::max(real(last - first) * share_of_tiles, 3.0);
    }
  }
  const double products = rows * vectors / 2 * (channels + 10 * real(plan.depths.count)) * (1 + 0.04 * spilled);
  const double inputs = transformed * channels / lanes * (4.5 + spilled);
  const double outputs = transformed * real(plan.sum_positions()) / positions * vectors * (3.5 + 3 * spilled);
  if (!plan.shares_blocks) {
    const double rounds =
        device.threads == 1 ? real(plan.blocks.total) / tiles : rounds_of(plan.blocks.count, device.threads);
    return (products + inputs + outputs) * rounds;
  }
  const double share = rounds_of(plan.groups.count, device.threads) / real(plan.groups.count);
  return ((products + outputs) * share + 1.5 * inputs / device.threads + 6000) * real(plan.blocks.total) / tiles;
}

/// The outputs that lie a dilation apart form an image of their own.
TiledAxis tiled(const WindowAxis& axis, const Scheme& scheme) {
  const Index outputs = divide_up(axis.output, axis.dilation);
  const Index tiles = divide_up(outputs, scheme.outputs);
  const TileForm& last = scheme.forms[(outputs + scheme.outputs - 1) % scheme.outputs];
  // Short tiles are done apart from their neighbours, which is not worth a small saving.
  const bool pays = 40 * (scheme.positions - std::popcount(last.positions)) > tiles * scheme.positions;
  return pays ? TiledAxis{&scheme, tiles - 1, &last} : TiledAxis{&scheme, tiles};
}

/// The best blocking of a pair of schemes.
Offer offer_of(const Step& step, const Device& device, WinogradPlan plan) {
  const Shape& output = step.outputs[0].shape();
  const Routines& simd = *device.simd;
  const bool stores = plan.stores_filters;
  plan.depths = Pieces::of(step.inputs[0].shape()[1], stores ? 256 : 128, line_floats, simd.lanes);
  plan.groups = Pieces::of(
      output[1], stores ? TileList::most_columns : std::min<Index>(32, output[1] / 2 / device.threads), simd.panel);
  const Index images = output[0] * plan.rows.dilation * plan.columns.dilation;
  Index tiles = 0;
  for (std::size_t i = 0; i < tile_kinds.size(); ++i) {
    tiles += images * plan.down.tiles(tile_kinds[i].is_low) * plan.across.tiles(tile_kinds[i].is_narrow);
    plan.kind_starts[i + 1] = tiles;
  }
  // The transformed inputs are read for each group at a rate that the last cache can serve.
  const Index most_floats = 3 * device.caches.second / 2;
  const Index most_tiles = std::max<Index>(most_floats / (plan.positions() * plan.depths.total), 24);
  Offer best;
  for (const Index size : std::array<Index, 8>{6, 12, 18, 24, 36, 48, 66, TileList::most_rows}) {
    if (size > most_tiles || (stores && size > 48) || (size > 6 && size > 2 * tiles)) break;
    plan.blocks = Pieces::of(tiles, size, tiles > 4 * size ? tile_rows : 1);
    for (const bool shares : {false, true}) {
      plan.shares_blocks = shares;
      const double cycles = cycles_of(plan, device);
      if (cycles < best.cycles) best = {plan, cycles};
    }
  }
  return best;
}

bool suits(const Scheme& scheme, const WindowAxis& axis) {
  return scheme.taps == axis.kernel && scheme.stride == axis.stride &&
         (axis.dilation == 1 || (axis.stride == 1 && axis.dilation <= axis.output));
}

Candidate candidate_of(const Steps& step, const Device& device, const Offer& offer, double cycles) {
  const WinogradPlan& plan = offer.plan;
  return {.name = join("winograd-", plan.down.scheme->outputs, "x", plan.across.scheme->outputs,
                       plan.stores_filters ? "-stored" : ""),
          .cost = cycles / cycles_per_microsecond,
          .packed_bytes = step.seen->inputs[1].shape().count() * 4 + (plan.stores_filters ? stored_bytes(plan) : 0),
          .make = [step, device, plan] { return make_winograd_kernel(*step.seen, *step.original, device, plan); }};
}

/// Which filters are stored already may decide between two kernels that give the same bits, but never the scheme.
void add_pair(const Steps& step, const Device& device, const Offer& plain, std::vector<Candidate>& candidates) {
  const Index bytes = stored_bytes(plain.plan);
  if (bytes > most_stored_bytes) return candidates.push_back(candidate_of(step, device, plain, plain.cycles));
  WinogradPlan storing = plain.plan;
  storing.stores_filters = true;
  const Offer stored = offer_of(*step.seen, device, storing);
  const bool is_quick = bytes <= quickly_stored_bytes;
  if (is_quick) {
    candidates.push_back(candidate_of(step, device, stored, stored.cycles));
    return candidates.push_back(candidate_of(step, device, plain, plain.cycles));
  }
  const bool is_at_hand = device.weights->contains(stored_filters_key(*step.seen, stored.plan));
  const bool prefers_stored = is_at_hand && stored.cycles < plain.cycles;
  candidates.push_back(candidate_of(step, device, prefers_stored ? stored : plain, plain.cycles));
  candidates.push_back(candidate_of(step, device, prefers_stored ? plain : stored, plain.cycles));
}

std::vector<Offer> offers_for(const Step& step, const Device& device) {
  const Shape& weights = step.inputs[1].shape();
  if (!has_form(step.inputs[0].layout, Form::pixels) || weights[1] < device.simd->lanes) return {};
  const std::vector<WindowAxis> axes = axes_of(step);
  std::vector<Offer> offers;
  for (const Scheme& down : device.simd->schemes) {
    for (const Scheme& across : device.simd->schemes) {
      if (!suits(down, axes[0]) || !suits(across, axes[1])) continue;
      offers.push_back(offer_of(step, device, {axes[0], axes[1], tiled(axes[0], down), tiled(axes[1], across)}));
    }
  }
  return offers;
}

}  // namespace

std::shared_ptr<const void> add_winograd_candidates(const StepHandle& original, const Device& device,
                                                    std::vector<Candidate>& candidates) {
  const Operand& weights = original->inputs[1];
  if (original->op.as<Conv>()->groups != 1 || !weights.constant || weights.shape()[2] * weights.shape()[3] == 1) {
    return nullptr;
  }
  std::optional<Step> folded = folded_step(*original, *device.simd);
  const Steps step{folded ? std::make_shared<const Step>(std::move(*folded)) : original, original};
  std::vector<Offer> offers = offers_for(*step.seen, device);
  if (offers.empty()) return nullptr;
  const std::shared_ptr<const FilterSurvey> survey = survey_filters(*original, device);
  if (!survey->is_dense) return survey;
  // Every square tile is offered, and of the many oblong ones only the likeliest.
  std::ranges::stable_sort(offers, {}, &Offer::cycles);
  int oblongs = 0;
  for (const Offer& offer : offers) {
    if (offer.plan.down.scheme == offer.plan.across.scheme || ++oblongs <= 2) add_pair(step, device, offer, candidates);
  }
  return survey;
}

}  // namespace ferrule::cpu
