// The kernel that takes every convolution, and the one for those that are depthwise.
#include "backends/cuda/families/convolution.hpp"

#include <algorithm>
#include <numeric>

#include "plan/quantised.hpp"

namespace ferrule::cuda {
namespace {

/// Constants are packed with the filters innermost, so that a warp reads them as one line.
Bound weights_of(const Step& step, const Convolution& conv) {
  Bound weights = input_of(step, 1);
  if (const Constant& constant = step.inputs[1].constant) {
    const std::int64_t line = conv.groups * conv.filters;
    Layout layout{DType::f32,
                  {conv.groups, conv.filters, conv.channels, conv.taps},
                  {conv.filters, 1, line, line * conv.channels}};
    weights.place = packed_as(constant, conv.transposed ? transposed(layout, Integers{0, 2, 1, 3}) : layout).place;
    weights.layout = layout;
  } else {
    const std::int64_t offset = weights.layout.offset;
    weights.layout = conv.weight_layout(weights.layout.dtype);
    weights.layout.offset = offset;
  }
  return weights;
}

void pass_operands(Recipe& recipe, const Step& step, const Convolution& conv, Lanes read, Lanes written,
                   Lanes weight_lanes) {
  pass_window(recipe, conv.axes, conv.transposed);
  Bound weights = weights_of(step, conv);
  if (weight_lanes.axis == 0) weights.layout = dense_layout({DType::f32, {conv.groups * conv.filters}});
  recipe.view("INPUT", input_of(step, 0), read).view("WEIGHTS", weights, weight_lanes);
  recipe.view("BIAS", parameter(step, 2, {conv.steps[1]}), {0, written.count});
  recipe.result(step.epilogue, results_of(step), written);
}

/// Whether the input's and the output's channels are planes, as the caller's tensors' are. Neighbouring threads should
/// then take neighbouring pixels.
bool is_planar(const Step& step) {
  const auto has_lines = [](const Layout& layout) { return layout.shape[-1] > 1 && layout.strides[-1] == 1; };
  return has_lines(step.inputs[0].layout) && has_lines(step.outputs[0].layout);
}

Shape thread_order(const Step& step) {
  const int rank = step.outputs[0].shape().rank();
  return is_planar(step) ? axis_range(0, rank) : pixel_order(rank);
}

Lanes direct_lanes(const Convolution& conv, std::int64_t pixels) {
  return {1, std::gcd(conv.filters, pixels > 1 ? 8 : 4)};
}

Recipe direct_recipe(const Step& step, const Convolution& conv, std::int64_t pixels, const Properties& properties) {
  const Lanes read{1, std::gcd(conv.channels, 4)};
  const Lanes written = direct_lanes(conv, pixels);
  Shape packets = in_packets(conv.steps, written);
  packets[-1] = divide_up(packets[-1], pixels);
  Recipe recipe("direct_conv.cuh");
  recipe.define("PIXELS", pixels).define("CHANNELS", conv.channels).define("FILTERS", conv.filters);
  recipe.sweep("SPACE", packets, thread_order(step)).spread(packets.count(), properties, 256, conv.phases);
  pass_operands(recipe, step, conv, read, written, {1, written.count});
  return recipe;
}

Candidate direct(const Step& step, const Convolution& conv, std::int64_t pixels, const Toolkit& toolkit) {
  const Properties& properties = toolkit.properties();
  const Lanes written = direct_lanes(conv, pixels);
  const double overhead = 1.5 + 8.0 / static_cast<double>(pixels) + 4.0 / static_cast<double>(written.count);
  const double rounds = static_cast<double>(conv.taps * divide_up(conv.channels, 4)) / static_cast<double>(conv.phases);
  const double cost = moving_time(step, properties) + issuing_time(conv.multiplications() * overhead, properties) +
                      rounds * (pixels > 1 ? 0.4 : 0.25);
  return offer_resizable(join("direct", pixels), cost, toolkit, step, [pixels, &properties](const Step& own) {
    const std::optional<Convolution> sized = Convolution::of(own);
    return sized ? std::optional(direct_recipe(own, *sized, pixels, properties)) : std::nullopt;
  });
}

struct Tile {
  std::int64_t lanes = 4;
  std::int64_t rows = 1;
  std::int64_t columns = 1;

