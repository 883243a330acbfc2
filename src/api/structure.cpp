// A network's layers as a model has them, and the nodes that own subgraphs.
#include <algorithm>
#include <set>

#include "api/access.hpp"
#include "import/onnx/subgraph.hpp"
#include "ops/control.hpp"

namespace ferrule {
namespace {

using Values = std::vector<Value>;

bool is_one_layer(const Origin& a, const Origin& b) { return a.names == b.names && a.kind == b.kind; }

std::vector<std::vector<NodeId>> nodes_by_layer(const Graph& graph) {
  std::vector<std::vector<NodeId>> layers;
  for (const NodeId id : graph.order()) {
    if (layers.empty() || !is_one_layer(graph[layers.back()[0]].origin, graph[id].origin)) layers.emplace_back();
    layers.back().push_back(id);
  }
  return layers;
}

/// The nodes that give `outputs` from `inputs`. A network only grows, so the order of their ids is one to run them in.
std::set<NodeId> nodes_between(const Graph& graph, const ValueIds& inputs, ValueIds outputs) {
  std::set<NodeId> nodes;
  while (!outputs.empty()) {
    const ValueId value = outputs.back();
    outputs.pop_back();
    const Node* node = graph.producer(value);
    if (node == nullptr || std::ranges::count(inputs, value) > 0 || !nodes.insert(graph[value].producer).second)
      continue;
    outputs.insert(outputs.end(), node->inputs.begin(), node->inputs.end());
  }
  return nodes;
}

/// Lends the builder's model to a network, for the caller's function to fill.
Subgraph fill(onnx::SubgraphBuilder& builder, const ValueIds& inputs, const Network::Body& body) {
  Network network;
  std::swap(Access::model(network), builder.builder().model());
  const ValueIds results = Access::ids_of(network, body(network, Access::values_of(network, inputs)));
  std::swap(Access::model(network), builder.builder().model());
  return builder.finish(results);
}

Builder builder_for(Model& model, const std::string& type) {
  Builder builder(model);
  builder.set_origin({{join(type, "_", model.layer_count++)}, type});
  return builder;
}

void extend(ValueIds& values, const ValueIds& more) { values.insert(values.end(), more.begin(), more.end()); }

}  // namespace

ValueIds Access::ids_of(const Network& network, const Values& values) {
  ValueIds ids;
  for (const Value& value : values) ids.push_back(value ? static_cast<ValueId>(network.id_of(value)) : ValueId::none);
  return ids;
}

Values Access::values_of(const Network& network, const ValueIds& ids) {
  Values values;
  for (const ValueId id : ids)
    values.push_back(id == ValueId::none ? Value() : network.value_of(static_cast<std::int32_t>(id)));
  return values;
}

Values Network::add_if(const Value& condition, const Values& captures, const Body& then_branch,
                       const Body& else_branch) {
  return guarded([&] {
    Builder outer = builder_for(Access::model(*this), "If");
    ValueIds inputs;
    const auto branch = [&](const Body& body) {
      onnx::SubgraphBuilder inner(outer);
      const ValueIds seen = inner.capture(Access::ids_of(*this, captures));
      inputs = {static_cast<ValueId>(id_of(condition))};
      extend(inputs, inner.passed());
      return fill(inner, seen, body);
    };
    const If op{branch(then_branch), branch(else_branch)};
    return Access::values_of(*this, outer.add_all(op, inputs));
  });
}

Values Network::add_loop(const Value& trips, const Value& condition, const Values& carried, const Values& captures,
                         const Body& body) {
  return guarded([&] {
    Builder outer = builder_for(Access::model(*this), "Loop");
    onnx::SubgraphBuilder inner(outer);
    ValueIds inputs = Access::ids_of(*this, {trips, condition});
    if (trips) inputs[0] = outer.cast(inputs[0], DType::i64);
    ValueIds seen{inner.add_input({DType::i64, {}}), inner.add_input({DType::boolean, {}})};
    for (const Value& value : carried) {
      inputs.push_back(static_cast<ValueId>(id_of(value)));
      seen.push_back(inner.add_input_like(inputs.back()));
    }
    extend(seen, inner.capture(Access::ids_of(*this, captures)));
    extend(inputs, inner.passed());
    return Access::values_of(*this, outer.add_all(Loop{fill(inner, seen, body), std::ssize(carried)}, inputs));
  });
}

Values Network::add_copy(const LayerInfo& layer, const Values& inputs) {
  return guarded([&] {
    if (inputs.size() != layer.inputs.size()) {
      fail(ErrorCode::invalid_argument,
           join("the copy of layer ", quote(layer.name), " has ", inputs.size(), " inputs"),
           join("give it ", layer.inputs.size()));
    }
    Graph& graph = Access::model(*this).graph;
    const ValueIds originals = Access::ids_of(*this, layer.inputs);
    std::map<ValueId, ValueId> copies;
    for (std::size_t i = 0; i < inputs.size(); ++i) copies[originals[i]] = static_cast<ValueId>(id_of(inputs[i]));
    const auto copies_of = [&](ValueIds values) {
      for (ValueId& value : values) value = copies.contains(value) ? copies[value] : value;
      return values;
    };
    const ValueIds outputs = Access::ids_of(*this, layer.outputs);
    for (const NodeId id : nodes_between(graph, originals, outputs)) {
      const Node& node = graph[id];
      const NodeId copy = graph.add_node(node.op, copies_of(node.inputs), node.origin);
      graph.set_keep_fp32(copy, node.keep_fp32);
      for (std::size_t i = 0; i < node.outputs.size(); ++i) {
        copies[node.outputs[i]] = graph[copy].outputs[i];
        graph.set_name(graph[copy].outputs[i], graph[node.outputs[i]].name);
      }
    }
    return Access::values_of(*this, copies_of(outputs));
  });
}

void Network::keep_fp32(const LayerInfo& layer) {
  guarded([&] {
    Graph& graph = Access::model(*this).graph;
    const ValueIds inputs = Access::ids_of(*this, layer.inputs);
    for (const NodeId id : nodes_between(graph, inputs, Access::ids_of(*this, layer.outputs)))
      graph.set_keep_fp32(id, true);
  });
}

std::vector<LayerInfo> Network::layers() const {
  return guarded([&] {
    const Graph& graph = Access::model(*this).graph;
    std::vector<LayerInfo> layers;
    for (const std::vector<NodeId>& nodes : nodes_by_layer(graph)) {
      const std::set<NodeId> own(nodes.begin(), nodes.end());
      const auto is_foreign = [&](NodeId id) { return !own.contains(id); };
      ValueIds inputs;
      ValueIds outputs;
      for (const NodeId id : nodes) {
        for (const ValueId value : graph[id].inputs) {
          if (value == ValueId::none || graph.constant(value) || !is_foreign(graph[value].producer)) continue;
          if (std::ranges::count(inputs, value) == 0) inputs.push_back(value);
        }
        for (const ValueId value : graph[id].outputs) {
          if (!graph[value].name.empty() || std::ranges::any_of(graph[value].readers, is_foreign))
            outputs.push_back(value);
        }
      }
      const Origin& origin = graph[nodes[0]].origin;
      layers.push_back(
          {origin.label(), origin.kind, Access::values_of(*this, inputs), Access::values_of(*this, outputs)});
    }
    return layers;
  });
}

}  // namespace ferrule
