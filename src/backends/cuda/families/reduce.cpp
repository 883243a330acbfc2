#include "ops/reduce.hpp"

#include <algorithm>

#include "backends/cuda/families/teams.hpp"
#include "backends/cuda/program_source.hpp"

namespace ferrule::cuda {
namespace {

/// The input, and then the results with a stride of 0 along the reduced axes.
Lines lines_of(const Step& step) {
  const Shape& shape = step.inputs[0].shape();
  const auto* search = step.op.as<ArgReduce>();
  const std::vector<bool> reduced =
      (search != nullptr ? Reduce{.axes = {search->axis}} : *step.op.as<Reduce>()).reduced(shape.rank());
  Bounds tensors{input_of(step, 0)};
  for (Bound result : results_of(step)) {
    const bool keeps_axes = result.layout.shape.rank() == shape.rank();
    Strides strides;
    for (int axis = 0, kept = 0; axis < shape.rank(); ++axis) {
      strides.push_back(reduced[axis] ? 0 : result.layout.strides[keeps_axes ? axis : kept++]);
    }
    result.layout.shape = shape;
    result.layout.strides = strides;
    tensors.push_back(result);
  }
  return {tensors, reduced};
}

/// What sums are held in.
DType total_type(DType dtype) {
  if (is_float(dtype)) return dtype == DType::f64 ? dtype : DType::f32;
  return is_unsigned(dtype) ? DType::u64 : DType::i64;
}

std::string method_of(const Step& step, bool is_partial) {
  if (const auto* search = step.op.as<ArgReduce>()) {
    return join("Best<", search->largest ? 1 : 0, ", ", search->last_wins ? 1 : 0, ">");
  }
  constexpr std::array names = {"Sum", "Mean", "Maximum", "Minimum", "Product"};
  const Reduce::Mode mode = step.op.as<Reduce>()->mode;
  return is_partial && mode == Reduce::Mode::mean ? "Sum" : names.at(static_cast<std::size_t>(mode));
}

Recipe recipe_of(const Step& step, const Lines& lines, const Teams& teams) {
  const bool is_partial = teams.parts > 1;
  const DType dtype = lines.tensors[0].layout.dtype;
  Recipe recipe("reduce.cuh");
  pass_teams(recipe, lines, teams);
  recipe.define("METHOD", method_of(step, is_partial)).define("TOTAL", value_type(total_type(dtype)));
  recipe.define("IS_BOOLEAN", dtype == DType::boolean ? 1 : 0)
      .define("BATCH", teams.packets_each() > 4   ? 8
                       : teams.packets_each() > 1 ? 4
                                                  : 1);
  recipe.pass(static_cast<std::int32_t>(step.inputs[0].shape().count() / step.outputs[0].shape().count()));
  return recipe.view("INPUT", lines.tensors[0], lines.lanes)
      .result(is_partial ? Program{} : step.epilogue, std::span(lines.tensors).subspan(1),
              lines.across ? lines.lanes : Lanes{}, step.op.is<ArgReduce>() ? DType::i64 : total_type(dtype));
}

/// The first launch leaves a result for each part in scratch memory, and the second reduces those.
Candidate in_two_launches(const Step& step, const Lines& lines, const Teams& teams, double cost,
                          const Toolkit& toolkit) {
  const int outer_rank = lines.outer_axes.rank();
  const Layout& input = lines.tensors[0].layout;
  Shape shape(std::span(input.shape.begin(), outer_rank));
  Bound partial{{Place::Kind::scratch}, dense_layout({total_type(input.dtype), shape})};
  const std::int64_t results = shape.count();
  for (int axis = outer_rank; axis < input.shape.rank(); ++axis) {
    shape.push_back(axis + 1 == input.shape.rank() ? teams.parts : 1);
    partial.layout.strides.push_back(results);
  }
  partial.layout.shape = shape;
  Lines first = lines;
  first.tensors = {lines.tensors[0], partial};

  Bounds tensors = lines.tensors;
  tensors[0] = partial;
  for (Bound& tensor : tensors) tensor.layout.shape = shape;
  std::vector<bool> is_inner(shape.rank(), true);
  std::fill_n(is_inner.begin(), outer_rank, false);
  const Lines second(tensors, is_inner);
  const Teams last = likely_teams(second, 8, toolkit.properties()).front();
  return offer(teams.name(), cost, toolkit, {recipe_of(step, first, teams), recipe_of(step, second, last)},
               shape.count() * static_cast<std::int64_t>(size_of(partial.layout.dtype)));
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const Lines lines = lines_of(step);
  std::vector<Candidate> all;
  for (const Teams& teams : likely_teams(lines, 64, toolkit.properties())) {
    const double cost = moving_time(step, toolkit.properties()) + teams.delay;
    if (teams.parts == 1) {
      all.push_back(offer(teams.name(), cost, toolkit, {recipe_of(step, lines, teams)}));
    } else if (step.op.is<Reduce>()) {
      all.push_back(in_two_launches(step, lines, teams, cost, toolkit));
    }
  }
  return all;
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if (!step.op.is<Reduce>() && !step.op.is<ArgReduce>()) return std::nullopt;
  return step.inputs[0].shape().rank() < Shape::max_rank ? any_layouts(step) : std::nullopt;
}

const bool registered = register_family(
    {.needs = needs, .candidates = candidates, .takes_epilogue = takes_epilogue_on<Reduce>, .name = "reduce"});

}  // namespace
}  // namespace ferrule::cuda
