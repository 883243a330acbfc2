// Pooling and local response normalisation.
#include <algorithm>

#include "backends/cuda/families/operands.hpp"
#include "ops/normalise.hpp"
#include "ops/pool.hpp"

namespace ferrule::cuda {
namespace {

/// Passes a Space over the output's packets, in which neighbouring threads read neighbouring memory.
Lanes pass_space(Recipe& recipe, const Step& step, const Properties& properties) {
  const Layout& input = step.inputs[0].layout;
  const bool is_image = memory_order(input)[-1] == 1;
  const Lanes lanes = lanes_along(input, 1, is_image ? 8 : 1);
  const Shape packets = in_packets(step.outputs[0].shape(), lanes);
  recipe.space("SPACE", packets, is_image ? pixel_order(packets.rank()) : axis_range(0, packets.rank()));
  recipe.spread(packets.count(), properties);
  return lanes;
}

Recipe pool_recipe(const Step& step, const Pool& pool, const Properties& properties) {
  Recipe recipe("pool.cuh");
  const Lanes lanes = pass_space(recipe, step, properties);
  pass_window(recipe, pool.axes(step.inputs[0].shape()));
  const std::int64_t taps = Shape(pool.kernel).count();
  recipe.define("BATCH", divide_up(taps, divide_up(taps, 13))).define("MAXIMUM", pool.mode == Pool::Mode::max ? 1 : 0);
  recipe.define("COUNTS_PADDING", pool.mode == Pool::Mode::average_padded ? 1 : 0);
  const Bound input = input_of(step, 0);
  return recipe.view("INPUT", input, lanes).result(step.epilogue, results_of(step), lanes, input.layout.dtype);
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

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const Properties& properties = toolkit.properties();
  const auto* pool = step.op.as<Pool>();
  return {offer("direct", moving_time(step, properties), toolkit,
                {pool != nullptr ? pool_recipe(step, *pool, properties)
                                 : response_recipe(step, *step.op.as<LocalResponseNorm>(), properties)})};
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  const auto* pool = step.op.as<Pool>();
  if (pool == nullptr && !step.op.is<LocalResponseNorm>()) return std::nullopt;
  if (!is_single(step.inputs[0].model_dtype) && (pool == nullptr || pool->mode != Pool::Mode::max)) return std::nullopt;
  if (pool != nullptr && !is_countable(pool->axes(step.inputs[0].shape()))) return std::nullopt;
  return any_layouts(step);
}

const bool registered = register_family({.needs = needs,
                                         .candidates = candidates,
                                         .takes_epilogue = takes_epilogue_on<Pool, LocalResponseNorm>,
                                         .name = "neighbourhood"});

}  // namespace
}  // namespace ferrule::cuda
