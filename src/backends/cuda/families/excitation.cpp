#include "backends/cuda/families/excitation.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cuda/program_source.hpp"
#include "plan/quantised.hpp"

namespace ferrule::cuda {
namespace {

constexpr std::int64_t threads = 256;
/// A thread holds a packet of weights for each round.
constexpr std::int64_t most_rounds = 12;

double real(std::int64_t number) { return static_cast<double>(number); }

/// The blocks that a multiprocessor's registers hold.
std::int64_t resident_blocks(const ExcitationSizes& sizes, const ExcitationTiling& tiling) {
  const std::int64_t packet = sizes.lanes * static_cast<std::int64_t>(size_of(sizes.stored)) / 4;
  const std::int64_t registers = 30 + 8 * packet + divide_up(sizes.hidden, threads / tiling.across) * (packet + 3);
  return std::clamp<std::int64_t>(256 / registers, 1, 4);
}

/// For both launches, fitted to an H200's times.
double estimate(const ExcitationSizes& sizes, const ExcitationTiling& tiling, const Properties& properties) {
  const std::int64_t rounds = divide_up(sizes.hidden, threads / tiling.across);
  const std::int64_t terms = tiling.slices * tiling.parts;
  const std::int64_t each = divide_up(sizes.images * terms, properties.multiprocessors);
  const std::int64_t gathers = divide_up(terms, tiling.across);
  const double waits =
      0.5 * real(divide_up(tiling.items, 4)) + 0.1 * real(tiling.items) + 0.17 * real(divide_up(gathers, 4));
  const double latency = real(divide_up(each, resident_blocks(sizes, tiling))) * waits;
  const double issuing = real(each) * (0.15 + 0.29 * real(rounds));
  const auto element = static_cast<double>(size_of(sizes.stored));
  const double width = real(tiling.across * sizes.lanes) * element;
  const double bytes = 3 * real(sizes.images * sizes.channels * sizes.pixels) * element;
  const double moving = bytes * (tiling.slices > 1 ? 1 + 12 / width : 1) / (27e3 * properties.multiprocessors);
  const double squeezing = sizes.needs_whole_means ? 0.1 * real(tiling.items * (tiling.parts - 1)) : 0;
  return 3 + squeezing + std::hypot(latency, issuing, moving);
}

/// A layer's weights as [hidden unit, channel].
Bound weights_of(const Step& step, std::size_t input, const ExcitationSizes& sizes) {
  const Layout packed = dense_layout({sizes.stored, {sizes.hidden, sizes.channels}});
  const bool starts_with_units = (step.inputs[input].shape().rank() == 4) == (input == Excitation::hidden_weights);
  const Layout source = starts_with_units ? packed : transposed(packed, Integers{1, 0});
  return {packed_as(step.inputs[input].constant, source).place, packed, true};
}

/// Makes one line of each image's pixels, if every tensor allows it. Finding a pixel then takes no division.
bool in_one_line(Bounds& tensors) {
  const Shape shape = tensors[0].layout.shape;
  Bounds lines = tensors;
  for (Bound& tensor : lines) {
    const std::optional<Layout> line = reshaped(tensor.layout, {shape[0], shape[1], 1, shape[2] * shape[3]});
    if (!line) return false;
    tensor.layout = *line;
  }
  tensors = std::move(lines);
  return true;
}

ExcitationSizes sizes_of(const Step& step) {
  return {step.inputs[0].shape(), step.inputs[Excitation::hidden_weights].shape(), step.precision,
          *step.op.as<Excitation>()};
}

/// Nothing if the blocks would leave too many terms, or half of them have no pixel.
std::optional<ExcitationTiling> tiling_of(const ExcitationSizes& sizes, std::int64_t across, std::int64_t parts) {
  const std::int64_t down = threads / across;
  const std::int64_t slices = divide_up(sizes.channels / sizes.lanes, across);
  if (sizes.images * slices * parts * sizes.hidden > 1 << 24 || parts / 2 * down >= sizes.pixels) return std::nullopt;
  return ExcitationTiling{across, slices, parts, divide_up(sizes.pixels, parts * down)};
}

/// Passes a layer's bias and scales, and gives the zero point of its input.
std::int64_t pass_layer(Recipe& recipe, const Step& step, std::string_view name, const Op& layer, std::size_t weights,
                        std::int64_t outputs) {
  const auto* quantised = layer.as<QuantisedProduct>();
  recipe.view(join(name, "_BIAS"), parameter(step, weights + 1, {outputs}), {});
  recipe.view(join(name, "_SCALES"), parameter(step, weights + 2, {outputs}), {});
  recipe.define(join("SCALES_", name), quantised != nullptr ? 1 : 0);
  return quantised != nullptr ? quantised->input_zero : 0;
}

Launches launches_of(const Step& step, const ExcitationSizes& sizes, const ExcitationTiling& tiling) {
  const Excitation& op = *step.op.as<Excitation>();
  const Lanes lanes{1, sizes.lanes};
  Bounds tensors = results_of(step);
  tensors.push_back(input_of(step, 0));
  const Shape pixel_axes = in_one_line(tensors) ? Shape{3} : Shape{2, 3};
  const auto start = [&](const char* file, std::size_t weights, std::int64_t parts, std::int64_t batch) {
    const Shape blocks{sizes.images, tiling.slices, parts};
    Recipe recipe(file);
    recipe.define("CHANNELS", sizes.channels).define("HIDDEN", sizes.hidden).define("ACROSS", tiling.across);
    recipe.define("BATCH", tiling.items * tiling.parts > 2 * parts ? batch : 2)
        .define("WHOLE_MEANS", sizes.needs_whole_means ? 1 : 0);
    recipe.define("RESIDENT", resident_blocks(sizes, tiling)).grid(blocks.count(), threads);
    recipe.sweep("SPACE", blocks, axis_range(0, 3)).space("PIXELS", tensors[0].layout.shape, pixel_axes);
    recipe.view("WEIGHTS", weights_of(step, weights, sizes), lanes).pointer({Place::Kind::scratch});
    return recipe;
  };
  Recipe squeeze = start("squeeze.cuh", Excitation::hidden_weights, sizes.needs_whole_means ? 1 : tiling.parts, 8);
  squeeze.view("INPUT", tensors.back(), lanes).define("ZERO_POINT", op.zero_point);
  squeeze.program("activate_mean", op.after_mean, {DType::f32});
  Recipe excite = start("excite.cuh", Excitation::gate_weights, tiling.parts, 4);
  excite.program("activate_hidden", op.after_hidden, {DType::f32});
  excite.program("activate_gate", op.after_gate, {DType::f32});
  squeeze.define("HIDDEN_ZERO",
                 pass_layer(excite, step, "HIDDEN", op.hidden, Excitation::hidden_weights, sizes.hidden));
  excite.define("GATE_ZERO", pass_layer(excite, step, "GATE", op.gate, Excitation::gate_weights, sizes.channels));
  excite.result(step.epilogue, std::span(tensors).first(tensors.size() - 1), lanes);
  return {{squeeze, excite}, sizes.images * tiling.slices * tiling.parts * sizes.hidden * std::int64_t{sizeof(float)}};
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  std::vector<Candidate> all;
  for (const ExcitationTiling& tiling : likely_tilings(sizes_of(step), toolkit.properties())) {
    const auto write = [across = tiling.across, parts = tiling.parts](const Step& own) {
      const ExcitationSizes sizes = sizes_of(own);
      const std::optional<ExcitationTiling> fitted = tiling_of(sizes, across, parts);
      return fitted ? std::optional(launches_of(own, sizes, *fitted)) : std::nullopt;
    };
    all.push_back(offer_resizable(join("slices", tiling.across, "_", tiling.parts), tiling.cost, toolkit, step, write));
  }
  return all;
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if (!step.op.is<Excitation>()) return std::nullopt;
  Needs stated{.inputs = std::vector<Need>(step.inputs.size(), {Form::packed}),
               .outputs = {{.preferred = Form::pixels}}};
  stated.inputs[0] = {};
  return stated;
}

const bool registered =
    register_family({.needs = needs, .candidates = candidates, .rewrite = fuse_excitations, .name = "excitation"});

}  // namespace

ExcitationSizes::ExcitationSizes(const Shape& data, const Shape& weights, Precision precision, const Excitation& op)
    : images(data[0]),
      channels(data[1]),
      pixels(data[2] * data[3]),
      hidden(weights.count() / channels),
      lanes(std::gcd(channels, 8)),
      stored(precision == Precision::fp16 ? DType::f16 : DType::f32),
      needs_whole_means(!op.after_mean.empty()) {}

std::vector<ExcitationTiling> likely_tilings(const ExcitationSizes& sizes, const Properties& properties) {
  std::vector<ExcitationTiling> tilings;
  const std::int64_t packets = sizes.channels / sizes.lanes;
  for (std::int64_t across = 1; across <= 32 && across < 2 * packets; across *= 2) {
    const std::int64_t down = threads / across;
    for (std::int64_t parts = 1; sizes.hidden <= most_rounds * down && parts <= 128; parts *= 2) {
      const std::optional<ExcitationTiling> tiling = tiling_of(sizes, across, parts);
      if (!tiling) break;
      tilings.emplace_back(*tiling).cost = estimate(sizes, *tiling, properties);
    }
  }
  std::ranges::stable_sort(tilings, {}, &ExcitationTiling::cost);
  tilings.resize(std::min<std::size_t>(tilings.size(), 8));
  return tilings;
}

}  // namespace ferrule::cuda
