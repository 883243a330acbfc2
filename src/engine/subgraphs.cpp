// The Runner's way with loops and branches: their bodies are planned once, and run as often as they are needed.
#include <algorithm>

#include "base/fail.hpp"
#include "engine/runner.hpp"
#include "ops/control.hpp"

// NOLINTBEGIN(misc-no-recursion): subgraphs nest to a bounded depth.

namespace ferrule {

std::vector<Tensor> Runner::run_body(const OpenStage& body, std::span<const Tensor> inputs, const RunOptions& options) {
  inputs_.assign(inputs.begin(), inputs.end());
  Level& level = reach_last_stage(&body, options);
  std::vector<Tensor> results;
  for (const TensorType& type : level.stage->plan->outputs) results.push_back(uninitialised_tensor(type));
  execute(level, {inputs_, results}, options);
  synchronise();
  return results;
}

std::vector<Tensor> Runner::run_host_node(const Graph& graph, const Node& node, std::span<const Body> bodies,
                                          const std::map<ValueId, Tensor>& values, const RunOptions& options) {
  // Counters and the like cost less by their references than a launch does.
  constexpr std::int64_t least_elements = 1024;
  const auto is_large = [&](ValueId input) {
    return input != ValueId::none && !graph.constant(input) && values.at(input).count() > least_elements;
  };
  const bool is_planned = !bodies.empty() && (std::ranges::any_of(bodies, &Body::has_weights) ||
                                              std::ranges::any_of(node.inputs, is_large));
  std::vector<Tensor> arguments(node.inputs.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (node.inputs[i] == ValueId::none) continue;
    const Constant& constant = graph.constant(node.inputs[i]);
    const bool is_captured = is_planned && i >= first_capture(node.op);
    if (constant) {
      arguments[i] = is_captured ? Tensor::wrap(&arguments, constant.type()) : constant.tensor();
    } else {
      const Tensor& value = values.at(node.inputs[i]);
      arguments[i] = is_captured ? value : on_host(value, options.stream);
    }
  }
  if (!is_planned) return node.op.evaluate(arguments);

  if (!inner_) inner_ = std::make_unique<Runner>(runtime_);
  std::vector<Tensor> needed;
  const auto run_subgraph = [&](const Graph& subgraph, std::span<const Tensor> inputs) {
    const Body& body = *std::ranges::find(bodies, &subgraph, &Body::subgraph);
    needed.clear();
    for (const std::size_t index : body.inputs) needed.push_back(inputs[index]);
    return inner_->run_body(*body.start, needed, {.stream = options.stream});
  };
  std::vector<Tensor> results(node.outputs.size());
  if (const auto* loop = node.op.as<Loop>()) loop->run(Arguments(arguments), results, run_subgraph);
  if (const auto* choice = node.op.as<If>()) choice->run(Arguments(arguments), results, run_subgraph);
  return results;
}

}  // namespace ferrule

// NOLINTEND(misc-no-recursion)
