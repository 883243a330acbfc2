// The table of TensorFlow operators. Each lower_*.cpp holds one family's rows.
#pragma once

#include <span>
#include <string_view>

#include "graph/graph.hpp"

namespace ferrule::tensorflow {

struct Layer;

struct OperatorRow {
  /// What it does with its first input.
  enum class Use : std::uint8_t {
    other,
    each_element,  ///< keeps its axes and its channels
    image,         ///< takes four axes, and keeps the channels
    convolution,
    matrix,
    list,  ///< it may be given a TensorArray or a TensorList
  };
  std::string_view name;
  /// Null for control flow, which Structure takes apart.
  ValueIds (*lower)(Layer& node) = nullptr;
  Use use = Use::other;
};
using Use = OperatorRow::Use;
using OperatorRows = std::span<const OperatorRow>;

/// Sorted by name.
OperatorRows operators();
/// Null if `rows`, which are sorted, have none of that name.
const OperatorRow* find_operator(OperatorRows rows, std::string_view name);
/// What to do about an operator that is left out on purpose. It may be empty.
std::string_view advice(std::string_view op);

OperatorRows source_operators();
OperatorRows math_operators();
OperatorRows shape_operators();
OperatorRows index_operators();
OperatorRows network_operators();
OperatorRows image_operators();
OperatorRows list_operators();
OperatorRows random_operators();

}  // namespace ferrule::tensorflow
