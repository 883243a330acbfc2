#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "api/access.hpp"
#include "api/file_guard.hpp"
#include "api/plan_map.hpp"
#include "base/file.hpp"
#include "engine/build.hpp"
#include "engine/engine_file.hpp"
#include "engine/refit.hpp"
#include "import/format.hpp"

namespace ferrule {
namespace {

std::string head_of(const std::string& path) {
  const InputFile file(path);
  return file.read(0, std::min<std::uint64_t>(file.size(), telling_bytes));
}

void name_foreign_file(std::string_view head) {
  if (!looks_like_engine(head)) refuse_foreign_file(head);
}

const Blueprint& blueprint_of(const Engine& engine) { return Access::runtime(engine)->blueprint(); }

/// `twin` is the same stage at other counts. Extents in which the two differ depend on data.
void describe_later_plan(const Plan& plan, const Plan* twin, PlanInfo& info) {
  // A plan counts all the weights that the device held when it was made.
  info.weight_bytes = std::max(info.weight_bytes, plan.weight_bytes);
  info.arena_bytes += plan.arena_bytes;
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    StepInfo& step = info.steps.emplace_back(describe_step(plan.steps[index]));
    const StepInfo other =
        twin != nullptr && twin->lineage == plan.lineage ? describe_step(twin->steps[index]) : StepInfo();
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      Shape& shape = step.outputs[i].shape;
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (other.outputs.empty() || other.outputs[i].shape[axis] != shape[axis]) shape[axis] = unknown_extent;
      }
    }
  }
}

/// Lists what follows the first plan. Past a node that the host runs, kernels are chosen once it has given its results.
void describe_continuation(const Runtime& runtime, StageHandle stage, PlanInfo& info) {
  for (const auto& [name, value] : stage->open->graph.outputs())
    info.outputs.push_back({name, type_at(stage->sizes, stage->open->graph, value)});
  const CountSource counts = example_counts();
  const std::vector<StageHandle> later = runtime.later_stages(stage, counts);
  const std::vector<StageHandle> twins = runtime.later_stages(stage, counts);
  for (std::size_t i = 0; i < later.size(); ++i) {
    stage = later[i];
    if (stage->plan) describe_later_plan(*stage->plan, i < twins.size() ? twins[i]->plan.get() : nullptr, info);
  }
  if (stage->next() == nullptr) return;
  const Continuation& next = *stage->next();
  const auto add = [&](const Graph& owner, NodeId id, bool is_on_host) {
    StepInfo step = describe_host_node(owner[id], {});
    if (!is_on_host) step.kernel = "chosen at run time";
    step.is_reference = is_on_host && !next.bodies.contains(id);
    if (is_on_host && !step.is_reference) step.kernel = "planned body";
    for (const ValueId output : owner[id].outputs) {
      step.outputs.push_back(later.empty() ? type_at(stage->sizes, owner, output)
                                           : without_symbols({owner.dtype(output), owner.extents(output)}));
    }
    info.steps.push_back(std::move(step));
  };
  for (const NodeId id : next.host_nodes) add(stage->open->graph, id, true);
  for (const NodeId id : next.rest.order()) add(next.rest, id, false);
}

std::vector<std::string> kept_layers(const Graph& graph) {
  std::vector<std::string> layers;
  std::set<std::string> seen;
  for (const NodeId id : graph.order()) {
    if (!graph[id].keep_fp32) continue;
    std::string label = graph[id].origin.label();
    if (!label.empty() && seen.insert(label).second) layers.push_back(std::move(label));
  }
  return layers;
}

/// Only for a format with named layers. The others are full of nodes that people never wrote.
void note_dropped_layers(const Model& model, const Log& log) {
  if (!log || model.layers.empty()) return;
  Graph needed = model.graph;
  needed.remove_dead_code();
  std::set<std::string> seen;
  for (const NodeId id : needed.order()) seen.insert(needed[id].origin.label());
  std::vector<std::string> dropped;
  for (const NodeId id : model.graph.order()) {
    std::string name = model.graph[id].origin.label();
    if (model.layers.contains(name) && seen.insert(name).second) dropped.push_back(std::move(name));
  }
  if (!dropped.empty()) log(Severity::note, "dropped the layers that the outputs do not need: " + quote_all(dropped));
}

}  // namespace

