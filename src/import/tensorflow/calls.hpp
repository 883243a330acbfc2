// Which functions a node calls, and the limit on what inlining them may take.
#pragma once

#include "import/tensorflow/graph_def.hpp"

namespace ferrule::tensorflow {

struct Call {
  enum class Kind : std::uint8_t { none, plain, choice, loop };
  Kind kind = Kind::none;
  /// A choice has those for false and for true; a loop has its test and its body. The file may lack them.
  std::vector<std::string_view> functions;
};

Call call_of(const NodeDef& node, const GraphDef& graph);

/// What a copy of `node` counts towards the limit, apart from the text of its inputs.
std::size_t bytes_without_input_names(const NodeDef& node);
/// Throws ErrorCode::limit_exceeded if inlined nodes of this size are too many.
void check_inlined_bytes(std::size_t bytes);

/// Refuses, without copying a node, functions that call themselves or whose own nodes would pass the limit.
void check_calls(const GraphDef& graph);

}  // namespace ferrule::tensorflow
