// The table of ONNX operators. Each lower_*.cpp holds one family's rows.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "graph/graph.hpp"

namespace ferrule::onnx {

class Layer;

inline constexpr std::int64_t newest_opset = 29;

struct OperatorRow {
  /// Outside the standard domain, the domain and a dot come first.
  std::string_view name;
  ValueIds (*lower)(Layer& node);
  /// Its outputs hold elements of input 0, so they keep a narrow type.
  bool moves_elements = false;
  /// Its inputs and captures may be sequences.
  bool reads_sequences = false;
};
using OperatorRows = std::span<const OperatorRow>;

/// Sorted by name.
OperatorRows operators();
/// Null if there is none.
const OperatorRow* find_operator(std::string_view domain, std::string_view type);
/// What to do about an operator that is left out on purpose. It may be empty.
std::string advice(std::string_view domain, std::string_view type);

OperatorRows elementwise_operators();
OperatorRows shape_operators();
OperatorRows network_operators();
OperatorRows reduction_operators();
OperatorRows indexing_operators();
OperatorRows sampling_operators();
OperatorRows signal_operators();
OperatorRows control_operators();
OperatorRows recurrent_operators();
OperatorRows quantised_operators();
OperatorRows attention_operators();
OperatorRows microsoft_operators();
OperatorRows einsum_operators();
OperatorRows sequence_operators();
OperatorRows plugin_operators();
OperatorRows random_operators();
OperatorRows fused_operators();
OperatorRows block_quantised_operators();

}  // namespace ferrule::onnx
