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
using Offsets = std::vector<Offset<T>>;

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

}  // namespace

EncodedTable encode_table(const Blueprint& blueprint) { return Encoder().encode(blueprint); }

}  // namespace ferrule
