#include "engine/decoder_phases.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"

namespace ferrule {
namespace {

enum class Length : std::uint8_t { fresh, past, total };

struct Axis {
  std::size_t input = 0;
  int axis = 0;
  Length length = Length::fresh;
};

/// Keys and values come in pairs, and go out as they came in.
bool is_cache(const Graph& graph, const TensorType& type) {
  const auto is_like = [&](const Port& port) {
    const TensorType& other = graph.type(port.value);
    return other.dtype == type.dtype && std::ranges::equal(other.shape, type.shape, may_equal);
  };
  const std::int64_t inputs = std::ranges::count_if(graph.inputs(), is_like);
  return is_float(type.dtype) && type.shape.rank() >= 3 && inputs >= 2 &&
         std::ranges::count_if(graph.outputs(), is_like) >= inputs;
}

std::vector<Axis> lengths_of(const Graph& graph) {
  std::vector<Axis> axes;
  for (std::size_t input = 0; input < graph.inputs().size(); ++input) {
    const auto& [name, value] = graph.inputs()[input];
    const TensorType& type = graph.type(value);
    for (int axis = 1; axis < type.shape.rank(); ++axis) {
      if (is_known(type.shape[axis])) continue;
      const bool covers_all = axis + 1 == type.shape.rank() && name.find("mask") != std::string::npos;
      axes.push_back({input, axis, covers_all ? Length::total : is_cache(graph, type) ? Length::past : Length::fresh});
    }
  }
  return axes;
}

}  // namespace

std::vector<Types> decoder_phases(const Graph& graph, const Types& usual) {
  constexpr std::int64_t usual_prompt = 64;
  constexpr std::int64_t usual_past = 256;
  const std::vector<Axis> axes = lengths_of(graph);
  const auto fresh = std::ranges::find(axes, Length::fresh, &Axis::length);
  const auto past = std::ranges::find(axes, Length::past, &Axis::length);
  if (fresh == axes.end() || past == axes.end()) return {};
  const auto given = [&](const Axis& one, std::int64_t otherwise) {
    const std::int64_t extent = usual[one.input].shape[one.axis];
    return extent > 1 ? extent : otherwise;
  };
  const auto with = [&](std::int64_t tokens, std::int64_t seen) {
    Types types = usual;
    for (const auto& [input, axis, length] : axes)
      types[input].shape[axis] = length == Length::fresh ? tokens : length == Length::past ? seen : seen + tokens;
    return types;
  };
  return {with(1, given(*past, usual_past)), with(given(*fresh, usual_prompt), 0)};
}

}  // namespace ferrule
