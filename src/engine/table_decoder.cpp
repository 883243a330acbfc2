#include <schema_generated.h>

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/nibbles.hpp"
#include "engine/table.hpp"

namespace ferrule {
namespace {

using flatbuffers::Offset;
template <class T>
using TableList = flatbuffers::Vector<Offset<T>>;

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
