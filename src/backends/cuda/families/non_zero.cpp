// CountNonZero, and NonZero with a stated count.
#include "backends/cuda/families/operands.hpp"
#include "ops/select.hpp"

namespace ferrule::cuda {
namespace {

Launches launches_of(const Step& step) {
  constexpr std::int64_t threads = 512;
  constexpr std::int64_t least_span = 8 * threads;
  constexpr std::int64_t most_blocks = 1024;
  const bool lists = step.op.is<NonZero>();
  const Shape shape = lists ? step.inputs[0].shape() : Shape{step.inputs[0].shape().count()};
  const std::int64_t span = std::max(least_span, round_up(divide_up(shape.count(), most_blocks), threads));
  const std::int64_t blocks = divide_up(shape.count(), span);
  const auto stage = [&](int number, std::int64_t grid) {
    Recipe recipe("non_zero.cuh");
    recipe.define("STAGE", number).space("SPACE", shape, axis_range(0, shape.rank()));
    for (const std::int64_t value : {span, blocks == 1 ? 0 : blocks, step.outputs[0].shape()[-1]})
      recipe.pass(static_cast<std::uint32_t>(value));
    recipe.pointer(input_of(step, 0).place).pointer({Place::Kind::scratch}).pointer(output_of(step, 0).place);
    recipe.grid(grid, threads);
    return recipe;
  };
  std::vector<Recipe> launches;
  if (blocks > 1) launches.push_back(stage(1, blocks));
  launches.push_back(lists ? stage(3, blocks) : stage(2, 1));
  return {std::move(launches), 4 * blocks};
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  return {offer_resizable("blocks", moving_time(step, toolkit.properties()), toolkit, step, launches_of)};
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if (!step.op.is<NonZero>() && !step.op.is<CountNonZero>()) return std::nullopt;
  if (step.inputs[0].layout.dtype != DType::boolean || !is_countable(step)) return std::nullopt;
  Needs stated{.inputs = {{.form = Form::dense}}, .outputs = {{.form = Form::dense}}};
  if (step.op.is<NonZero>()) stated.inputs.push_back({.form = Form::packed});
  return stated;
}

const bool registered = register_family({.needs = needs, .candidates = candidates, .name = "non-zero"});

}  // namespace
}  // namespace ferrule::cuda
