// Which tensors become codes when some layers are quantised.
#pragma once

#include <set>

#include "engine/calibration/layers.hpp"

namespace ferrule {

using Ranges = std::map<ValueId, ValueRange>;

/// A layer reads codes. Where nothing else needs a tensor's floats it is only codes, and then so are the tensors that
/// pools, concatenations and reshapes make it from, all under one scale. Among convolutions, residual sums read codes
/// too.
class Placement {
 public:
  Placement(const Graph& graph, const Layers& layers, DType codes);

  /// The tensors that get a Quantize, each with the axis of its channels.
  const std::map<ValueId, int>& tensors() const { return tensors_; }
  /// A copy of the graph with the Quantize and Dequantize nodes. Each layer's input has one of `ranges`.
  Graph apply(const Ranges& ranges, const std::map<NodeId, QuantisedWeights>& weights) const;

 private:
  bool needs_codes(NodeId reader, std::uint32_t input) const;
  bool tolerates_codes(const Node& reader) const;
  void visit(ValueId value);
  ValueId leader_of(ValueId value) const;
  /// By leader.
  std::map<ValueId, Encoding> choose_encodings(const Ranges& ranges) const;

  const Graph& graph_;
  std::set<NodeId> layers_;
  DType codes_;
  std::map<ValueId, int> tensors_;
  /// Those of `tensors_` whose floats nothing reads.
  std::set<ValueId> narrow_;
  /// Leads from a tensor to one that shares its scale.
  std::map<ValueId, ValueId> leaders_;
};

/// The range that the user gave for a tensor, or for all those that it is moved from.
std::optional<ValueRange> given_range(const Graph& graph, ValueId value, const ValueRanges& given);
/// `range` without the part that the tensor's own definition rules out, as a ReLU's does.
ValueRange reachable(const Graph& graph, ValueId value, ValueRange range);
/// For bytes that are only cast and scaled: the range whose codes they are.
std::optional<ValueRange> range_of_bytes(const Graph& graph, ValueId value);

}  // namespace ferrule
