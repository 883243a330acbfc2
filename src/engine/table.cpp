#include "engine/table.hpp"

#include <schema_generated.h>

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/nibbles.hpp"

namespace ferrule {
namespace {

using flatbuffers::Offset;
template <class T>
using Offsets = std::vector<Offset<T>>;
template <class T>
using TableList = flatbuffers::Vector<Offset<T>>;

/// Each part is made in a statement of its own, so that the bytes do not depend on a compiler's order of evaluation.
class Encoder {
 public:
  EncodedTable encode(const Blueprint& blueprint) {
    const auto unsimplified = static_cast<int>(blueprint.unsimplified ? add_graph(*blueprint.unsimplified) : -1);
    add_graph(blueprint.graph);
    Offsets<stored::Weight> weights;
    for (const auto& [place, constant] : result_.weights) {
      weights.push_back(stored::CreateWeight(out_, type(place.type), place.offset, place.checksum));
    }
    Offsets<stored::Input> accepted;
    for (const TensorInfo& info : blueprint.rules.inputs) accepted.push_back(input(info.name, info.type));
    const auto symbols = texts(blueprint.rules.symbols);
    const auto unused = texts(blueprint.rules.unused);
    const auto declared = texts(blueprint.rules.declared);
    const auto defaulted = texts(blueprint.rules.defaulted);
    const Offsets<stored::Input> built_for = shapes(blueprint.built_for);
    Offsets<stored::Sizes> also_built_for;
    for (const Shapes& more : blueprint.also_built_for) {
      const Offsets<stored::Input> inputs = shapes(more);
      also_built_for.push_back(stored::CreateSizesDirect(out_, &inputs));
    }
    Offsets<stored::Tuning> tunings;
    for (const auto& [target, choices] : blueprint.tunings) tunings.push_back(tuning(target, choices));
    Offsets<stored::Pair> metadata;
    for (const auto& [key, value] : blueprint.metadata) {
      const auto key_text = text(key);
      metadata.push_back(stored::CreatePair(out_, key_text, text(value)));
    }
    const auto report = blueprint.quantisation ? quantisation(*blueprint.quantisation) : 0;
    out_.Finish(stored::CreateEngineDirect(out_, &graphs_, &weights, &accepted, &symbols, &unused, &built_for,
                                           static_cast<std::uint8_t>(blueprint.precision), &tunings, &metadata,
                                           blueprint.source.c_str(), blueprint.layers, blueprint.has_random_weights,
                                           &declared, &defaulted, &also_built_for, report, unsimplified));
    result_.bytes.assign(reinterpret_cast<const char*>(out_.GetBufferPointer()), out_.GetSize());
    return std::move(result_);
  }

 private:
  using Numbers = std::vector<std::int32_t>;

  Offsets<stored::Input> shapes(const Shapes& named) {
    Offsets<stored::Input> inputs;
    for (const auto& [name, shape] : named) inputs.push_back(input(name, {DType::f32, shape}));
    return inputs;
  }

  Offset<flatbuffers::String> text(std::string_view value) {
    constexpr std::size_t largest_table = std::size_t{1} << 30;
    if (out_.GetSize() + value.size() > largest_table) {
      fail(ErrorCode::limit_exceeded, "the network's structure and metadata exceed the limit of 1 GiB",
           "store less metadata");
    }
    return out_.CreateString(value.data(), value.size());
  }

  Offsets<flatbuffers::String> texts(const std::vector<std::string>& values) {
    Offsets<flatbuffers::String> offsets;
    for (const std::string& value : values) offsets.push_back(text(value));
    return offsets;
  }

  Offset<stored::Type> type(const TensorType& value) {
    const Integers shape(value.shape.begin(), value.shape.end());
    return stored::CreateTypeDirect(out_, static_cast<std::uint8_t>(value.dtype),
                                    value.shape.has_rank() ? &shape : nullptr);
  }

  Offset<stored::Input> input(const std::string& name, const TensorType& value) {
    const auto name_text = text(name);
    return stored::CreateInput(out_, name_text, type(value));
  }