Engine::Engine(std::shared_ptr<State> state) : state_(std::move(state)) {}

Engine Engine::load(const std::string& path, const LoadOptions& options) {
  return guarded([&] {
    const std::string head = head_of(path);
    at_place([&] { return "in " + path; }, [&] { name_foreign_file(head); });
    return Access::make_engine(load_runtime(read_engine_file(path), options));
  });
}

Engine Engine::load_bytes(std::string_view bytes, const LoadOptions& options) {
  return guarded([&] {
    name_foreign_file(bytes.substr(0, telling_bytes));
    return Access::make_engine(load_runtime(read_engine_bytes(bytes), options));
  });
}

void Engine::save(const std::string& path) const {
  guarded([&] {
    FileGuard().writes(path, "the engine", "the engine", FileGuard::Content::engine);
    OutputFile file(path);
    write_engine(blueprint_of(*this), [&](std::string_view bytes) { file.write(bytes); });
    file.commit();
  });
}

std::string Engine::save_bytes() const {
  return guarded([&] {
    std::string all;
    write_engine(blueprint_of(*this), [&](std::string_view bytes) { all += bytes; });
    return all;
  });
}

std::vector<TensorInfo> Engine::inputs() const {
  return guarded([&] {
    const InputRules& rules = blueprint_of(*this).rules;
    return rules.named(rules.resolve({}));
  });
}

std::vector<TensorInfo> Engine::outputs() const {
  return guarded([&] {
    State& state = Access::state(*this);
    if (const std::scoped_lock lock(state.mutex); !state.outputs.empty()) return state.outputs;
    const Blueprint& blueprint = state.runtime->blueprint();
    const Graph graph = infer_types(blueprint.graph, blueprint.rules.resolve({}));
    std::vector<TensorInfo> outputs = describe_ports(graph, graph.outputs());
    const std::scoped_lock lock(state.mutex);
    state.outputs = outputs;
    return outputs;
  });
}

std::vector<TensorInfo> Engine::inputs(const Shapes& shapes) const {
  return guarded([&] {
    const Blueprint& blueprint = blueprint_of(*this);
    return blueprint.rules.named(blueprint.rules.resolve(shapes, blueprint.built_for));
  });
}

std::vector<TensorInfo> Engine::outputs(const Shapes& shapes) const {
  return guarded([&] {
    const Blueprint& blueprint = blueprint_of(*this);
    const Types types = blueprint.rules.resolve(shapes, blueprint.built_for);
    if (const std::optional<Types> known = Access::runtime(*this)->known_outputs(types)) {
      std::vector<TensorInfo> ports;
      for (const Port& port : blueprint.graph.outputs()) ports.push_back({port.name, (*known)[ports.size()]});
      return ports;
    }
    const Graph graph = infer_types(blueprint.graph, types, blueprint.new_batch());
    return describe_ports(graph, graph.outputs());
  });
}

EngineInfo Engine::info() const {
  return guarded([&] {
    const Blueprint& blueprint = blueprint_of(*this);
    const Backend::Traits& traits = Access::runtime(*this)->backend().traits();
    EngineInfo info{.source = blueprint.source,
                    .device = traits.device,
                    .device_name = traits.description,
                    .precision = blueprint.precision,
                    .layers = blueprint.layers,
                    .has_random_weights = blueprint.has_random_weights,
                    .shapes = blueprint.built_for,
                    .metadata = blueprint.metadata,
                    .quantisation = blueprint.quantisation};
    for (const auto& [target, tuning] : blueprint.tunings) info.tuned_for.push_back(target);
    if (blueprint.precision != Precision::fp32) info.kept_fp32 = kept_layers(blueprint.graph);
    if (!blueprint.unsimplified) return info;
    for (const auto& [name, weight] : named_weights(*blueprint.unsimplified))
      info.refittable_weights.push_back({name, weight.type()});
    return info;
  });
}

