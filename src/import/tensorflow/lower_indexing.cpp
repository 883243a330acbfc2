// Operators that count, gather, scatter and sort.
#include <algorithm>

#include "import/tensorflow/layer.hpp"
#include "ops/indexing.hpp"
#include "ops/select.hpp"
#include "ops/sequence.hpp"

namespace ferrule::tensorflow {
namespace {

/// The length is worked out in the bounds' own type, so in float32 three steps of 0.1 reach 0.3.
ValueIds range(Layer& node) {
  Builder& b = node.b;
  const DType dtype = b.dtype(node[0]);
  if (!is_float(dtype)) return {b.add(Range{}, {node[0], node[1], node[2]})};
  const ValueId count = b.unary(Function::ceil, quotient(b, difference(b, node[1], node[0]), node[2]));
  return {sum(b, product(b, b.cast(positions(b, count), dtype), node[2]), node[0])};
}

ValueIds gather_nd(Layer& node) { return {node.b.add(GatherND{}, {node[0], node.int64s(1)})}; }
ValueIds where(Layer& node) { return {node.b.transpose(node.b.add(NonZero{}, {node[0]}), {1, 0})}; }

ValueIds lin_space(Layer& node) {
  Builder& b = node.b;
  const DType dtype = b.dtype(node[0]);
  const ValueId gaps = b.binary(Function::max, b.binary(Function::sub, b.cast(node[2], dtype), 1), 1);
  const ValueId step = quotient(b, difference(b, node[1], node[0]), gaps);
  return {sum(b, product(b, b.cast(positions(b, node.int64s(2)), dtype), step), node[0])};
}

ValueIds gather(Layer& node) {
  Builder& b = node.b;
  std::int64_t axis = node.inputs.size() > 2 ? node.integer(2, "axis") : node.def.integer("axis");
  std::int64_t shared = node.def.integer("batch_dims");
  if (shared == 0) return {b.gather(node[0], node[1], axis)};
  const int rank = b.rank(node[1]);
  axis = normalise_axis(axis, b.rank(node[0]));
  shared += shared < 0 ? rank : 0;
  require(shared >= 0 && shared <= std::min<std::int64_t>(axis, rank), "`batch_dims` must lie before the axis");
  // The axes between the shared ones and `axis` step aside, and return before those of the indices.
  ValueId x = b.add(GatherND{shared}, {move_axis(b, node[0], axis, shared), b.unsqueeze(node.int64s(1), {-1})});
  for (std::int64_t i = 0; i < axis - shared; ++i) x = move_axis(b, x, rank + i, shared + i);
  return {x};
}

template <ScatterMode mode>
ValueIds tensor_scatter(Layer& node) {
  return {node.b.add(ScatterND{mode}, {node[0], node.int64s(1), node[2]})};
}

ValueIds scatter_nd(Layer& node) {
  Builder& b = node.b;
  return {b.add(ScatterND{ScatterMode::add}, {filled(b, b.dtype(node[1]), 0, node[2]), node.int64s(0), node[1]})};
}

ValueIds one_hot(Layer& node) {
  Builder& b = node.b;
  const ValueId is_hot = b.binary(Function::equal, b.unsqueeze(node.int64s(0), {-1}), positions(b, node.int64s(1)));
  const ValueId result = b.where(is_hot, node[2], node[3]);
  const std::int64_t axis = node.def.integer("axis", -1);
  return {axis == -1 ? result : move_axis(b, result, -1, axis)};
}

ValueIds top_k(Layer& node) {
  Builder& b = node.b;
  const ValueId k = node.inputs.size() > 1 ? as_vector(b, node.int64s(1)) : b.integers({node.def.integer("k")});
  const ValueIds best = b.add_all(TopK{}, {node[0], k});
  return {best[0], b.cast(best[1], node.def.dtype("index_type", DType::i32))};
}

/// Keeps so many diagonals below and above the main one; a negative number keeps all.
ValueIds band_part(Layer& node) {
  Builder& b = node.b;
  const auto along = [&](std::int64_t axis) { return positions(b, b.extent(node[0], axis)); };
  const ValueId below = difference(b, b.unsqueeze(along(-2), {1}), along(-1));
  const auto within = [&](ValueId distance, ValueId most) {
    return b.binary(Function::logical_or, b.binary(Function::less, most, 0),
                    b.binary(Function::less_equal, distance, most));
  };
  const ValueId kept = b.binary(Function::logical_and, within(below, node.int64s(1)),
                                within(b.unary(Function::neg, below), node.int64s(2)));
  return {b.where(kept, node[0], b.scalar_like(node[0], 0))};
}

/// Reverses the first so many steps of each sequence.
ValueIds reverse_sequence(Layer& node) {
  Builder& b = node.b;
  const int batch = normalise_axis(node.def.integer("batch_dim"), b.rank(node[0]));
  const int time = normalise_axis(node.def.integer("seq_dim"), b.rank(node[0]));
  require(batch != time, "`batch_dim` and `seq_dim` must differ");
  const int later = time < batch ? time + 1 : time;
  const ValueId x = move_axis(b, move_axis(b, node[0], batch, 0), later, 1);
  const ValueId steps = positions(b, b.extent(x, 1));
  const ValueId mirrored = difference(b, b.binary(Function::sub, b.unsqueeze(node.int64s(1), {1}), 1), steps);
  const ValueId sources = b.where(b.binary(Function::less, mirrored, 0), steps, mirrored);
  return {move_axis(b, move_axis(b, b.add(GatherND{1}, {x, b.unsqueeze(sources, {2})}), 1, later), 0, batch)};
}

ValueIds invert_permutation(Layer& node) {
  Builder& b = node.b;
  const Integers order = node.integers(0, "permutation");
  Integers inverse = count_up(0, std::ssize(order));
  std::ranges::sort(inverse, {}, [&](std::int64_t at) { return order[at]; });
  return {b.cast(b.integers(inverse), b.dtype(node[0]))};
}

constexpr auto rows = std::to_array<OperatorRow>({
    {"Gather", gather},
    {"GatherNd", gather_nd},
    {"GatherV2", gather},
    {"InvertPermutation", invert_permutation},
    {"LinSpace", lin_space},
    {"MatrixBandPart", band_part},
    {"OneHot", one_hot},
    {"Range", range},
    {"ReverseSequence", reverse_sequence},
    {"ScatterNd", scatter_nd},
    {"TensorScatterAdd", tensor_scatter<ScatterMode::add>},
    {"TensorScatterMax", tensor_scatter<ScatterMode::max>},
    {"TensorScatterMin", tensor_scatter<ScatterMode::min>},
    {"TensorScatterUpdate", tensor_scatter<ScatterMode::replace>},
    {"TopK", top_k},
    {"TopKV2", top_k},
    {"Where", where},
});

}  // namespace

OperatorRows index_operators() { return rows; }

}  // namespace ferrule::tensorflow