  Offset<stored::Tuning> tuning(const std::string& target, const Tuning& choices) {
    std::vector<std::uint64_t> steps;
    Offsets<flatbuffers::String> kernels;
    for (const auto& [step, kernel] : choices) {
      steps.push_back(step);
      kernels.push_back(text(kernel));
    }
    return stored::CreateTuningDirect(out_, target.c_str(), &steps, &kernels);
  }

  Offset<stored::Quantisation> quantisation(const QuantisationReport& report) {
    Offsets<stored::Measure> errors;
    for (const auto& [name, error] : report.errors) errors.push_back(stored::CreateMeasure(out_, text(name), error));
    Offsets<stored::Measure> widened;
    for (const auto& [layer, error] : report.widened)
      widened.push_back(stored::CreateMeasure(out_, text(layer), error));
    Offsets<stored::Range> ranges;
    for (const auto& [name, range] : report.ranges)
      ranges.push_back(stored::CreateRange(out_, text(name), range.low, range.high));
    return stored::CreateQuantisationDirect(out_, report.calibration_samples, report.held_out_samples, report.max_error,
                                            &errors, report.quantised_layers, &widened, &ranges);
  }

  std::int32_t weight(const Constant& constant) {
    const auto [entry, is_new] = weights_.try_emplace(constant.id(), static_cast<std::int32_t>(weights_.size()));
    if (!is_new) return entry->second;
    // A deferred constant's id may be a hash of its recipe instead of its elements.
    const WeightPlace place{constant.type(), next_offset_, packed_bytes(constant.type()),
                            constant.is_deferred() ? content_id(constant.tensor()) : constant.id()};
    next_offset_ = round_up(checked_sum(place.offset, place.bytes), weight_alignment);
    result_.weights.emplace_back(place, constant);
    return entry->second;
  }

  Offset<stored::Attribute> attribute(const Attribute& field) {
    Integers integers;
    Reals reals;
    Offset<flatbuffers::String> words;
    if (const auto* value = std::get_if<std::int64_t>(&field.data)) integers = {*value};
    if (const auto* value = std::get_if<double>(&field.data)) reals = {*value};
    if (const auto* value = std::get_if<std::string>(&field.data)) words = text(*value);
    if (const auto* value = std::get_if<Integers>(&field.data)) integers = *value;
    if (const auto* value = std::get_if<Reals>(&field.data)) reals = *value;
    if (const auto* value = std::get_if<Subgraph>(&field.data); value != nullptr && *value) {
      integers = {add_graph(**value)};
    }
    const auto name = text(field.name);
    const auto integer_list = integers.empty() ? 0 : out_.CreateVector(integers);
    const auto real_list = reals.empty() ? 0 : out_.CreateVector(reals);
    static_assert(std::variant_size_v<Attribute::Data> == static_cast<std::size_t>(stored::Kind::MAX) + 1);
    return stored::CreateAttribute(out_, name, static_cast<stored::Kind>(field.data.index()), integer_list, real_list,
                                   words);
  }

  Offset<stored::Node> node(const Graph& graph, const Node& node, const Numbers& numbers) {
    Offsets<stored::Attribute> attributes;
    for (const Attribute& field : node.op.attributes()) attributes.push_back(attribute(field));
    Numbers inputs;
    for (const ValueId value : node.inputs) inputs.push_back(value == ValueId::none ? -1 : numbers[index_of(value)]);
    Offsets<flatbuffers::String> names;
    for (const ValueId value : node.outputs) names.push_back(text(graph[value].name));
    const auto layers = texts(node.origin.names);
    return stored::CreateNodeDirect(out_, std::string(node.op.name()).c_str(), &attributes, &inputs, &names, &layers,
                                    node.origin.kind.c_str(), node.origin.line, node.keep_fp32);
  }

