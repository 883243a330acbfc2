// The convolutions that are no single matrix product, on the tensor cores.
#include <algorithm>
#include <numeric>

#include "backends/cuda/families/convolution.hpp"

namespace ferrule::cuda {
namespace {

/// The filters in a band, and the channels in a chunk.
constexpr std::int64_t side = 32;

std::int64_t bands_of(const Convolution& conv) { return divide_up(conv.groups * conv.filters, side); }
std::int64_t first_channel(const Convolution& conv, std::int64_t band) {
  return band * side / conv.filters * conv.channels / 8 * 8;
}

std::int64_t chunks_of(const Convolution& conv) {
  std::int64_t chunks = 1;
  for (std::int64_t band = 0; band < bands_of(conv); ++band) {
    const std::int64_t end = std::min(divide_up((band + 1) * side, conv.filters), conv.groups) * conv.channels;
    chunks = std::max(chunks, divide_up(end - first_channel(conv, band), side));
  }
  return chunks;
}

Tensor pack(const Convolution& conv, const Tensor& weights) {
  const Tensor halves = weights.as(DType::f16);
  const auto* source = static_cast<const std::uint16_t*>(halves.data());
  const Strides strides = conv.weight_layout(DType::f16).strides;
  const std::int64_t chunks = chunks_of(conv);
  const Tensor packed(DType::u16, {bands_of(conv), conv.taps, chunks, side * side});
  const std::span target = packed.values<std::uint16_t>();
  for (std::int64_t filter = 0; filter < conv.groups * conv.filters; ++filter) {
    const std::int64_t group = filter / conv.filters;
    const std::int64_t band = filter / side;
    const std::int64_t row = filter % 8 / 2 * 8 + filter % side / 8 * 2 + filter % 2;
    for (std::int64_t channel = 0; channel < conv.channels; ++channel) {
      const std::int64_t place = group * conv.channels + channel - first_channel(conv, band);
      const std::int64_t from = group * strides[0] + filter % conv.filters * strides[1] + channel * strides[2];
      for (std::int64_t tap = 0; tap < conv.taps; ++tap) {
        target[(((band * conv.taps + tap) * chunks + place / side) * side + row) * side + place % side] =
            source[from + tap];
      }
    }
  }
  return packed;
}

std::int64_t warps_of(const Convolution& conv, std::int64_t tiles) {
  return divide_up(conv.steps.count() / conv.steps[1], 16 * tiles);
}

Recipe recipe_of(const Step& step, const Convolution& conv, std::int64_t tiles, const Properties& properties) {
  const Constant& weights = step.inputs[1].constant;
  const Lanes written{1, std::gcd(conv.steps[1], 8)};
  Shape axes{0};
  for (const std::int64_t axis : axis_range(2, conv.steps.rank())) axes.push_back(axis);
  const std::int64_t warps = warps_of(conv, tiles);
  const std::int64_t together =
      warps * bands_of(conv) * conv.phases > std::int64_t{4} * properties.multiprocessors ? 4 : 2;
  const std::int64_t chunks = chunks_of(conv);
  Recipe recipe("grouped_conv.cuh");
  recipe.define("GROUPS", conv.groups).define("CHANNELS", conv.channels).define("FILTERS", conv.filters);
  recipe.define("CHUNKS", chunks).define("TILES", tiles).sweep("SPACE", conv.steps, axes);
  pass_window(recipe, conv.axes, conv.transposed);
  recipe.view("INPUT", input_of(step, 0), {1, 8});
  recipe.pointer(Place::packed(join("bands of ", conv.groups, conv.transposed ? " transposed" : ""), {weights},
                               [conv, weights] { return pack(conv, weights.tensor()); }));
  recipe.view("BIAS", parameter(step, 2, {conv.steps[1]}), {0, written.count})
      .result(step.epilogue, results_of(step), written);
  recipe.grid(divide_up(warps, together) * bands_of(conv), 32 * together, conv.phases);
  return recipe;
}

Candidate candidate(const Step& step, const Convolution& conv, std::int64_t tiles, const Toolkit& toolkit) {
  const Properties& properties = toolkit.properties();
  const std::int64_t warps = warps_of(conv, tiles);
  const auto rounds = static_cast<double>(conv.taps * chunks_of(conv));
  const double instructions = rounds * static_cast<double>(warps * bands_of(conv) * 32 * (40 + 50 * tiles));
  const double cost = moving_time(step, properties) + issuing_time(instructions, properties) +
                      rounds * 0.05 * static_cast<double>(tiles) / static_cast<double>(conv.phases);
  return offer_resizable(join("bands", tiles), cost, toolkit, step, [tiles, &properties](const Step& own) {
    const std::optional<Convolution> sized = Convolution::of(own);
    return sized ? std::optional(recipe_of(own, *sized, tiles, properties)) : std::nullopt;
  });
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  std::vector<Candidate> all;
  if (const std::optional<Convolution> conv = Convolution::of(step)) {
    for (const std::int64_t tiles : {1, 2, 4}) all.push_back(candidate(step, *conv, tiles, toolkit));
  }
  return all;
}

std::optional<Needs> needs(const Step& step, const Properties& properties) {
  if (properties.tier == Tier::plain || step.precision != Precision::fp16) return std::nullopt;
  const std::optional<Convolution> conv = Convolution::of(step);
  if (!conv || !step.inputs[1].constant || conv->groups * conv->channels % 8 != 0) return std::nullopt;
  if (step.inputs[0].model_dtype == DType::bf16 || conv->taps * chunks_of(*conv) > 1 << 20) return std::nullopt;
  if (!conv->transposed && (conv->groups == 1 || (conv->axes.size() == 2 && conv->channels == 1))) return std::nullopt;
  Needs stated = convolution_needs(step);
  stated.inputs[0] = {Form::pixels, 8, DType::f16};
  return stated;
}

const bool registered =
    register_family({.needs = needs, .candidates = candidates, .priority = 5, .name = "grouped convolution"});

}  // namespace
}  // namespace ferrule::cuda