  friend bool operator==(const Tile&, const Tile&) = default;
};

/// Whether a thread keeps all its weights in registers.
bool holds_weights(const Convolution& conv, const Tile& tile) { return conv.taps * tile.lanes <= 100; }

/// The nearest to `tile` that the kernel can do.
Tile fitted(const Convolution& conv, Tile tile) {
  const auto is_plain = [](const WindowAxis& axis) { return axis.stride <= (axis.dilation == 1 ? axis.kernel : 1); };
  tile.lanes = std::gcd(tile.lanes, conv.groups * conv.filters);
  while (tile.lanes % conv.filters != 0 && conv.filters % tile.lanes != 0) tile.lanes /= 2;
  if (!is_plain(conv.axes[0]) || !holds_weights(conv, tile) || conv.axes[0].output <= conv.axes[0].dilation)
    tile.rows = 1;
  if (!is_plain(conv.axes[1]) || conv.axes[1].output <= conv.axes[1].dilation) tile.columns = 1;
  return tile;
}

/// The tiles along each axis.
Shape tiles_of(const Convolution& conv, const Tile& tile) {
  Shape packets = in_packets(conv.steps, {1, tile.lanes});
  const auto tiles_along = [](const WindowAxis& axis, std::int64_t length) {
    return length == 1 ? axis.output : divide_up(axis.output, length * axis.dilation) * axis.dilation;
  };
  packets[2] = tiles_along(conv.axes[0], tile.rows);
  packets[3] = tiles_along(conv.axes[1], tile.columns);
  return packets;
}

Recipe depthwise_recipe(const Step& step, const Convolution& conv, const Tile& tile, const Properties& properties) {
  const Lanes written{1, tile.lanes};
  const Shape packets = tiles_of(conv, tile);
  const bool holds = holds_weights(conv, tile);
  Recipe recipe("depthwise_conv.cuh");
  recipe.define("TILE_Y", tile.rows).define("TILE_X", tile.columns).define("HOLDS_WEIGHTS", holds ? 1 : 0);
  recipe.define("MULTIPLIER", conv.filters).define("FILTERS", conv.steps[1]);
  recipe.sweep("SPACE", packets, thread_order(step)).spread(packets.count(), properties, 128);
  pass_operands(recipe, step, conv, {1, divide_up(tile.lanes, conv.filters)}, written, {0, tile.lanes});
  recipe.define("IS_QUANTISED", conv.zero_point ? 1 : 0).define("ZERO_POINT", conv.zero_point.value_or(0));
  recipe.view("SCALES", parameter(step, QuantisedProduct::scales, {conv.steps[1]}), {0, tile.lanes});
  return recipe;
}

Candidate depthwise(const Step& step, const Convolution& conv, const Tile& tile, const Toolkit& toolkit) {
  const Properties& properties = toolkit.properties();
  const Shape packets = tiles_of(conv, tile);
  const bool holds = holds_weights(conv, tile);
  const std::int64_t rows = (tile.rows - 1) * conv.axes[0].stride + conv.axes[0].kernel;
  const std::int64_t loads = rows * ((tile.columns - 1) * conv.axes[1].stride + conv.axes[1].kernel);
  const auto each = static_cast<double>(60 + loads * (5 + tile.lanes) + conv.taps * (4 + tile.lanes) +
                                        tile.rows * tile.columns * (10 + tile.lanes * (conv.taps + 3)));
  // The weights of a large window take so many registers that too few warps are left to hide the loads.
  const double crowding = holds && conv.taps * tile.lanes > 50 && conv.taps > 25 ? 1.6 : 1;
  // In planes, each lane takes a load, and a warp's loads spread as far as its tiles are wide.
  const auto spread = static_cast<double>(is_planar(step) ? loads * tile.lanes * (3 + 2 * tile.columns) : 0);
  const double cost = moving_time(step, properties) +
                      issuing_time(crowding * (each + spread) * static_cast<double>(packets.count()), properties) +
                      each / 800 + (holds ? 0 : 0.25 * static_cast<double>(rows));
  const auto write = [tile, &properties](const Step& own) {
    const std::optional<Convolution> sized = Convolution::of(own);
    const bool suits = sized && fitted(*sized, tile) == tile;
    return suits ? std::optional(depthwise_recipe(own, *sized, tile, properties)) : std::nullopt;
  };
  return offer_resizable(join("depthwise", tile.lanes, "_", tile.rows, "x", tile.columns), cost, toolkit, step, write);
}

bool is_depthwise(const Step& step, const Convolution& conv) {
  return !conv.transposed && conv.channels == 1 && conv.axes.size() == 2 && conv.axes[1].kernel <= 32 &&
         step.inputs[1].constant && (!step.has_input(2) || step.inputs[2].constant);
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const std::optional<Convolution> conv = Convolution::of(step);
  if (!conv) return {};
  if (!is_depthwise(step, *conv)) return {direct(step, *conv, 1, toolkit), direct(step, *conv, 4, toolkit)};
  std::vector<Tile> tiles;
  std::vector<Candidate> all;
  std::vector<Tile> likely = {Tile{4, 1, 1}, {2, 1, 1}, {4, 1, 2}, {4, 2, 2}, {8, 2, 2},
                              {4, 2, 4},     {4, 4, 4}, {4, 1, 7}, {2, 2, 7}, {2, 4, 4}};
  if (is_planar(step)) likely.insert(likely.end(), {{1, 4, 1}, {1, 8, 1}, {1, 4, 2}, {1, 2, 4}});
  for (const Tile wanted : likely) {
    const Tile tile = fitted(*conv, wanted);
    if (std::ranges::find(tiles, tile) != tiles.end()) continue;
    tiles.push_back(tile);
    all.push_back(depthwise(step, *conv, tile, toolkit));
  }
  std::ranges::stable_sort(all, {}, &Candidate::cost);
  all.resize(std::min<std::size_t>(all.size(), 5));
  return all;
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  return Convolution::of(step) ? std::optional(convolution_needs(step)) : std::nullopt;
}

const bool registered = register_family({.needs = needs,
                                         .candidates = candidates,
                                         .takes_epilogue = takes_epilogue_on<Conv, ConvTranspose>,
                                         .name = "direct convolution"});

}  // namespace

std::optional<Convolution> Convolution::of(const Step& step) {
  const auto* quantised = step.op.as<QuantisedProduct>();
  const auto* forward = (quantised != nullptr ? quantised->product : step.op).as<Conv>();
  const auto* backward = step.op.as<ConvTranspose>();
  if ((forward == nullptr && backward == nullptr) || (quantised == nullptr && !is_single(step.inputs[0].model_dtype)))
    return std::nullopt;
  const bool has_size = backward != nullptr && step.has_input(3);
  if (!is_countable(step) || (has_size && !step.inputs[3].constant)) return std::nullopt;
  const Shape& input = step.inputs[0].shape();
  const Shape& weights = step.inputs[1].shape();
  const Integers wanted = has_size ? read_integers(step.inputs[3].constant.tensor()) : Integers{};
  Convolution conv{.axes = forward != nullptr ? forward->axes(input, weights) : backward->axes(input, weights, wanted),
                   .transposed = forward == nullptr,
                   .groups = forward != nullptr ? forward->groups : backward->groups,
                   .taps = extent_product(weights, 2, weights.rank()),
                   .steps = step.outputs[0].shape()};
  if (!is_countable(conv.axes)) return std::nullopt;
  conv.channels = input[1] / conv.groups;
  conv.filters = conv.steps[1] / conv.groups;
  for (int axis = 0; conv.transposed && axis < std::ssize(conv.axes); ++axis) {
    conv.steps[axis + 2] = divide_up(conv.steps[axis + 2], conv.axes[axis].stride);
    conv.phases *= conv.axes[axis].stride;
    if (conv.phases > UINT16_MAX) return std::nullopt;
  }
  if (quantised == nullptr) return conv;
  conv.zero_point = quantised->input_zero;
  // FP32 holds whole numbers up to 2^24.
  constexpr std::int64_t most_exact_taps = (1 << 24) / (255 * 128);
  const bool is_static =
      !step.has_input(QuantisedProduct::weight_zeros) && !step.has_input(QuantisedProduct::dynamic_scale);
  return is_static && is_depthwise(step, conv) && conv.taps <= most_exact_taps ? std::optional(conv) : std::nullopt;
}

Layout Convolution::weight_layout(DType dtype) const {
  if (!transposed) return dense_layout({dtype, {groups, filters, channels, taps}});
  return ferrule::transposed(dense_layout({dtype, {groups, channels, filters, taps}}), Integers{0, 2, 1, 3});
}

double Convolution::multiplications() const {
  return static_cast<double>(steps.count()) * static_cast<double>(channels * taps);
}

Needs convolution_needs(const Step& step) {
  return {.inputs = {{}, parameter_need(step, 1, Form::dense), parameter_need(step, 2), {Form::packed}},
          .outputs = {{.preferred = Form::pixels}}};
}

}  // namespace ferrule::cuda
