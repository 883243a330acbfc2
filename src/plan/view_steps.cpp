#include "plan/view_steps.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "graph/open_graph.hpp"

namespace ferrule {
namespace {

using Numbers = std::span<const std::int64_t>;

Partial derive_starts(const Graph& graph, const Partial& arguments, Sizes::Formula formula, std::uint64_t key = 0) {
  Sizes none;
  return (graph.sizes() ? *graph.sizes() : none).derive(arguments, std::move(formula), Sizes::Kind::integer, key);
}

/// `numbers` are the input's extents, and then lists of these lengths: the starts, ends, axes and steps.
std::vector<Slice::Range> ranges_in(Numbers numbers, int rank, const std::array<std::size_t, 4>& lengths) {
  std::array<Integers, 4> lists;
  Numbers rest = numbers.subspan(rank);
  for (std::size_t i = 0; i < lists.size(); rest = rest.subspan(lengths[i++]))
    lists[i].assign(rest.begin(), rest.begin() + static_cast<std::ptrdiff_t>(lengths[i]));
  return Slice::ranges(Shape(numbers.first(rank)), lists[0], lists[1], lists[2], lists[3]);
}

}  // namespace

std::vector<ViewStep> part_steps(const Graph& graph, const ValueIds& parts, int axis) {
  constexpr std::uint64_t key = 1;
  const auto sum = [](Numbers terms, Integers& results) { results.push_back(terms[0] + terms[1]); };
  std::vector<ViewStep> steps;
  Size start{true, 0};
  for (const ValueId part : parts) {
    const Shape extents = graph.extents(part);
    if (!steps.empty()) start = derive_starts(graph, {start, sizes_of(steps.back().argument)[axis]}, sum, key)[0];
    steps.push_back(
        {ViewStep::Kind::slice, extents, Shape::filled(extents.rank(), 0), Shape::filled(extents.rank(), 1)});
    steps.back().starts[axis] = start.value;
  }
  return steps;
}

std::optional<ViewStep> slice_step(const Graph& graph, const Node& node) {
  if (!node.op.is<Slice>()) return std::nullopt;
  const Shape& input = graph.shape(node.input(0));
  Partial arguments = sizes_of(graph.extents(node.input(0)));
  Integers numbers(input.begin(), input.end());
  std::array<std::size_t, 4> lengths{};
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    const ValueId list = node.input(i + 1);
    if (list == ValueId::none) continue;
    if (!example_of(graph, list)) return std::nullopt;
    const Integers example = read_integers(example_of(graph, list).tensor());
    const auto* size_value = graph.producer_as<SizeValue>(list);
    for (std::size_t at = 0; at < example.size(); ++at) {
      arguments.push_back(size_value != nullptr ? size_value->elements[at] : Size{true, example[at]});
      // A view's axes and steps stay as they are.
      if (size_value != nullptr && i >= 2) graph.sizes()->fix(arguments.back());
    }
    numbers.insert(numbers.end(), example.begin(), example.end());
    lengths[i] = example.size();
  }
  const auto starts = [rank = input.rank(), lengths](Numbers given, Integers& results) {
    for (const Slice::Range& range : ranges_in(given, rank, lengths)) results.push_back(range.start);
  };
  const std::uint64_t key = hash_bytes(lengths.data(), sizeof lengths);
  ViewStep step{ViewStep::Kind::slice, graph.extents(node.output()),
                extents_of(derive_starts(graph, arguments, starts, key))};
  for (const Slice::Range& range : ranges_in(numbers, input.rank(), lengths)) step.steps.push_back(range.step);
  return step;
}

ViewStep cut_step(const Graph& graph, ValueId value, const Shape& cut) {
  const Shape& whole = graph.shape(value);
  if (cut == whole) return {ViewStep::Kind::reshape, graph.extents(value)};
  const auto axis = static_cast<int>(std::ranges::mismatch(whole, cut).in1 - whole.begin());
  const auto extents = [axis, part = cut[axis + 1]](std::span<const Shape> shapes) {
    Integers parts(shapes[0].begin(), shapes[0].end());
    if (parts[axis] % part != 0) fail(ErrorCode::invalid_shape, "an axis cannot be cut evenly");
    parts[axis] /= part;
    parts.insert(parts.begin() + axis + 1, part);
    return parts;
  };
  return {ViewStep::Kind::reshape, extents_of(derive(graph, {value}, extents))};
}

}  // namespace ferrule