  std::int64_t add_graph(const Graph& graph) {
    Numbers numbers(graph.value_capacity(), -1);
    std::int32_t count = 0;
    Offsets<stored::Input> inputs;
    for (const Port& port : graph.inputs()) {
      numbers[index_of(port.value)] = count++;
      inputs.push_back(input(port.name, graph.type(port.value)));
    }
    Offsets<stored::Entry> constants;
    const auto note_constant = [&](ValueId value) {
      if (!graph.constant(value) || numbers[index_of(value)] >= 0) return;
      numbers[index_of(value)] = count++;
      constants.push_back(stored::CreateEntry(out_, text(graph[value].name), weight(graph.constant(value))));
    };
    const std::vector<NodeId> order = graph.order();
    for (const NodeId id : order) std::ranges::for_each(graph[id].inputs, note_constant);
    for (const Port& port : graph.outputs()) note_constant(port.value);
    Offsets<stored::Node> nodes;
    for (const NodeId id : order) {
      nodes.push_back(node(graph, graph[id], numbers));
      for (const ValueId value : graph[id].outputs) numbers[index_of(value)] = count++;
    }
    Offsets<stored::Entry> outputs;
    for (const Port& port : graph.outputs()) {
      outputs.push_back(stored::CreateEntry(out_, text(port.name), numbers[index_of(port.value)]));
    }
    graphs_.push_back(stored::CreateGraphDirect(out_, &inputs, &constants, &nodes, &outputs));
    return std::ssize(graphs_) - 1;
  }

  flatbuffers::FlatBufferBuilder out_;
  Offsets<stored::Graph> graphs_;
  /// From a constant's id to its index.
  std::map<std::uint64_t, std::int32_t> weights_;
  std::int64_t next_offset_ = 0;
  EncodedTable result_;
};

void expect(bool holds, std::string_view problem) {
  if (holds) return;
  fail(ErrorCode::corrupt_file, join("the engine's table is invalid: ", problem), "build the engine again");
}

class Decoder {
 public:
  explicit Decoder(std::size_t size) : unspent_(size) {}

  Blueprint decode(const stored::Engine& engine, const std::function<Constant(const WeightPlace&)>& open_weight) {
    read_weights(*engine.weights(), open_weight);
    expect(engine.graphs()->size() > 0, "it has no graph");
    Blueprint blueprint;
    for (flatbuffers::uoffset_t i = 0; i + 1 < engine.graphs()->size(); ++i) {
      auto subgraph = std::make_shared<const Graph>(graph(*engine.graphs()->Get(i)));
      subgraphs_.push_back({std::move(subgraph), depth_ + 1});
    }
    blueprint.graph = graph(*engine.graphs()->Get(engine.graphs()->size() - 1));
    expect(!blueprint.graph.outputs().empty(), "the network has no outputs");
    read_inputs(engine, blueprint);
    expect(engine.precision() <= static_cast<int>(Precision::fp8), "the precision is unknown");
    if (engine.unsimplified() >= 0) read_unsimplified(engine.unsimplified(), blueprint);
    blueprint.precision = static_cast<Precision>(engine.precision());
    for (const stored::Tuning* tuning : *engine.tunings()) {
      const std::vector<std::uint64_t> steps = numbers(tuning->steps());
      const std::vector<std::string> kernels = texts(*tuning->kernels());
      expect(steps.size() == kernels.size(), "tuning results are incomplete");
      Tuning& choices = blueprint.tunings[text(tuning->target())];
      for (std::size_t i = 0; i < steps.size(); ++i) choices[steps[i]] = kernels[i];
    }
    for (const stored::Pair* pair : *engine.metadata()) blueprint.metadata[text(pair->key())] = text(pair->value());
    blueprint.source = text(engine.source());
    blueprint.layers = engine.layers();
    blueprint.has_random_weights = engine.has_random_weights();
    if (engine.quantisation() != nullptr) blueprint.quantisation = quantisation(*engine.quantisation());
    return blueprint;
  }

 private:
  struct Nested {
    /// Null once an attribute has taken it.
    Subgraph graph;
    int depth = 0;
  };

  void read_unsimplified(int index, Blueprint& blueprint) {
    expect(index < std::ssize(subgraphs_) && subgraphs_[index].graph, "the graph for new weights is missing");
    blueprint.unsimplified = subgraphs_[index].graph;
    const auto has_ports = [&](auto ports) {
      return std::ranges::equal((*blueprint.unsimplified.*ports)(), (blueprint.graph.*ports)(), {}, &Port::name,
                                &Port::name);
    };
    expect(has_ports(&Graph::inputs) && has_ports(&Graph::outputs), "the graph for new weights is another network's");
  }

  /// Offsets may lead to one part many times over. Reading no more than the table's size keeps the work linear.
  void spend(std::size_t bytes) {
    expect(bytes <= unspent_, "its parts overlap");
    unspent_ -= bytes;
  }

