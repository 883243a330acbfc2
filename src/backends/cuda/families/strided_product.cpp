// The kernel that takes every matrix product of floats.
#include <numeric>

#include "backends/cuda/families/operands.hpp"
#include "ops/matmul.hpp"

namespace ferrule::cuda {
namespace {

constexpr std::int64_t tile_side = 64;

/// Both operands and then the results, each with the coalesced batch axes and its own two.
Bounds tensors_of(const Step& step) {
  const Shape& result = step.outputs[0].shape();
  const int rank = result.rank();
  Bounds tensors = results_of(step);
  tensors.insert(tensors.begin(), {input_of(step, 0), input_of(step, 1)});
  for (const std::size_t i : {0, 1}) {
    const Operand& operand = step.inputs[i];
    const DType dtype =
        step.precision == Precision::fp16 && operand.model_dtype != DType::bf16 ? DType::f16 : DType::f32;
    if (operand.constant) tensors[i] = packed_as(operand.constant, dense_layout({dtype, operand.shape()}));
    Shape shape = result;
    shape[-2] = operand.shape()[-2];
    shape[-1] = operand.shape()[-1];
    tensors[i].layout = broadcast(tensors[i].layout, shape);
  }
  Bounds matrices = tensors;
  for (Bound& matrix : matrices) matrix.layout = transposed(matrix.layout, Integers{rank - 2, rank - 1});
  return with_axes(coalesced(tensors, axis_range(0, rank - 2)), matrices);
}

/// The matrix is turned, if need be, so that its last axis is the one that runs through memory.
void pass_operand(Recipe& recipe, std::string_view name, Bound operand, bool depth_last, std::int64_t most_lanes) {
  Layout& layout = operand.layout;
  if (layout.shape[-2] > 1 && layout.strides[-2] == 1 && (layout.shape[-1] == 1 || layout.strides[-1] != 1)) {
    std::swap(layout.shape[-2], layout.shape[-1]);
    std::swap(layout.strides[-2], layout.strides[-1]);
    depth_last = !depth_last;
  }
  recipe.define(join(name, "_DEPTH_LAST"), depth_last ? 1 : 0);
  recipe.view(name, operand, lanes_along(layout, layout.shape.rank() - 1, most_lanes));
}

bool takes_halves(const Bounds& tensors, const Properties& properties) {
  return properties.tier != Tier::plain && tensors[0].layout.dtype == DType::f16 &&
         tensors[1].layout.dtype == DType::f16;
}

Shape tiles_of(Shape result) {
  for (const int axis : {-2, -1}) result[axis] = divide_up(result[axis], tile_side);
  return result;
}

Recipe recipe_of(const Step& step, const Properties& properties) {
  const Bounds tensors = tensors_of(step);
  const bool halves = takes_halves(tensors, properties);
  const Shape& shape = tensors[2].layout.shape;
  const std::int64_t terms = tensors[0].layout.shape[-1];
  const Lanes written{shape.rank() - 1, std::gcd(shape[-1], halves ? 2 : 4)};
  const Shape tiles = tiles_of(shape);
  Recipe recipe("strided_product.cuh");
  recipe.define("HALVES", halves ? 1 : 0)
      .space("SPACE", tiles, axis_range(0, tiles.rank()))
      .grid(tiles.count(), halves ? 128 : 256);
  for (const std::int64_t extent : {shape[-2], shape[-1], terms}) recipe.pass(static_cast<std::int32_t>(extent));
  pass_operand(recipe, "LEFT", tensors[0], true, halves ? 8 : 4);
  pass_operand(recipe, "RIGHT", tensors[1], false, halves ? 8 : 4);
  recipe.view("BIAS", parameter(step, 2, {shape[-1]}), {0, written.count});
  recipe.result(step.epilogue, std::span(tensors).subspan(2), written);
  return recipe;
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const Properties& properties = toolkit.properties();
  const bool halves = takes_halves(tensors_of(step), properties);
  const std::int64_t terms = step.inputs[0].shape()[-1];
  const double products = static_cast<double>(tiles_of(step.outputs[0].shape()).count() * tile_side * tile_side) *
                          static_cast<double>(terms);
  const double cost = moving_time(step, properties) + issuing_time(products * (halves ? 0.3 : 1.5), properties) +
                      static_cast<double>(terms) * (halves ? 0.015 : 0.04);
  return {offer_resizable("strided", cost, toolkit, step,
                          [&properties](const Step& own) { return recipe_of(own, properties); })};
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if (!step.op.is<MatMul>() || !is_single(step.inputs[0].model_dtype) || !is_countable(step)) return std::nullopt;
  return Needs{.inputs = {parameter_need(step, 0), parameter_need(step, 1), parameter_need(step, 2)},
               .outputs = {{.preferred = Form::dense}}};
}

const bool registered = register_family(
    {.needs = needs, .candidates = candidates, .takes_epilogue = takes_epilogue_on<MatMul>, .name = "strided product"});

}  // namespace
}  // namespace ferrule::cuda
