// Random.
#include "ops/random.hpp"

#include "backends/cuda/families/operands.hpp"

namespace ferrule::cuda {
namespace {

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const Random& op = *step.op.as<Random>();
  const std::int64_t count = step.outputs[0].shape().count();
  const std::int64_t loops = step.has_input(2) ? step.inputs[2].shape().count() : 0;
  Recipe recipe("random.cuh");
  recipe.define("IS_NORMAL", op.distribution == Random::Distribution::normal ? 1 : 0);
  recipe.pass(op.stream).pass(static_cast<std::uint32_t>(count));
  recipe.pass(std::uint32_t{op.has_own_seed ? 1U : 0U}).pass(static_cast<std::uint32_t>(loops));
  recipe.pointer(input_of(step, 1).place).pointer(loops > 0 ? input_of(step, 2).place : Place{});
  recipe.pointer(output_of(step, 0).place).spread(divide_up(count, Random::block_size), toolkit.properties());
  return {offer("philox", moving_time(step, toolkit.properties()), toolkit, {recipe})};
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if (!step.op.is<Random>() || !step.has_input(1) || !is_countable(step)) return std::nullopt;
  Needs stated{.inputs = {{.form = Form::packed}, {.form = Form::dense}},
               .outputs = {{.form = Form::dense, .dtype = DType::f32}}};
  if (step.has_input(2)) stated.inputs.push_back({.form = Form::dense});
  return stated;
}

const bool registered = register_family({.needs = needs, .candidates = candidates, .name = "random"});

}  // namespace
}  // namespace ferrule::cuda