PlanInfo Engine::plan(const Shapes& shapes) const {
  return guarded([&] {
    PlanInfo info{.inputs = inputs(shapes)};
    const Types types = blueprint_of(*this).rules.resolve(shapes, blueprint_of(*this).built_for);
    for (const TensorInfo& input : info.inputs) {
      if (input.type.shape.is_concrete()) continue;
      fail(ErrorCode::invalid_shape, join("input ", quote(input.name), " has the open shape ", input.type.shape),
           "give its extents with --shape");
    }
    const StageHandle stage = Access::runtime(*this)->first_stage(types);
    if (stage->plan) {
      for (const Step& step : stage->plan->steps) info.steps.push_back(describe_step(step));
      info.weight_bytes = stage->plan->weight_bytes;
      info.arena_bytes = stage->plan->arena_bytes;
      map_plan(*stage->plan, info);
    }
    if (stage->next() != nullptr) {
      describe_continuation(*Access::runtime(*this), stage, info);
      return info;
    }
    const std::vector<Port>& ports = blueprint_of(*this).graph.outputs();
    for (std::size_t i = 0; i < ports.size(); ++i) info.outputs.push_back({ports[i].name, stage->plan->outputs[i]});
    return info;
  });
}

Tensors Engine::run(const Tensors& inputs) const {
  return guarded([&] {
    State& state = Access::state(*this);
    std::unique_ptr<Runner> runner;
    if (const std::scoped_lock lock(state.mutex); !state.idle.empty()) {
      runner = std::move(state.idle.back());
      state.idle.pop_back();
    }
    if (!runner) runner = std::make_unique<Runner>(state.runtime);
    // A runner that fails is dropped, and with it the memory and the tensors that it holds.
    Tensors outputs = runner->run(inputs, {});
    const std::scoped_lock lock(state.mutex);
    state.idle.push_back(std::move(runner));
    return outputs;
  });
}

Context Engine::context() const {
  return guarded([&] { return Access::make_context(Access::runtime(*this)); });
}

Tensor Engine::allocate(const TensorType& type) const {
  if (!type.shape.is_concrete()) {
    fail(ErrorCode::invalid_shape, join("a tensor cannot have the shape ", type.shape),
         "Engine::outputs(shapes) gives the extents for certain inputs");
  }
  return guarded([&] { return Access::runtime(*this)->backend().allocate(type); });
}

void Engine::copy(const Tensor& source, const Tensor& target) const {
  Backend& backend = Access::runtime(*this)->backend();
  if (!source || !target || source.type() != target.type()) {
    const auto describe = [](const Tensor& tensor) { return tensor ? to_string(tensor.type()) : "an empty tensor"; };
    fail(ErrorCode::invalid_argument, join("cannot copy ", describe(source), " to ", describe(target)),
         "give both the same type and shape");
  }
  if (backend.traits().memory == Memory::host && (source.memory() != Memory::host || target.memory() != Memory::host)) {
    fail(ErrorCode::invalid_argument, "a tensor is in GPU memory, and the engine runs on the CPU",
         "load the engine with the device cuda");
  }
  guarded([&] { copy_tensor(backend, source, target); });
}

Engine build(const Network& network, const BuildOptions& options) {
  const Model& model = Access::model(network);
  return in_model(model, [&] {
    Blueprint blueprint = make_blueprint(model.graph, options);
    note_dropped_layers(model, options.log);
    blueprint.rules.defaulted = model.defaulted_inputs;
    blueprint.metadata = model.metadata;
    blueprint.source = model.format;
    blueprint.layers = model.layer_count;
    blueprint.has_random_weights = model.has_random_weights;
    return Access::make_engine(build_runtime(std::move(blueprint), options));
  });
}

Engine build(const Engine& engine, const BuildOptions& options) {
  return guarded([&] { return Access::make_engine(build_runtime(blueprint_of(engine), options)); });
}

bool is_engine_file(const std::string& path) {
  return guarded([&] {
    // A folder is left to the importers, which can say what kind of model it holds.
    struct stat status{};
    if (stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) return false;
    return looks_like_engine(head_of(path));
  });
}

}  // namespace ferrule
