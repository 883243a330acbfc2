// Dequantize sinks and Quantize rises, so that tensors stay narrow through pools, concatenations and views.
#include <algorithm>
#include <cmath>

#include "ops/movement.hpp"
#include "ops/pool.hpp"
#include "ops/resize.hpp"
#include "passes/codes.hpp"
#include "passes/rules.hpp"
#include "plan/quantised_steps.hpp"

namespace ferrule {
namespace {

/// uint8 and int8 codes differ by 128. A zero point of 0 lets kernels pad with zeros.
void choose_signedness(Graph& graph, NodeId id, bool prefers_unsigned) {
  const Node& node = graph[id];
  const std::optional<Encoding> own = quantises_to(graph, node);
  if (!own || is_float(own->dtype) || graph.is_output(node.output())) return;
  const bool is_signed = own->dtype == DType::i8;
  if (is_signed ? own->zero == 0 && !prefers_unsigned : own->zero != 128 || prefers_unsigned) return;
  const std::vector<NodeId> readers = graph[node.output()].readers;
  if (!std::ranges::all_of(readers, [&](NodeId reader) { return encoding_of(graph, &graph[reader]) == own; })) return;
  const Encoding other{is_signed ? DType::u8 : DType::i8, own->scale, own->zero + (is_signed ? 128 : -128)};
  const NodeId shifted = graph.add_node(Quantize{other.dtype}, with_encoding(graph, node.input(0), other), node.origin);
  graph.set_position(shifted, node.position);
  graph.set_keep_fp32(shifted, node.keep_fp32);
  for (const NodeId reader : readers) {
    Patch patch(graph, reader);
    patch.commit({patch.add(graph[reader].op, with_encoding(graph, graph[shifted].output(), other))});
  }
}

/// Adds `move` on `inputs`, whose moved ones are codes. None if the back end has no kernel for that.
NodeId add_move(Patch& patch, const Node& move, ValueIds inputs, const Encoding& encoding, const Backend& backend) {
  const Op& op = move.op;
  if (op.is<Pad>()) inputs = {inputs[0], inputs[1], patch.constant(scalar_tensor(encoding.dtype, encoding.zero))};
  const bool is_kernel = op.is<Pool>() || op.is<Resize>() || op.is<Pad>();
  if (is_float8(encoding.dtype) && op.is<Gather>()) return NodeId::none;
  const NodeId id = patch.add_node(op, std::move(inputs));
  return !is_kernel || backend.takes_quantised(patch.graph(), patch.graph()[id]) ? id : NodeId::none;
}

bool sink_dequantize(const Site& site, const Backend& backend) {
  Graph& graph = site.graph;
  const Node* first = dequantiser_of(graph, site.node.input(0));
  const std::optional<Encoding> encoding = encoding_of(graph, first);
  const std::size_t count = encoding ? moved_inputs(graph, site.node) : 0;
  if (count == 0) return false;
  ValueIds inputs = site.node.inputs;
  for (ValueId& input : std::span(inputs).first(count)) {
    const Node* source = dequantiser_of(graph, input);
    if (encoding_of(graph, source) != encoding) return false;
    input = source->input(0);
  }
  Patch patch(graph, site.id);
  const NodeId move = add_move(patch, site.node, inputs, *encoding, backend);
  if (move == NodeId::none) return false;
  ValueIds results = graph[move].outputs;
  for (ValueId& result : results) result = patch.add(first->op, {result, first->input(1), first->input(2)});
  return patch.commit(results);
}

/// It rises only where that leaves no more to quantise, or lets it join the kernel that makes the floats.
bool raise_quantize(const Site& site, const Backend& backend) {
  Graph& graph = site.graph;
  const std::optional<Encoding> encoding = quantises_to(graph, site.node);
  const Node* move = encoding ? private_producer(graph, site.node.input(0)) : nullptr;
  const std::size_t count = move != nullptr ? moved_inputs(graph, *move) : 0;
  if (count == 0 || move->op.is<Slice>() || move->op.is<Split>() || move->op.is<Gather>()) return false;
  if (move->op.is<Pool>() && private_producer(graph, move->input(0)) == nullptr) return false;
  Patch patch(graph, site.id);
  ValueIds inputs = move->inputs;
  for (ValueId& input : std::span(inputs).first(count))
    input = patch.add(site.node.op, {input, site.node.input(1), site.node.input(2)});
  patch.absorb(*move);
  const NodeId moved = add_move(patch, *move, inputs, *encoding, backend);
  return moved != NodeId::none && patch.commit({graph[moved].output()});
}

/// A bound beyond the codes' range changes none of them: a ReLU before codes that begin at 0, or the 6 of a ReLU6.
bool drop_implied_clamp(const Site& site) {
  const Graph& graph = site.graph;
  const std::optional<Encoding> encoding = quantises_to(graph, site.node);
  const Node* clamp = encoding ? private_producer(graph, site.node.input(0)) : nullptr;
  if (!applies(clamp, Function::clamp)) return false;
  const Elementwise& bounds = *clamp->op.as<Elementwise>();
  const Tensor ends =
      quantised(real_tensor({DType::f32, {2}}, Reals{bounds.alpha, bounds.beta}),
                scalar_tensor(DType::f32, encoding->scale), scalar_tensor(DType::f32, encoding->zero), encoding->dtype);
  const ElementTraits& codes = traits_of(encoding->dtype);
  const Reals reached = read_reals(ends);
  const Elementwise needed{Function::clamp, reached[0] == codes.lowest ? -HUGE_VAL : bounds.alpha,
                           reached[1] == codes.highest ? HUGE_VAL : bounds.beta};
  if (needed.alpha == bounds.alpha && needed.beta == bounds.beta) return false;
  Patch patch(site.graph, site.id);
  patch.absorb(*clamp);
  ValueIds inputs = site.node.inputs;
  inputs[0] = reached == Reals{codes.lowest, codes.highest} ? clamp->input(0) : patch.add(needed, clamp->inputs);
  return patch.commit({patch.add(site.node.op, inputs)});
}

}  // namespace

void spread_codes(Graph& graph, const Backend& backend) {
  for (const NodeId id : graph.order()) {
    if (graph.is_alive(id)) choose_signedness(graph, id, backend.traits().prefers_unsigned_codes);
  }
  Folder folder(Folder::Purpose::plan);
  const Rule rule = [&](Graph& current, NodeId id) {
    const Site site{current, folder, id, current[id]};
    return simplify_codes(site) || sink_dequantize(site, backend) || drop_implied_clamp(site) ||
           raise_quantize(site, backend);
  };
  if (apply_rules(graph, {&rule, 1})) merge_repeated_nodes(graph);
}

}  // namespace ferrule