  std::string text(const flatbuffers::String* value) {
    if (value == nullptr) return {};
    spend(value->size() + sizeof(flatbuffers::uoffset_t));
    return value->str();
  }

  std::vector<std::string> texts(const TableList<flatbuffers::String>& values) {
    std::vector<std::string> all;
    for (const flatbuffers::String* value : values) all.push_back(text(value));
    return all;
  }

  /// By memcpy, since the verifier lets 8-byte elements lie at any multiple of 4.
  template <class T>
  std::vector<T> numbers(const flatbuffers::Vector<T>* values) {
    if (values == nullptr || values->size() == 0) return {};
    spend(values->size() * sizeof(T));
    std::vector<T> all(values->size());
    std::memcpy(all.data(), values->Data(), all.size() * sizeof(T));
    return all;
  }

  TensorType type(const stored::Type& value) {
    expect(value.dtype() < element_traits.size(), "an element type is unknown");
    return {static_cast<DType>(value.dtype()),
            value.shape() != nullptr ? Shape(numbers(value.shape())) : Shape::unranked()};
  }

  void read_weights(const TableList<stored::Weight>& weights, const std::function<Constant(const WeightPlace&)>& open) {
    std::int64_t end = 0;
    for (const stored::Weight* weight : weights) {
      WeightPlace place{.type = type(*weight->type()), .checksum = weight->checksum()};
      expect(place.type.shape.is_concrete(), "a weight has no shape");
      expect(std::in_range<std::int64_t>(weight->offset()) && std::cmp_greater_equal(weight->offset(), end),
             "weights overlap");
      place.offset = static_cast<std::int64_t>(weight->offset());
      place.bytes = packed_bytes(place.type);
      end = checked_sum(place.offset, place.bytes);
      weights_.push_back(open(place));
    }
  }

  void read_inputs(const stored::Engine& engine, Blueprint& blueprint) {
    InputRules& rules = blueprint.rules;
    const std::vector<Port>& ports = blueprint.graph.inputs();
    expect(engine.accepted()->size() == ports.size(), "the inputs are listed wrongly");
    for (const stored::Input* input : *engine.accepted()) {
      const TensorType& declared = blueprint.graph.type(ports[rules.inputs.size()].value);
      const TensorInfo info{text(input->name()), type(*input->type())};
      expect(info.type.dtype == declared.dtype && info.type.shape.rank() == declared.shape.rank() &&
                 info.type.shape.has_rank() == declared.shape.has_rank(),
             "an input has two types");
      rules.inputs.push_back(info);
    }
    rules.symbols = texts(*engine.symbols());
    rules.unused = texts(*engine.unused_inputs());
    if (engine.declared_inputs() != nullptr) rules.declared = texts(*engine.declared_inputs());
    if (engine.defaulted_inputs() != nullptr) rules.defaulted = texts(*engine.defaulted_inputs());
    blueprint.built_for = shapes(*engine.built_for());
    if (engine.also_built_for() == nullptr) return;
    constexpr std::size_t most_shapes = 1024;
    expect(engine.also_built_for()->size() <= most_shapes, "it was built for too many shapes");
    for (const stored::Sizes* more : *engine.also_built_for())
      blueprint.also_built_for.push_back(shapes(*more->inputs()));
  }

  Shapes shapes(const flatbuffers::Vector<Offset<stored::Input>>& inputs) {
    Shapes named;
    for (const stored::Input* input : inputs) {
      const Shape shape = type(*input->type()).shape;
      expect(shape.is_concrete(), "a shape that it was built for is incomplete");
      named[text(input->name())] = shape;
    }
    return named;
  }

  QuantisationReport quantisation(const stored::Quantisation& stored) {
    QuantisationReport report{.calibration_samples = stored.calibration_samples(),
                              .held_out_samples = stored.held_out_samples(),
                              .max_error = stored.max_error(),
                              .quantised_layers = stored.quantised_layers()};
    for (const stored::Measure* error : *stored.errors()) report.errors[text(error->name())] = error->value();
    for (const stored::Measure* harm : *stored.widened()) report.widened.push_back({text(harm->name()), harm->value()});
    for (const stored::Range* range : *stored.ranges())
      report.ranges[text(range->tensor())] = {range->low(), range->high()};
    return report;
  }

