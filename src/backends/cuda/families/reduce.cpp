#include "ops/reduce.hpp"

#include <algorithm>

#include "backends/cuda/families/mapped_reduce.hpp"
#include "backends/cuda/families/teams.hpp"
#include "backends/cuda/program_source.hpp"

namespace ferrule::cuda {
namespace {

/// An ArgReduce has only its axis.
Reduce reduce_of(const Step& step) {
  if (const auto* search = step.op.as<ArgReduce>()) return {.axes = {search->axis}};
  return step.op.is<Reduce>() ? *step.op.as<Reduce>() : step.op.as<MappedReduce>()->reduce;
}

/// The input, the results with a stride of 0 along the reduced axes, and the last input, which may be the first again.
Lines lines_of(const Step& step, std::int64_t most_lanes = 8) {
  const Shape& shape = step.inputs[0].shape();
  const std::vector<bool> reduced = reduce_of(step).reduced(shape.rank());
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
  tensors.push_back(input_of(step, step.inputs.size() - 1));
  tensors.back().layout = broadcast(tensors.back().layout, shape);
  return {tensors, reduced, most_lanes};
}

/// What sums are held in. Part of a product may overflow FP32 where the whole does not.
DType total_type(const Step& step, DType dtype) {
  if (is_float(dtype) || step.op.is<MappedReduce>())
    return dtype == DType::f64 || reduce_of(step).mode == Reduce::Mode::product ? DType::f64 : DType::f32;
  return is_unsigned(dtype) ? DType::u64 : DType::i64;
}

std::string method_of(const Step& step, bool is_partial) {
  if (const auto* search = step.op.as<ArgReduce>()) {
    return join("Best<", search->largest ? 1 : 0, ", ", search->last_wins ? 1 : 0, ">");
  }
  constexpr std::array names = {"Sum", "Mean", "Maximum", "Minimum", "Product"};
  const Reduce::Mode mode = reduce_of(step).mode;
  return is_partial && mode == Reduce::Mode::mean ? "Sum" : names.at(static_cast<std::size_t>(mode));
}

void define_term(Recipe& recipe, const Program& terms, const Lines& lines) {
  const std::array dtypes = {lines.tensors.front().layout.dtype, lines.tensors.back().layout.dtype};
  if (!terms.empty()) recipe.program("term_of", terms, {dtypes.begin(), dtypes.begin() + terms.inputs});
  recipe.define("NUMBER", value_type(terms.empty() ? dtypes[0] : DType::f32));
  recipe.define("TERM(a, b)", terms.empty() ? "a" : terms.inputs == 1 ? "term_of(a)" : "term_of(a, b)");
}

Program terms_of(const Step& step) {
  return step.op.is<MappedReduce>() ? step.op.as<MappedReduce>()->terms : Program{};
}

Recipe recipe_of(const Step& step, const Program& terms, const Lines& lines, const Teams& teams) {
  const bool is_partial = teams.parts > 1;
  const DType dtype = lines.tensors[0].layout.dtype;
  Recipe recipe("reduce.cuh");
  pass_teams(recipe, lines, teams);
  recipe.define("METHOD", method_of(step, is_partial)).define("TOTAL", value_type(total_type(step, dtype)));
  const std::int64_t each = teams.is_general ? 4 : teams.packets_each();
  recipe.define("IS_BOOLEAN", dtype == DType::boolean ? 1 : 0)
      .define("BATCH", each > 4 && terms.inputs == 1 ? 8
                       : each > 1                    ? 4
                                                     : 1);
  recipe.pass(static_cast<std::int32_t>(step.inputs[0].shape().count() / step.outputs[0].shape().count()));
  define_term(recipe, terms, lines);
  recipe.view("INPUT", lines.tensors[0], lines.lanes)
      .view("SECOND", lines.tensors.back(), lines.lanes)
      .result(is_partial ? Program{} : step.epilogue, std::span(lines.tensors).subspan(1, lines.tensors.size() - 2),
              lines.across ? lines.lanes : Lanes{}, step.op.is<ArgReduce>() ? DType::i64 : total_type(step, dtype));
  return recipe;
}

/// The first launch leaves a result for each part in scratch memory, and the second reduces those.
Launches in_two_launches(const Step& step, const Lines& lines, const Teams& teams, const Properties& properties) {
  const int outer_rank = lines.outer_axes.rank();
  const Layout& input = lines.tensors[0].layout;
  Shape shape(std::span(input.shape.begin(), outer_rank));
  Bound partial{{Place::Kind::scratch}, dense_layout({total_type(step, input.dtype), shape})};
  const std::int64_t results = shape.count();
  for (int axis = outer_rank; axis < input.shape.rank(); ++axis) {
    shape.push_back(axis + 1 == input.shape.rank() ? teams.parts : 1);
    partial.layout.strides.push_back(results);
  }
  partial.layout.shape = shape;
  Lines first = lines;
  first.tensors = {lines.tensors[0], partial, lines.tensors.back()};

  Bounds tensors = lines.tensors;
  tensors.front() = tensors.back() = partial;
  for (Bound& tensor : tensors) tensor.layout.shape = shape;
  std::vector<bool> is_inner(shape.rank(), true);
  std::fill_n(is_inner.begin(), outer_rank, false);
  const Lines second(tensors, is_inner);
  const Teams last = reducing_teams(second, 8, properties).front();
  return {{recipe_of(step, terms_of(step), first, teams), recipe_of(step, {}, second, last)},
          shape.count() * static_cast<std::int64_t>(size_of(partial.layout.dtype))};
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  constexpr std::int64_t most_each = 64;
  const Properties& properties = toolkit.properties();
  std::vector<Candidate> all;
  for (const Teams& teams : reducing_teams(lines_of(step), most_each, properties)) {
    if (teams.parts > 1 && step.op.is<ArgReduce>()) continue;
    const auto write = [teams, &properties](const Step& own) -> std::optional<Launches> {
      const Lines lines = lines_of(own);
      const std::optional<Teams> found = namesake(teams, reducing_teams(lines, most_each, properties, Breadth::all));
      if (!found) return std::nullopt;
      return found->parts > 1 ? in_two_launches(own, lines, *found, properties)
                              : Launches(recipe_of(own, terms_of(own), lines, *found));
    };
    all.push_back(offer_resizable(teams.name(), moving_time(step, properties) + teams.delay, toolkit, step, write));
  }
  return all;
}

Candidate general(const Step& step, const Toolkit& toolkit) {
  const Lines lines = lines_of(step, 1);
  return offer("general", 0, toolkit, {recipe_of(step, terms_of(step), lines, general_teams(lines))});
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if (!step.op.is<Reduce>() && !step.op.is<MappedReduce>() && !step.op.is<ArgReduce>()) return std::nullopt;
  return step.inputs[0].shape().rank() < Shape::max_rank ? any_layouts(step) : std::nullopt;
}

void rewrite(Graph& graph, const Rewriting& /*rewriting*/) { absorb_terms(graph); }

const bool registered = register_family({.needs = needs,
                                         .candidates = candidates,
                                         .general = general,
                                         .takes_epilogue = takes_epilogue_on<Reduce>,
                                         .rewrite = rewrite,
                                         .name = "reduce"});

}  // namespace
}  // namespace ferrule::cuda
