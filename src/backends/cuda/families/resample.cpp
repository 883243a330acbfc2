// Resize and Pad, as tables of where each output position comes from.
#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/families/operands.hpp"
#include "ops/movement.hpp"
#include "ops/resize.hpp"

namespace ferrule::cuda {
namespace {

using Tables = std::vector<Resize::Taps>;

/// Along the axis of `packets`, a Pad's table counts those.
Tables tables_of(const Step& step, Lanes packets = {}) {
  const Shape& shape = step.inputs[0].shape();
  const Tensor setting = step.inputs[1].constant.tensor();
  if (const auto* resize = step.op.as<Resize>()) {
    return resize->taps(shape, setting, step.has_input(2) ? step.inputs[2].constant.tensor() : Tensor());
  }
  const Integers pads = read_integers(setting);
  Tables tables(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (pads[axis] == 0 && pads[shape.rank() + axis] == 0) continue;
    const std::int64_t unit = axis == packets.axis ? packets.count : 1;
    for (const std::int64_t source :
         step.op.as<Pad>()->sources(shape[axis] / unit, pads[axis] / unit, pads[shape.rank() + axis] / unit)) {
      tables[axis].sources.push_back(static_cast<std::int32_t>(source));
    }
  }
  return tables;
}

bool blends(const Step& step) { return step.op.is<Resize>() && step.op.as<Resize>()->mode != Resize::Mode::nearest; }

void pass_tables(Recipe& recipe, const Tables& tables) {
  std::vector<std::int32_t> words;
  std::vector<std::int32_t> starts;
  Shape widths;
  std::int64_t taps = 1;
  bool fills = false;
  for (const Resize::Taps& table : tables) {
    starts.push_back(static_cast<std::int32_t>(words.size() / 2));
    widths.push_back(table.sources.empty() ? 0 : table.width);
    taps *= table.width;
    for (std::size_t i = 0; i < table.sources.size(); ++i) {
      words.push_back(table.sources[i]);
      words.push_back(std::bit_cast<std::int32_t>(table.weights.empty() ? 1.0F : table.weights[i]));
      fills = fills || table.sources[i] < 0;
    }
  }
  const Tensor packed(DType::i32, {std::ssize(words) + 1});
  std::ranges::copy(words, packed.values<std::int32_t>().begin());
  recipe.list("WIDTHS", widths).define("TAPS", taps).define("FILLS", fills ? 1 : 0);
  recipe.pointer(packed_as(Constant(packed), dense_layout(packed.type())).place).pass_all(std::span(starts));
}

Bound fill_of(const Step& step) {
  const auto* resize = step.op.as<Resize>();
  Bound fill = resize != nullptr ? packed_as(Constant(scalar_tensor(DType::f64, resize->outside_value)),
                                             dense_layout({DType::f64, {}}))
                                 : parameter(step, 2, {});
  fill.layout.shape = fill.layout.strides = {1};
  return fill;
}

Recipe recipe_of(const Step& step, const Tables& tables, Lanes lanes, const Properties& properties) {
  const Bound input = input_of(step, 0);
  const Layout& output = step.outputs[0].layout;
  const Shape packets = in_packets(output.shape, lanes);
  Recipe recipe("resample.cuh");
  recipe.define("BLENDS", blends(step) ? 1 : 0).sweep("SPACE", packets, memory_order(output));
  pass_tables(recipe, tables);
  recipe.view("FILL", fill_of(step), {}).view("INPUT", input, lanes);
  recipe.result(step.epilogue, results_of(step), lanes, input.layout.dtype).spread(packets.count(), properties);
  return recipe;
}

/// A constant Pad of the innermost axis can move packets, if none is part data and part fill.
Lanes padded_lanes(const Step& step) {
  const auto* pad = step.op.as<Pad>();
  if (pad == nullptr || pad->mode != Pad::Mode::constant) return {};
  const Layout& output = step.outputs[0].layout;
  const auto axis = static_cast<int>(memory_order(output)[-1]);
  const std::int64_t before = read_integers(step.inputs[1].constant.tensor())[axis];
  return {axis, std::gcd(lanes_along(output, axis).count, std::gcd(before, step.inputs[0].shape()[axis]))};
}

/// Lanes lie along an axis that does not change, where that is the innermost on either side.
Lanes lanes_of(const Step& step, const Tables& tables) {
  Lanes lanes;
  for (const Layout* layout : {&step.outputs[0].layout, &step.inputs[0].layout}) {
    const auto axis = static_cast<int>(memory_order(*layout)[-1]);
    if (tables[axis].sources.empty()) lanes = lanes_along(*layout, axis);
  }
  return lanes;
}

/// A segmenter ends in planes of an odd number of classes, and finding the sources takes longer than blending them.
std::optional<Lanes> planes_of(const Step& step, const Tables& tables) {
  const Layout& output = step.outputs[0].layout;
  const auto stays = [&](std::int64_t axis) { return tables[axis].sources.empty(); };
  if (!step.op.is<Resize>() || output.shape.rank() < 4 || !stays(1) || stays(memory_order(output)[-1]))
    return std::nullopt;
  Lanes planes{1, std::min<std::int64_t>(output.shape[1], 24)};
  while (output.shape[1] % planes.count != 0) --planes.count;
  return lanes_of(step, tables).count < std::min<std::int64_t>(planes.count, 8) ? std::optional(planes) : std::nullopt;
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const Properties& properties = toolkit.properties();
  const double cost = moving_time(step, properties);
  std::vector<Candidate> all{offer_resizable("tables", cost, toolkit, step, [&properties](const Step& own) {
    const Tables tables = tables_of(own);
    const Lanes lanes = lanes_of(own, tables);
    const Lanes padded = padded_lanes(own);
    return padded.count > lanes.count ? recipe_of(own, tables_of(own, padded), padded, properties)
                                      : recipe_of(own, tables, lanes, properties);
  })};
  if (!planes_of(step, tables_of(step))) return all;
  all.push_back(offer_resizable("planes", 0.9 * cost, toolkit, step, [&properties](const Step& own) {
    const Tables tables = tables_of(own);
    const std::optional<Lanes> planes = planes_of(own, tables);
    return planes ? std::optional(recipe_of(own, tables, *planes, properties)) : std::nullopt;
  }));
  return all;
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if (!step.op.is<Resize>() && !step.op.is<Pad>()) return std::nullopt;
  std::optional<Needs> stated = any_layouts(step);
  if (!stated || step.inputs[0].shape().rank() == 0 || (blends(step) && !is_float(step.inputs[0].model_dtype)))
    return std::nullopt;
  for (std::size_t input = 1; input < step.inputs.size(); ++input) {
    if (step.has_input(input) && step.op.is_shape_input(input) && !step.inputs[input].constant) return std::nullopt;
    stated->inputs[input] = parameter_need(step, input);
  }
  double taps = 1;
  std::size_t entries = 0;
  for (const Resize::Taps& table : tables_of(step))
    taps *= static_cast<double>(table.width), entries += table.sources.size();
  return taps < 1 << 24 && entries < 1 << 24 ? stated : std::nullopt;
}

const bool registered = register_family(
    {.needs = needs, .candidates = candidates, .takes_epilogue = takes_epilogue_on<Resize, Pad>, .name = "resample"});

}  // namespace
}  // namespace ferrule::cuda
