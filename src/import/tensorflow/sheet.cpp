#include <algorithm>

#include "base/text.hpp"
#include "import/tensorflow/scope.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/placeholder.hpp"
#include "ops/reshape.hpp"

namespace ferrule::tensorflow {
namespace {

/// Dropout takes floor(keep + random), and in 16 bits that sum could round up to 2.
void keep_thresholds_exact(Graph& graph, ValueIds pending) {
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    for (const NodeId reader : graph[value].readers) {
      const auto* op = graph[reader].op.as<Elementwise>();
      if (op == nullptr || graph[reader].keep_fp32) continue;
      graph.set_keep_fp32(reader, true);
      const ValueId result = graph[reader].output();
      if (op->function != Function::floor && is_float(graph.dtype(result))) pending.push_back(result);
    }
  }
}

/// Box decoding starts where the last convolutions' results are reshaped. In 16 bits it would lose whole pixels.
void keep_decoding_exact(Graph& graph, ValueIds pending) {
  std::vector<bool> is_head(graph.node_capacity());
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    const Node* node = graph.producer(value);
    if (node == nullptr || is_head[index_of(graph[value].producer)]) continue;
    if (node->op.is<Conv>() || node->op.is<MatMul>() || node->op.is<ShapeOf>()) continue;
    is_head[index_of(graph[value].producer)] = true;
    pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
  }
  std::vector<bool> is_reshaped(graph.value_capacity());
  for (std::size_t index = 0; index < is_head.size(); ++index) {
    if (!is_head[index]) continue;
    const Node& node = graph[static_cast<NodeId>(index)];
    const auto any_input = [&](const auto& holds) {
      return std::ranges::any_of(node.inputs, [&](ValueId input) { return input != ValueId::none && holds(input); });
    };
    const bool follows = any_input([&](ValueId input) { return is_reshaped[index_of(input)]; });
    // A reshaped bias or scale is no sign of the head.
    const bool starts = node.op.is<Reshape>() && graph.shape(node.input(0)).rank() > 1;
    for (const ValueId output : node.outputs) is_reshaped[index_of(output)] = follows || starts;
    const bool reads_exact =
        any_input([&](ValueId input) { return graph.producer(input) && graph.producer(input)->keep_fp32; });
    if ((follows && node.op.is<Elementwise>()) || reads_exact) graph.set_keep_fp32(static_cast<NodeId>(index), true);
  }
}

}  // namespace

Sheet::Sheet(Sheet* outer) : own_(std::make_unique<Model>()), builder_(*own_), outer_(outer) {
  builder_.set_origin(outer->builder().origin());
}

ValueId Sheet::capture(ValueId value) {
  if (value == ValueId::none) return value;
  if (const auto found = captures_.find(value); found != captures_.end()) return found->second;
  const Graph& outside = outer_->builder().graph();
  if (const List* outer_list = outer_->list(value)) {
    List list = *outer_list;
    for (ValueId* part : {&list.elements, &list.joined, &list.size, &list.element_shape}) *part = capture(*part);
    return captures_[value] = add_list(list);
  }
  if (outside.constant(value)) return captures_[value] = builder_.graph().add_constant(outside.constant(value));
  // Axes and the like must stay constant.
  const std::int64_t count = outside.shape(value).count();
  if (const Tensor known = count >= 0 && count <= longest_partial ? outer_->builder().known(value) : Tensor()) {
    return captures_[value] = builder_.constant(known);
  }
  captured_.push_back(value);
  const ValueId input = builder_.graph().add_input(join("capture ", captured_.size()), outside.type(value));
  if (!outer_->builder().is_placeholder(value)) return captures_[value] = input;
  return captures_[value] = builder_.add(Placeholder{.reason = Placeholder::Reason::blocked}, {input});
}

ValueId Sheet::add_list(const List& list) {
  const ValueId value = builder_.integer(0);
  lists_[value] = list;
  return value;
}

const List* Sheet::list(ValueId value) const {
  const auto found = lists_.find(value);
  return found != lists_.end() ? &found->second : nullptr;
}

void Sheet::finish() {
  keep_thresholds_exact(builder_.graph(), random_);
  if (!boxes_.empty()) keep_decoding_exact(builder_.graph(), boxes_);
}

Subgraph Sheet::close(const ValueIds& outputs, ValueIds& faults) {
  finish();
  Graph& graph = builder_.graph();
  for (const ValueId output : outputs) graph.add_output(join("result ", graph.outputs().size()), output);
  graph.remove_dead_code();
  Graph& outside = outer_->builder().graph();
  for (const NodeId id : graph.order()) {
    if (graph[id].op.is<Placeholder>()) faults.push_back(outside.add(graph[id].op, {}, graph[id].origin));
  }
  return std::make_shared<Graph>(std::move(graph));
}

}  // namespace ferrule::tensorflow