  Subgraph take_subgraph(const Integers& index) {
    constexpr int deepest = 64;
    if (index.empty()) return nullptr;
    expect(index[0] >= 0 && index[0] < std::ssize(subgraphs_), "a node owns a graph that is not there");
    Nested& nested = subgraphs_[static_cast<std::size_t>(index[0])];
    expect(nested.graph != nullptr, "two nodes own one graph");
    expect(nested.depth <= deepest, "graphs are nested more than 64 deep");
    depth_ = std::max(depth_, nested.depth);
    return std::exchange(nested.graph, nullptr);
  }

  Attribute::Data attribute(const stored::Attribute& field) {
    const Integers integers = numbers(field.integers());
    const Reals reals = numbers(field.reals());
    const stored::Kind kind = field.kind();
    if (kind == stored::Kind::one_integer && integers.size() == 1) return integers[0];
    if (kind == stored::Kind::one_real && reals.size() == 1) return reals[0];
    if (kind == stored::Kind::text) return text(field.text());
    if (kind == stored::Kind::integers) return integers;
    if (kind == stored::Kind::reals) return reals;
    expect(kind == stored::Kind::graph, "an attribute is of no known kind");
    return take_subgraph(integers);
  }

  static ValueId value_at(const ValueIds& values, std::int32_t index) {
    expect(index >= 0 && index < std::ssize(values), "a value is read before it is made");
    return values[static_cast<std::size_t>(index)];
  }

  void add_node(const stored::Node& node, Graph& graph, ValueIds& values) {
    Attributes attributes;
    for (const stored::Attribute* field : *node.attributes()) {
      attributes.push_back({text(field->name()), attribute(*field)});
    }
    ValueIds inputs;
    for (const std::int32_t index : numbers(node.inputs())) {
      inputs.push_back(index == -1 ? ValueId::none : value_at(values, index));
    }
    const NodeId id = graph.add_node(Op::restore(text(node.op()), std::move(attributes)), std::move(inputs),
                                     {texts(*node.layers()), text(node.kind()), node.line()});
    graph.set_keep_fp32(id, node.keep_fp32());
    const std::vector<std::string> names = texts(*node.output_names());
    expect(names.size() == graph[id].outputs.size(), "a node has the wrong number of outputs");
    for (std::size_t i = 0; i < names.size(); ++i) {
      values.push_back(graph[id].outputs[i]);
      graph.set_name(values.back(), names[i]);
    }
  }

  Graph graph(const stored::Graph& stored) {
    depth_ = 0;
    Graph graph;
    ValueIds values;
    for (const stored::Input* input : *stored.inputs()) {
      values.push_back(graph.add_input(text(input->name()), type(*input->type())));
    }
    for (const stored::Entry* constant : *stored.constants()) {
      expect(constant->index() >= 0 && constant->index() < std::ssize(weights_), "a constant has no weight");
      values.push_back(graph.add_constant(weights_[constant->index()], text(constant->name())));
    }
    for (const stored::Node* node : *stored.nodes()) add_node(*node, graph, values);
    for (const stored::Entry* port : *stored.outputs()) {
      graph.add_output(text(port->name()), value_at(values, port->index()));
    }
    return graph;
  }

  std::size_t unspent_;
  std::vector<Constant> weights_;
  std::vector<Nested> subgraphs_;
  /// How deep the graphs go that the one being read owns.
  int depth_ = 0;
};

}  // namespace

EncodedTable encode_table(const Blueprint& blueprint) { return Encoder().encode(blueprint); }

Blueprint decode_table(const std::string& table, const std::function<Constant(const WeightPlace&)>& open_weight) {
  expect(table.size() < FLATBUFFERS_MAX_BUFFER_SIZE, "it is too large");
  constexpr flatbuffers::uoffset_t deepest = 16;
  const auto most_tables = static_cast<flatbuffers::uoffset_t>(table.size() / sizeof(flatbuffers::uoffset_t));
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(table.data()), table.size(), deepest,
                                 most_tables);
  expect(stored::VerifyEngineBuffer(verifier), "it fails verification");
  return Decoder(table.size()).decode(*stored::GetEngine(table.data()), open_weight);
}

}  // namespace ferrule
