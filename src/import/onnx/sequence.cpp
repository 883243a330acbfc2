#include "import/onnx/sequence.hpp"

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "import/onnx/subgraph.hpp"
#include "import/recipes.hpp"
#include "ops/indexing.hpp"
#include "ops/sequence.hpp"

namespace ferrule::onnx {
namespace {

using Form = Sequence::Form;

constexpr std::int64_t row_length = 1 + Shape::max_rank;

ValueId values_of(const Sequence& sequence) { return sequence.parts[0]; }
ValueId table_of(const Sequence& sequence) { return sequence.parts[1]; }

int rank_of(const Builder& node, ValueId x) {
  return node.graph().shape(x).has_rank() ? node.rank(x) : Sequence::mixed_ranks;
}

Sequence packed_nothing(Builder& node, DType dtype) {
  return {.form = Form::packed,
          .parts = {node.constant(Tensor(dtype, {0})), node.constant(Tensor(DType::i64, {0, row_length}))}};
}

Sequence packed_list(Builder& node, const ValueIds& elements) {
  const ValueId ones = node.integers(Integers(Shape::max_rank, 1));
  ValueIds values;
  ValueIds rows;
  int rank = Sequence::no_elements;
  for (const ValueId element : elements) {
    const ValueId extents = node.shape_of(element);
    rows.push_back(node.slice(node.concat({node.shape_of(extents), extents, ones}), 0, 0, row_length));
    values.push_back(as_vector(node, element));
    rank = common_rank(rank, rank_of(node, element));
  }
  return {.form = Form::packed,
          .parts = {node.concat(values), node.reshape(node.concat(rows), {-1, row_length})},
          .rank = rank};
}

Sequence packed_split(Builder& node, const Sequence& split) {
  Sequence result = packed_nothing(node, node.dtype(split.parts[0]));
  const auto append = [&](Builder& body, ValueId trip, const ValueIds& carried, const ValueIds& captures) {
    Sequence source = split;
    source.parts = captures;
    const Sequence longer =
        with_element(body, {.form = Form::packed, .parts = carried}, element_at(body, source, trip));
    result.rank = longer.rank;
    return longer.parts;
  };
  result.parts = repeat(node, length_of(node, split), ValueIds(result.parts), split.parts, append);
  return result;
}

/// 0, and then the running totals of a vector.
ValueId running_totals(Builder& node, ValueId sizes) {
  return node.add(Cumulative{}, {node.concat({node.integers({0}), sizes}), node.integer(0)});
}

/// Where the elements at `places` start among the values. The place after the last is allowed.
ValueId offset_of(Builder& node, const Sequence& sequence, ValueId places) {
  const ValueId extents = node.slice(table_of(sequence), 1, 1, row_length);
  return node.gather(running_totals(node, node.reduce(Reduce::Mode::product, extents, {1}, false)), places);
}

/// A position counted from the front, as a vector of one.
ValueId place_of(Builder& node, const Sequence& sequence, ValueId position) {
  const ValueId place = node.reshape(node.cast(position, DType::i64), {1});
  return node.where(node.binary(Function::less, place, 0), sum(node, place, length_of(node, sequence)), place);
}

/// The same while importing, among `count` places of which the last `spare` lie past the end. Nothing if the sequence
/// is no list, or the position is computed.
std::optional<std::int64_t> known_place(Builder& node, const Sequence& sequence, ValueId position, int spare = 0) {
  const std::int64_t count = std::ssize(sequence.parts) + spare;
  const Tensor known = position == ValueId::none ? integer_tensor({count - 1}) : node.known(position);
  if (sequence.form != Form::list || !known) return std::nullopt;
  const Integers stated = read_integers(known);
  require(stated.size() == 1 && stated[0] >= spare - count && stated[0] < count,
          "its position must lie in the sequence");
  return stated[0] < 0 ? stated[0] + count - spare : stated[0];
}

/// Puts the packed `middle` in the place of the elements [first, last).
Sequence spliced(Builder& node, Sequence sequence, ValueId first, ValueId last, const Sequence& middle) {
  const auto splice = [&](ValueId x, ValueId from, ValueId to, ValueId part) {
    return node.concat({slice_between(node, x, 0, node.integers({0}), from), part,
                        slice_between(node, x, 0, to, node.integers({to_the_end}))});
  };
  sequence.parts = {
      splice(values_of(sequence), offset_of(node, sequence, first), offset_of(node, sequence, last), values_of(middle)),
      splice(table_of(sequence), first, last, table_of(middle))};
  return sequence;
}

/// The extents in a row of the table.
ValueId extents_in(Builder& node, const Sequence& sequence, ValueId row) {
  const ValueId rank = sequence.rank >= 0 ? node.integers({sequence.rank}) : node.slice(row, 0, 0, 1);
  return slice_between(node, node.slice(row, 0, 1, row_length), 0, node.integers({0}), rank);
}

/// Joins elements of the shapes [before..., length, after...], which differ only in their `lengths`. So the values are
/// rows of the shape `after`, and the result takes them in another order.
ValueId interleaved(Builder& node, ValueId values, ValueId before, ValueId lengths, ValueId after) {
  const ValueId starts = running_totals(node, lengths);
  const ValueId total = node.slice(starts, 0, -1, to_the_end);
  if (node.graph().shape(before) == Shape{0}) return reshape_from(node, values, {total, after});

  // The element that each place along the axis comes from is the number of elements that end at or before it.
  const ValueId ends = node.slice(starts, 0, 1, to_the_end);
  const ValueId marks =
      node.add(ScatterElements{0, ScatterMode::add}, {filled(node, DType::i64, 0, node.binary(Function::add, total, 1)),
                                                      ends, filled(node, DType::i64, 1, node.shape_of(ends))});
  const ValueId sources = node.slice(node.add(Cumulative{}, {marks, node.integer(0)}), 0, 0, -1);
  const ValueId outer = node.reduce(Reduce::Mode::product, before, {0}, true);
  const ValueId first_rows = sum(node, positions(node, total),
                                 product(node, node.gather(starts, sources), node.binary(Function::sub, outer, 1)));
  const ValueId order =
      sum(node, first_rows, product(node, node.unsqueeze(positions(node, outer), {1}), node.gather(lengths, sources)));
  const ValueId rows = reshape_from(node, values, {product(node, outer, total), after});
  return reshape_from(node, node.gather(rows, as_vector(node, order)), {before, total, after});
}

ValueId concatenated_packed(Builder& node, const Sequence& sequence, std::int64_t axis, bool stacks) {
  require(sequence.rank != Sequence::no_elements, "the sequence must have elements");
  const ValueId table = table_of(sequence);
  const ValueId extents = extents_in(node, sequence, node.reshape(node.gather(table, node.integer(0)), {row_length}));
  const int added = stacks ? 1 : 0;
  if (sequence.rank >= 0) axis = normalise_axis(axis, sequence.rank + added);
  require(axis >= -Shape::max_rank && axis < Shape::max_rank, "its axis must be one of the result's");
  const ValueId at = axis >= 0 ? node.integers({axis}) : sum(node, node.shape_of(extents), node.integer(axis + added));
  const ValueId next = axis >= 0 ? node.integers({axis + 1 - added}) : node.binary(Function::add, at, 1 - added);
  const ValueId lengths =
      stacks ? filled(node, DType::i64, 1, node.extent(table, 0)) : as_vector(node, node.gather(table, next, 1));
  const ValueId before = axis == 0 ? node.integers({}) : slice_between(node, extents, 0, node.integers({0}), at);
  return interleaved(node, values_of(sequence), before, lengths,
                     slice_between(node, extents, 0, next, node.integers({to_the_end})));
}

}  // namespace

int common_rank(int a, int b) {
  if (a == Sequence::no_elements || a == b) return b;
  return b == Sequence::no_elements ? a : Sequence::mixed_ranks;
}

Sequence split_into_sequence(Builder& node, ValueId whole, std::int64_t axis, ValueId sizes, bool drops_axis) {
  const ValueId starts = node.rank(sizes) == 0 ? node.add(Range{}, {node.integer(0), node.extent(whole, axis), sizes})
                                               : node.add(Cumulative{.exclusive = true}, {sizes, node.integer(0)});
  return {
      .form = Form::split, .parts = {whole, starts, sum(node, starts, sizes)}, .axis = axis, .drops_axis = drops_axis};
}

// NOLINTBEGIN(misc-no-recursion): packing a split reads only the split and packed forms, which pack nothing.
Sequence packed(Builder& node, const Sequence& sequence) {
  if (sequence.form == Form::packed) return sequence;
  if (sequence.form == Form::split) return packed_split(node, sequence);
  return sequence.parts.empty() ? packed_nothing(node, sequence.dtype) : packed_list(node, sequence.parts);
}

ValueId length_of(Builder& node, const Sequence& sequence) {
  if (sequence.form == Form::list) return node.integer(std::ssize(sequence.parts));
  return as_scalar(node, node.extent(sequence.parts[1], 0));
}

ValueId element_at(Builder& node, const Sequence& sequence, ValueId position) {
  if (const auto place = known_place(node, sequence, position)) return sequence.parts[*place];
  if (sequence.form == Form::split) {
    const auto bound = [&](ValueId bounds) { return node.gather(bounds, node.reshape(position, {1})); };
    const ValueId part =
        slice_between(node, sequence.parts[0], sequence.axis, bound(sequence.parts[1]), bound(sequence.parts[2]));
    return sequence.drops_axis ? node.squeeze(part, {sequence.axis}) : part;
  }
  const Sequence all = packed(node, sequence);
  const ValueId extents = extents_in(node, all, node.reshape(node.gather(table_of(all), position), {row_length}));
  const ValueId start = offset_of(node, all, place_of(node, all, position));
  const ValueId end = sum(node, start, node.reduce(Reduce::Mode::product, extents, {0}, true));
  return node.reshape_to(slice_between(node, values_of(all), 0, start, end), extents);
}

Sequence with_element(Builder& node, Sequence sequence, ValueId element, ValueId position) {
  if (const auto place = known_place(node, sequence, position, 1)) {
    sequence.parts.insert(sequence.parts.begin() + *place, element);
    return sequence;
  }
  Sequence all = packed(node, sequence);
  // Exporters often leave an empty sequence with the default type.
  if (all.rank == Sequence::no_elements) all.parts[0] = node.cast(values_of(all), node.dtype(element));
  const Sequence single = packed_list(node, {element});
  all.rank = common_rank(all.rank, single.rank);
  if (position != ValueId::none) {
    const ValueId place = place_of(node, all, position);
    return spliced(node, all, place, place, single);
  }
  for (std::size_t i = 0; i < all.parts.size(); ++i) all.parts[i] = node.concat({all.parts[i], single.parts[i]});
  return all;
}
// NOLINTEND(misc-no-recursion)

Sequence without_element(Builder& node, Sequence sequence, ValueId position) {
  if (const auto place = known_place(node, sequence, position)) {
    sequence.dtype = node.dtype(sequence.parts[*place]);
    sequence.parts.erase(sequence.parts.begin() + *place);
    return sequence;
  }
  const Sequence all = packed(node, sequence);
  const ValueId place = place_of(node, all, position != ValueId::none ? position : node.integer(-1));
  return spliced(node, all, place, node.binary(Function::add, place, 1),
                 packed_nothing(node, node.dtype(values_of(all))));
}

ValueId concatenated(Builder& node, const Sequence& sequence, std::int64_t axis, bool stacks) {
  if (sequence.form == Form::list) {
    ValueIds elements = sequence.parts;
    for (ValueId& element : elements) element = stacks ? node.unsqueeze(element, {axis}) : element;
    return node.concat(elements, axis);
  }
  if (sequence.form == Form::split && stacks == sequence.drops_axis) {
    const ValueId whole = sequence.parts[0];
    if (stacks) return move_axis(node, whole, sequence.axis, axis);
    if (normalise_axis(axis, node.rank(whole)) == normalise_axis(sequence.axis, node.rank(whole))) return whole;
  }
  return concatenated_packed(node, packed(node, sequence), axis, stacks);
}

}  // namespace ferrule::onnx
