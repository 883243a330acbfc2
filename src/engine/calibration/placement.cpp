#include "engine/calibration/placement.hpp"

#include <algorithm>

#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"

namespace ferrule {
namespace {

ValueRange united(const ValueRange& a, const ValueRange& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

/// Convolutions pad with the zero point, which is quickest if that is 0. The others come from a short list, since a
/// GPU compiles a kernel for each.
Encoding encoding_for(const ValueRange& range, DType codes, bool may_shift) {
  const double reach = std::max(-range.low, range.high);
  if (codes == DType::i8 && range.low >= 0) return {DType::u8, static_cast<float>(reach / 255)};
  Encoding best{codes, static_cast<float>(reach / traits_of(codes).highest)};
  for (const double zero : {8, 16, 32, 64, 96, 160, 192, 224}) {
    const auto scale = static_cast<float>(std::max(-range.low / zero, range.high / (255 - zero)));
    if (may_shift && codes == DType::i8 && scale < best.scale * (best.zero == 0 ? 0.85F : 1))
      best = {DType::u8, scale, zero};
  }
  return best;
}

/// The tensors that `value` is only moved from, as far back as `stops` allows. Nothing if they are very many.
template <class Stops>
std::optional<ValueIds> sources_of(const Graph& graph, ValueId value, const Stops& stops) {
  constexpr std::size_t most_visits = 1024;
  ValueIds sources;
  std::set<ValueId> seen{value};
  for (ValueIds pending{value}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    const Node* node = graph.producer(next);
    const std::size_t moved = node != nullptr && !stops(next) ? moved_inputs(graph, *node) : 0;
    if (moved == 0) sources.push_back(next);
    for (std::size_t i = 0; i < moved; ++i) {
      if (seen.insert(node->inputs[i]).second) pending.push_back(node->inputs[i]);
    }
    if (seen.size() > most_visits) return std::nullopt;
  }
  return sources;
}

}  // namespace

Placement::Placement(const Graph& graph, const Layers& layers, DType codes)
    : graph_(graph), layers_(layers.begin(), layers.end()), codes_(codes) {
  const std::vector<NodeId> order = graph.order();
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    for (const ValueId output : graph[*id].outputs) visit(output);
  }
  for (const Port& input : graph.inputs()) visit(input.value);
}

bool Placement::needs_codes(NodeId reader, std::uint32_t input) const {
  const Node& node = graph_[reader];
  if (layers_.contains(reader)) return input == 0;
  // A row or two of a table would give all of it a Quantize, and a range that is not theirs.
  if (node.op.name() == "Gather" || (node.op.is<Slice>() && graph_.shape(node.output()).rank() < 4)) return false;
  const auto is_computed = [&](ValueId part) { return !graph_.constant(part); };
  const std::span moved = std::span(node.inputs).first(moved_inputs(graph_, node));
  return input < moved.size() && std::ranges::all_of(moved, is_computed) &&
         std::ranges::all_of(node.outputs, [&](ValueId output) { return narrow_.contains(output); });
}

/// A transformer's residual stream has outliers, and FP8 has too few digits for any.
bool Placement::tolerates_codes(const Node& reader) const {
  if (reader.keep_fp32 || codes_ != DType::i8) return false;
  const auto* reduce = reader.op.as<Reduce>();
  return applies(&reader, Function::add) || reader.op.is<Pool>() ||
         (reduce != nullptr && reduce->mode == Reduce::Mode::mean) ||
         (moved_inputs(graph_, reader) > 0 && !graph_.is_output(reader.output()));
}

void Placement::visit(ValueId value) {
  const ValueInfo& info = graph_[value];
  std::vector<const Node*> others;
  for (std::size_t i = 0; i < info.readers.size(); ++i) {
    const Node& reader = graph_[info.readers[i]];
    if (!needs_codes(info.readers[i], info.input_indices[i])) {
      if (!reader.op.is<ShapeOf>()) others.push_back(&reader);
    } else if (layers_.contains(info.readers[i])) {
      tensors_[value] = input_channel_axis(reader.op);
    } else {
      tensors_.try_emplace(value, info.type.shape.rank() < 2 ? -1 : tensors_.at(reader.output()));
      for (const ValueId output : reader.outputs) {
        if (leader_of(output) != leader_of(value)) leaders_[leader_of(value)] = leader_of(output);
      }
    }
  }
  const auto tolerates = [&](const Node* reader) { return tensors_.at(value) == 1 && tolerates_codes(*reader); };
  if (tensors_.contains(value) && !graph_.is_output(value) && std::ranges::all_of(others, tolerates))
    narrow_.insert(value);
}

ValueId Placement::leader_of(ValueId value) const {
  for (auto next = leaders_.find(value); next != leaders_.end(); next = leaders_.find(value)) value = next->second;
  return value;
}

std::map<ValueId, Encoding> Placement::choose_encodings(const Ranges& ranges) const {
  std::map<ValueId, ValueRange> shared;
  std::set<ValueId> convolved;
  for (const auto& [value, axis] : tensors_) {
    const ValueId leader = leader_of(value);
    if (axis == 1) convolved.insert(leader);
    if (const auto own = ranges.find(value); own != ranges.end()) shared[leader] = united(shared[leader], own->second);
  }
  std::map<ValueId, Encoding> encodings;
  for (const auto& [leader, range] : shared)
    encodings[leader] = encoding_for(range, codes_, !convolved.contains(leader));
  return encodings;
}

Graph Placement::apply(const Ranges& ranges, const std::map<NodeId, QuantisedWeights>& weights) const {
  const std::map<ValueId, Encoding> encodings = choose_encodings(ranges);
  Graph result = graph_;
  // By a value of the source: what stands for it now, and the same after rounding.
  std::map<ValueId, ValueId> rounded;
  const auto round = [&](ValueId source, ValueId current) {
    const auto found = encodings.find(leader_of(source));
    if (found == encodings.end()) return current;
    if (const auto known = rounded.find(source); known != rounded.end()) return known->second;
    const Node* producer = result.producer(current);
    const auto add = [&](const Op& op, ValueId input) {
      const NodeId id = result.add_node(op, with_encoding(result, input, found->second),
                                        producer != nullptr ? producer->origin : Origin{});
      result.set_position(id, producer != nullptr ? producer->position : 0);
      return result[id].output();
    };
    return rounded[source] = add(Dequantize{.to = result.dtype(current)}, add(Quantize{found->second.dtype}, current));
  };
  for (const NodeId id : graph_.order()) {
    const Node& node = graph_[id];
    ValueIds inputs = result[id].inputs;
    for (std::uint32_t i = 0; i < inputs.size(); ++i) {
      if (narrow_.contains(node.inputs[i]) || needs_codes(id, i)) inputs[i] = round(node.inputs[i], inputs[i]);
    }
    if (inputs == result[id].inputs) continue;
    Patch patch(result, id);
    if (layers_.contains(id)) {
      const auto& [codes, bias] = weights.at(id);
      inputs = {inputs[0], codes.add_to(patch), bias ? patch.constant(bias) : ValueId::none};
    }
    patch.commit(result[patch.add_node(node.op, inputs)].outputs);
  }
  result.remove_dead_code();
  return result;
}

std::optional<ValueRange> given_range(const Graph& graph, ValueId value, const ValueRanges& given) {
  const auto is_named = [&](ValueId other) { return given.contains(graph[other].name); };
  const std::optional<ValueIds> sources = given.empty() ? std::nullopt : sources_of(graph, value, is_named);
  if (!sources || !std::ranges::all_of(*sources, is_named)) return std::nullopt;
  ValueRange range;
  for (const ValueId source : *sources) range = united(range, given.at(graph[source].name));
  return range;
}

ValueRange reachable(const Graph& graph, ValueId value, ValueRange range) {
  const auto is_rectified = [&](ValueId source) {
    const Node* clamp = producer_of(graph, source, Function::clamp);
    return clamp != nullptr && clamp->op.as<Elementwise>()->alpha >= 0;
  };
  const std::optional<ValueIds> sources = sources_of(graph, value, [](ValueId) { return false; });
  if (sources && range.high > 0 && std::ranges::all_of(*sources, is_rectified)) range.low = 0;
  return range;
}

std::optional<ValueRange> range_of_bytes(const Graph& graph, ValueId value) {
  const Affine affine = affine_of(graph, value);
  if (graph.producer_as<Cast>(affine.base) == nullptr || affine.shift != 0 || affine.scale <= 0) return std::nullopt;
  if (graph.dtype(graph.producer(affine.base)->input(0)) != DType::u8) return std::nullopt;
  return ValueRange{0, 255 * affine.scale};
}

}  // namespace ferrule
