// Operators that make each output from nearby inputs: LocalResponseNorm, ArgMaxPool, Col2Im, GridSample and RoiAlign.
#include <algorithm>

#include "backends/cuda/families/operands.hpp"
#include "ops/convolution.hpp"
#include "ops/normalise.hpp"
#include "ops/sampling.hpp"
#include "ops/select.hpp"

namespace ferrule::cuda {
namespace {

Lanes pass_space(Recipe& recipe, const Step& step, const Properties& properties) {
  return pass_channel_space(recipe, step.inputs[0].layout, step.outputs[0].shape(), properties);
}

Recipe response_recipe(const Step& step, const LocalResponseNorm& norm, const Properties& properties) {
  Recipe recipe("local_response_norm.cuh");
  const Lanes lanes = pass_space(recipe, step, properties);
  const std::int64_t channels = step.inputs[0].shape()[1];
  recipe.define("BEFORE", std::min((norm.size - 1) / 2, channels)).define("AFTER", std::min(norm.size / 2, channels));
  recipe.define("CHANNELS", channels).define("IS_POSITIVE", norm.bias > 1e-30 && norm.alpha >= 0 ? 1 : 0);
  for (const double number : {norm.bias, norm.alpha / static_cast<double>(norm.size), norm.beta}) {
    recipe.pass(static_cast<float>(number));
  }
  return recipe.view("INPUT", input_of(step, 0), lanes).result(step.epilogue, results_of(step), lanes);
}

Recipe position_recipe(const Step& step, const ArgMaxPool& pool, const Properties& properties) {
  Recipe recipe("arg_max_pool.cuh");
  const Lanes lanes = pass_space(recipe, step, properties);
  pass_window(recipe, pool.window.axes(step.inputs[0].shape(), pool.kernel));
  return recipe.view("INPUT", input_of(step, 0), lanes).result({}, results_of(step), lanes, DType::i32);
}

std::vector<WindowAxis> block_axes(const Step& step, const Col2Im& op) {
  return op.axes(read_integers(step.inputs[1].constant.tensor()), read_integers(step.inputs[2].constant.tensor()));
}

Recipe blocks_recipe(const Step& step, const Col2Im& op, const Properties& properties) {
  const std::vector<WindowAxis> axes = block_axes(step, op);
  const Shape& image = step.outputs[0].shape();
  Bound input = input_of(step, 0);
  const std::int64_t windows = input.layout.shape[2];
  Shape shape{image[0], image[1], input.layout.shape[1] / image[1]};
  for (const WindowAxis& axis : axes) shape.push_back(axis.input);
  Integers without_taps{0, 1};
  for (const std::int64_t axis : axis_range(3, shape.rank())) without_taps.push_back(axis);
  input.layout = transposed(reshaped(input.layout, shape).value(), without_taps);
  Recipe recipe("col2im.cuh");
  const Lanes lanes = pass_channel_space(recipe, input.layout, image, properties, 1);
  pass_window(recipe, axes, true);
  return recipe.pass(windows).view("INPUT", input, lanes).result({}, results_of(step), lanes);
}

Recipe sampling_recipe(const Step& step, const GridSample& sample, const Properties& properties) {
  const Shape& shape = step.inputs[0].shape();
  const int spatial = shape.rank() - 2;
  Recipe recipe("grid_sample.cuh");
  const Lanes lanes = pass_space(recipe, step, properties);
  const std::vector<std::int32_t> extents(shape.begin() + 2, shape.end());
  Bound grid = input_of(step, 1);
  Integers order{0, spatial + 1};
  for (const std::int64_t axis : axis_range(1, spatial + 1)) order.push_back(axis);
  grid.layout = transposed(grid.layout, order);
  recipe.define("SPATIAL", spatial).define("OUTSIDE", static_cast<int>(sample.outside));
  recipe.define("WIDTH", sample.mode == GridSample::Mode::nearest  ? 1
                         : sample.mode == GridSample::Mode::linear ? 2
                                                                   : 4);
  recipe.define("ALIGNS_CORNERS", sample.align_corners ? 1 : 0)
      .define("IN_ELEMENTS", sample.in_elements ? 1 : 0)
      .pass_all(std::span(extents))
      .view("GRID", grid, {1, spatial});
  return recipe.view("INPUT", input_of(step, 0), lanes).result(step.epilogue, results_of(step), lanes);
}

Recipe region_recipe(const Step& step, const RoiAlign& align, const Properties& properties) {
  struct Settings {
    double scale;
    std::array<std::int32_t, 6> numbers;
  };
  const Shape& shape = step.inputs[0].shape();
  const auto narrow = [](auto... numbers) { return std::array{static_cast<std::int32_t>(numbers)...}; };
  Recipe recipe("roi_align.cuh");
  const Lanes lanes = pass_space(recipe, step, properties);
  recipe.define("MODE", static_cast<int>(align.mode))
      .define("SAMPLES", align.samples)
      .define("HALF_PIXEL", align.half_pixel ? 1 : 0);
  recipe.pass(Settings{align.scale, narrow(shape[0], shape[2], shape[3], align.height, align.width, 0)}).status();
  recipe.view("REGIONS", input_of(step, 1), {1, 4}).view("IMAGES", input_of(step, 2), {});
  return recipe.view("INPUT", input_of(step, 0), lanes).result(step.epilogue, results_of(step), lanes);
}

Recipe recipe_of(const Step& step, const Properties& properties) {
  if (const auto* pool = step.op.as<ArgMaxPool>()) return position_recipe(step, *pool, properties);
  if (const auto* blocks = step.op.as<Col2Im>()) return blocks_recipe(step, *blocks, properties);
  if (const auto* sample = step.op.as<GridSample>()) return sampling_recipe(step, *sample, properties);
  if (const auto* align = step.op.as<RoiAlign>()) return region_recipe(step, *align, properties);
  return response_recipe(step, *step.op.as<LocalResponseNorm>(), properties);
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const auto write = [&toolkit](const Step& own) { return recipe_of(own, toolkit.properties()); };
  return {offer_resizable("direct", moving_time(step, toolkit.properties()), toolkit, step, write)};
}

bool suits(const Step& step) {
  if (step.inputs.empty()) return false;
  const Shape& shape = step.inputs[0].shape();
  const bool has_floats = is_single(step.inputs[0].model_dtype);
  if (const auto* pool = step.op.as<ArgMaxPool>()) return is_countable(pool->window.axes(shape, pool->kernel));
  if (step.op.is<RoiAlign>()) return has_floats && std::max(shape[2], shape[3]) < 1 << 28;
  return has_floats && (step.op.is<LocalResponseNorm>() || (step.op.is<GridSample>() && shape.rank() <= 5));
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if (const auto* op = step.op.as<Col2Im>()) {
    const bool has_kernel = is_single(step.inputs[0].model_dtype) && step.inputs[1].constant &&
                            step.inputs[2].constant && is_countable(step) &&
                            step.outputs[0].shape().rank() < Shape::max_rank && is_countable(block_axes(step, *op));
    return has_kernel ? std::optional(Needs{.inputs = {{Form::dense}, {Form::packed}, {Form::packed}}, .outputs = {{}}})
                      : std::nullopt;
  }
  return suits(step) ? any_layouts(step) : std::nullopt;
}

const bool registered = register_family({.needs = needs,
                                         .candidates = candidates,
                                         .takes_epilogue = takes_epilogue_on<LocalResponseNorm, GridSample, RoiAlign>,
                                         .name = "neighbourhood"});

}  // namespace
}  // namespace ferrule::cuda
