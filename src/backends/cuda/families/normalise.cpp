// Softmax and layer normalisation.
#include "ops/normalise.hpp"

#include <algorithm>
#include <utility>

#include "backends/cuda/families/quantising_norm.hpp"
#include "backends/cuda/families/teams.hpp"

namespace ferrule::cuda {
namespace {

const LayerNorm* norm_of(const Step& step) {
  const auto* quantising = step.op.as<QuantisingNorm>();
  return quantising != nullptr ? &quantising->norm : step.op.as<LayerNorm>();
}

/// The epilogue with the scale and the bias ahead of it. Its last inputs are the bias and then the scale. For a
/// QuantisingNorm it also takes the inputs of `quantise`, which the kernel so fetches with its own.
Program affine_epilogue(const Step& step) {
  const auto* quantising = step.op.as<QuantisingNorm>();
  const Program ending = quantising == nullptr
                             ? step.epilogue
                             : Program{quantising->quantise.inputs, {{.operation = {Function::identity}}}};
  const Program biased = step.has_input(2) ? preceded_by(Function::add, ending) : ending;
  return step.has_input(1) ? preceded_by(Function::mul, biased) : biased;
}

/// Lines over the axes from `first` on, where that axis is a group of channels too small to fill a memory sector.
/// A packet then holds whole groups.
std::optional<Lines> lines_across_groups(Bounds tensors, int first) {
  const Layout input = tensors[0].layout;
  const std::int64_t group = input.shape[first];
  if (first == 0 || group == 1 || input.strides[first] != 1 || 16 % (group * size_of(input.dtype)) != 0)
    return std::nullopt;
  if (extent_product(input.shape, first, input.shape.rank()) == group) return std::nullopt;
  Shape channels = input.shape;
  channels[first - 1] *= std::exchange(channels[first], 1);
  for (Bound& tensor : tensors) {
    const std::optional<Layout> layout = reshaped(tensor.layout, channels);
    if (!layout) return std::nullopt;
    tensor.layout = *layout;
  }
  std::vector<bool> is_inner(channels.rank(), true);
  std::fill_n(is_inner.begin(), first, false);
  Lines lines(tensors, is_inner);
  lines.abreast = group;
  return lines.across ? std::optional(lines) : std::nullopt;
}

/// The input, the output, the other inputs of `affine_epilogue`, and any codes.
Lines lines_of(const Step& step, bool is_general = false) {
  const Shape& shape = step.inputs[0].shape();
  Bounds tensors = results_of(step);
  tensors.insert(tensors.begin(), input_of(step, 0));
  const auto add = [&](std::size_t input) {
    if (!step.has_input(input)) return;
    tensors.push_back(input_of(step, input));
    tensors.back().layout = broadcast(tensors.back().layout, shape);
  };
  for (std::size_t input = QuantisingNorm::first_constant; input < step.inputs.size(); ++input) add(input);
  add(2);
  add(1);
  if (step.outputs.size() > 1) tensors.push_back(output_of(step, 1));
  const auto* softmax = step.op.as<Softmax>();
  const int first = normalise_axis(softmax != nullptr ? softmax->axis : norm_of(step)->axis, shape.rank());
  const bool may_have_groups = softmax == nullptr && !is_general;
  if (const std::optional<Lines> lines = may_have_groups ? lines_across_groups(tensors, first) : std::nullopt)
    return *lines;
  std::vector<bool> is_inner(shape.rank());
  std::fill_n(is_inner.begin() + first, softmax != nullptr ? 1 : shape.rank() - first, true);
  return {tensors, is_inner, is_general ? 1 : 8};
}

/// The packets that a thread keeps in registers.
std::int64_t most_held(const Lines& lines) { return lines.lanes.count >= 4 ? 8 : 16; }

/// Whether all of a member's packets meet the same elements of `tensor`, as with a scale for each channel of an image.
bool is_fixed_for_member(const Bound& tensor, const Lines& lines, const Teams& teams) {
  const Layout& layout = tensor.layout;
  const Shape packets = in_packets(layout.shape, lines.lanes);
  return std::ranges::all_of(lines.inner_axes, [&](std::int64_t number) {
    const auto axis = static_cast<int>(number);
    return layout.strides[axis] == 0 ||
           (!teams.is_general && number == lines.inner_axes[-1] && teams.size % packets[axis] == 0);
  });
}

void pass_codes(Recipe& recipe, const Program& quantise, const Lines& lines) {
  std::vector types = {DType::f32};
  std::string call = "quantise(real";
  for (int input = 1; input < quantise.inputs; ++input) {
    types.push_back(lines.tensors[input + 1].layout.dtype);
    call += join(", extras.extra", input, "[lane]");
  }
  recipe.view("CODES", lines.tensors.back(), lines.lanes).define("QUANTISE", call + ")");
  recipe.program("quantise", quantise, std::move(types));
}

enum class Stage : std::uint8_t { whole, measures, merges };

Recipe recipe_of(const Step& step, const Lines& lines, const Teams& teams, Stage stage) {
  const LayerNorm* norm = norm_of(step);
  const bool holds = !teams.is_general && teams.packets_each() <= most_held(lines);
  const std::span results = std::span(lines.tensors).subspan(1, lines.tensors.size() - step.outputs.size());
  Recipe recipe("normalise.cuh");
  pass_teams(recipe, lines, teams);
  recipe.define("METHOD", norm != nullptr ? join("Standardise<", norm->centre ? 1 : 0, ">")
                                          : join("Softmax<", step.op.as<Softmax>()->logarithm ? 1 : 0, ">"));
  recipe.define("ABREAST", lines.abreast)
      .define("HOLDS", holds ? 1 : 0)
      .define("BATCH", holds             ? teams.packets_each()
                       : teams.parts > 1 ? 8
                                         : 4);
  recipe.define("ONE_PASS", norm != nullptr && !holds && stage == Stage::measures ? 1 : 0);
  recipe.define("MEASURES", stage == Stage::measures ? 1 : 0).define("MERGES", stage == Stage::merges ? 1 : 0);
  recipe.define("CONSTANT", std::ranges::all_of(results.subspan(1), &Bound::is_constant) ? 1 : 0);
  const auto is_fixed = [&](const Bound& tensor) { return is_fixed_for_member(tensor, lines, teams); };
  recipe.define("FIXED", std::ranges::all_of(results.subspan(1), is_fixed) ? 1 : 0);
  recipe.pass(static_cast<float>(norm != nullptr ? norm->epsilon : 0)).pointer({Place::Kind::scratch});
  recipe.view("INPUT", lines.tensors[0], lines.lanes).result(affine_epilogue(step), results, lines.lanes);
  if (const auto* quantising = step.op.as<QuantisingNorm>()) pass_codes(recipe, quantising->quantise, lines);
  return recipe;
}

Launches launches_of(const Step& step, const Lines& lines, const Teams& teams) {
  if (teams.parts == 1) return recipe_of(step, lines, teams, Stage::whole);
  const std::int64_t moments = lines.outer * teams.parts * lines.lanes.count / lines.abreast;
  return {{recipe_of(step, lines, teams, Stage::measures), recipe_of(step, lines, teams, Stage::merges)},
          moments * 2 * std::int64_t{sizeof(float)}};
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const Properties& properties = toolkit.properties();
  const Lines lines = lines_of(step);
  std::vector<Candidate> all;
  for (const Teams& teams : normalising_teams(lines, most_held(lines), properties)) {
    const auto write = [teams, &properties](const Step& own) {
      const Lines resized = lines_of(own);
      const std::optional<Teams> found =
          namesake(teams, normalising_teams(resized, most_held(resized), properties, Breadth::all));
      return found ? std::optional(launches_of(own, resized, *found)) : std::nullopt;
    };
    all.push_back(offer_resizable(teams.name(), moving_time(step, properties) + teams.delay, toolkit, step, write));
  }
  return all;
}

Candidate general(const Step& step, const Toolkit& toolkit) {
  const Lines lines = lines_of(step, true);
  return offer("general", 0, toolkit, {recipe_of(step, lines, general_teams(lines), Stage::whole)});
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if (!step.op.is<Softmax>() && norm_of(step) == nullptr) return std::nullopt;
  const Operand& input = step.inputs[0];
  return is_single(input.model_dtype) && input.shape().rank() < Shape::max_rank ? any_layouts(step) : std::nullopt;
}

void rewrite(Graph& graph, const Rewriting& /*rewriting*/) {
  apply_rules(graph, std::array{Rule(quantise_beside_norm)});
}

const bool registered = register_family({.needs = needs,
                                         .candidates = candidates,
                                         .general = general,
                                         .takes_epilogue = takes_epilogue_on<Softmax, LayerNorm>,
                                         .rewrite = rewrite,
                                         .name = "normalise"});

}  // namespace
}  // namespace ferrule::cuda
