// Tells attention where the keys end that a causal mask or a length leaves it. One step serves all of a mask's layers.
#include <algorithm>

#include "backends/cuda/families/attention.hpp"
#include "base/elements.hpp"
#include "graph/define_op.hpp"
#include "graph/patch.hpp"
#include "ops/attention.hpp"
#include "passes/match.hpp"

namespace ferrule {

/// Attention's sixth input, from its mask.
struct KeysInReach {
  static constexpr std::string_view name = "KeysInReach";

  Types infer(const Facts& in) const {
    Shape shape = in.shape(0);
    shape[-1] = 1;
    return {{DType::i32, shape}};
  }

  void evaluate(const Arguments& in, Results out) const {
    const Reals mask = read_reals(in[0]);
    const std::int64_t keys = in[0].shape()[-1];
    const double level = Attention::hiding_level(in[0].dtype());
    Integers reach(out[0].count(), keys);
    for (std::int64_t i = 0; i < std::ssize(mask); ++i) {
      if (!(mask[i] <= level)) reach[i / keys] = i % keys + 1;
    }
    write_integers(reach, out[0]);
  }
};

FERRULE_DEFINE_PLAN_OP(KeysInReach)

namespace cuda {
namespace {

Recipe recipe_of(const Step& step) {
  Bound mask = input_of(step, 0);
  mask.layout = broadcast(mask.layout, with_rank(mask.layout.shape, 4));
  const Shape& shape = mask.layout.shape;
  Recipe recipe("keys_in_reach.cuh");
  recipe.space("SPACE", shape, axis_range(0, 3)).pass(static_cast<std::int32_t>(shape[3]));
  recipe.pass(static_cast<float>(Attention::hiding_level(step.inputs[0].model_dtype)));
  recipe.view("MASK", mask, {3, 1}).pointer(output_of(step, 0).place);
  recipe.grid(extent_product(shape, 0, 3), std::clamp<std::int64_t>(round_up(shape[3] / 8, 32), 32, 1024));
  return recipe;
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  return {offer_resizable("lines", moving_time(step, toolkit.properties()), toolkit, step, recipe_of)};
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if (!step.op.is<KeysInReach>() || !is_countable(step)) return std::nullopt;
  return Needs{.outputs = {{Form::dense}}};
}

const bool registered = register_family({.needs = needs, .candidates = candidates, .name = "keys in reach"});

/// Whether what the kernels may skip is likely to repay one more step.
bool is_worth_finding(const Graph& graph, const Node& attention) {
  constexpr std::int64_t fewest_keys = 256;
  constexpr std::int64_t many_scores = 1 << 22;
  const ValueId mask = attention.input(3);
  const Shape& keys = graph.shape(attention.input(1));
  if (graph.shape(mask).rank() == 0 || graph.shape(mask)[-1] != keys[2] || keys[2] < 2) return false;
  if (is_known(graph.extents(mask)[-1]) && keys[2] < fewest_keys) return false;
  const std::int64_t scores = extent_product(graph.shape(attention.output()), 0, 3) * keys[2];
  // A mask that differs from head to head is most often a bias, which hides nothing.
  const bool has_heads = with_rank(graph.shape(mask), 4)[1] > 1;
  return scores > 0 && !has_heads && (graph.use_count(mask) > 1 || scores >= many_scores);
}

}  // namespace

bool find_keys_in_reach(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const ValueId mask = node.input(3);
  if (!node.op.is<Attention>() || mask == ValueId::none || node.input(5) != ValueId::none) return false;
  if (!is_single(graph.dtype(mask)) || !is_worth_finding(graph, node)) return false;
  Patch patch(graph, id);
  ValueIds inputs = node.inputs;
  inputs.resize(6, ValueId::none);
  for (const NodeId reader : graph[mask].readers) {
    if (graph[reader].op.is<KeysInReach>()) inputs[5] = graph[reader].output();
  }
  if (inputs[5] == ValueId::none) inputs[5] = patch.add(KeysInReach{}, {mask});
  return patch.commit({patch.add(node.op, inputs)});
}

}  // namespace cuda
}  // namespace ferrule
