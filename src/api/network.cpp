#include <algorithm>

#include "api/access.hpp"
#include "engine/engine_file.hpp"

namespace ferrule {
namespace {

Network network_of(Model model) {
  Network network;
  Access::model(network) = std::move(model);
  return network;
}

/// What the outputs need of a model, and the types of its inputs under some shapes.
struct Pruned {
  Pruned(const Model& model, const Shapes& shapes) : graph(model.graph), rules(InputRules::after_pruning(graph)) {
    rules.defaulted = model.defaulted_inputs;
    rules.widen(shapes);
    types = rules.resolve(shapes);
  }

  Graph graph;
  InputRules rules;
  Types types;
};

}  // namespace

void refuse_tensor_name(const Model& model, const std::string& name) {
  std::string hint;
  if (const auto layer = model.layers.find(name); layer != model.layers.end() && !layer->second.empty()) {
    hint = join(quote(name), " is a layer; name the tensor that it writes, ", quote_all(layer->second), ". ");
  } else {
    std::vector<std::string> names;
    for (const auto& [known, value] : model.tensors) names.push_back(known);
    const std::vector<std::string> near = nearest_names(name, names);
    if (!near.empty()) hint = join("the nearest names are ", quote_all(near), ". ");
  }
  std::vector<std::string> outputs;
  for (const Port& output : model.graph.outputs()) outputs.push_back(output.name);
  hint += outputs.empty() ? "The network has no outputs yet" : join("The network's outputs are ", quote_all(outputs));
  fail(ErrorCode::unknown_name, join("the network has no tensor ", quote(name)), hint);
}

Network::Network() : state_(guarded([] { return std::make_shared<State>(); })) {
  state_->model.format = "made in code";
}

std::vector<TensorInfo> Network::inputs() const {
  return guarded([&] {
    const Graph& graph = Access::model(*this).graph;
    return describe_ports(graph, graph.inputs());
  });
}

std::vector<TensorInfo> Network::outputs() const {
  return guarded([&] {
    const Graph& graph = Access::model(*this).graph;
    return describe_ports(graph, graph.outputs());
  });
}

std::vector<TensorInfo> Network::inputs(const Shapes& shapes) const {
  const Model& model = Access::model(*this);
  return in_model(model, [&] {
    const Pruned pruned(model, shapes);
    return pruned.rules.named(pruned.types);
  });
}

std::vector<TensorInfo> Network::outputs(const Shapes& shapes) const {
  const Model& model = Access::model(*this);
  return in_model(model, [&] {
    const Pruned pruned(model, shapes);
    const Graph graph = infer_types(pruned.graph, pruned.types, NewBatch::rows_apart);
    return describe_ports(graph, graph.outputs());
  });
}

void Network::select_outputs(const std::vector<std::string>& names) {
  Model& model = Access::model(*this);
  in_model(model, [&] {
    std::vector<Port> outputs;
    for (const std::string& name : names) {
      const auto found = model.tensors.find(name);
      if (found == model.tensors.end()) refuse_tensor_name(model, name);
      if (std::ranges::find(outputs, name, &Port::name) == outputs.end()) outputs.push_back({name, found->second});
    }
    model.graph.set_outputs(std::move(outputs));
  });
}

std::string Network::format() const {
  return guarded([&] { return Access::model(*this).format; });
}
Metadata Network::metadata() const {
  return guarded([&] { return Access::model(*this).metadata; });
}

Network import_model(const std::string& path, const ImportOptions& options) {
  try {
    return guarded([&] { return network_of(import_file(path, options)); });
  } catch (const Exception& exception) {
    if (exception.error().code != ErrorCode::wrong_format || !is_engine_file(path)) throw;
  }
  fail(ErrorCode::wrong_format, join(quote(path), " is an engine, not a model"), "load it with Engine::load");
}

Network import_model_bytes(std::string_view bytes, const ImportOptions& options) {
  if (looks_like_engine(bytes.substr(0, telling_bytes))) {
    fail(ErrorCode::wrong_format, "the bytes are an engine, not a model", "load them with Engine::load_bytes");
  }
  return guarded([&] { return network_of(import_bytes(bytes, options)); });
}

Tensors run_reference(const Network& network, const Tensors& inputs) {
  const Model& model = Access::model(network);
  return in_model(model, [&] {
    Shapes shapes;
    for (const auto& [name, tensor] : inputs) {
      if (tensor) shapes[name] = tensor.shape();
    }
    const Pruned pruned(model, shapes);
    std::vector<Tensor> arranged;
    pruned.rules.arrange(inputs, arranged);
    if (pruned.rules.has_random_state()) RandomSource(0).advance(arranged.back());
    const std::vector<Tensor> results = evaluate_graph(pruned.graph, arranged);
    Tensors outputs;
    for (std::size_t i = 0; i < results.size(); ++i) {
      // A result may be one of the network's constants, which the caller must not be able to change.
      outputs.emplace(pruned.graph.outputs()[i].name, host_copy(results[i]));
    }
    return outputs;
  });
}

}  // namespace ferrule
