// Layers that compute with a tensor's extents, as exporters write them for open axes.
#include "maker.hpp"

namespace ferrule::testing {
namespace {

Id integer(Maker& m, std::int64_t value) { return m.constant(scalar_tensor(DType::i64, static_cast<double>(value))); }
Id extent_of(Maker& m, Id x, int axis) { return m("Gather", {m("Shape", {x}), integer(m, axis)}); }
Id as_list(Maker& m, Id scalar) { return m("Unsqueeze", {scalar, m.list({0})}); }
Id as_float(Maker& m, Id x) { return m("Cast", {x}, {{"to", m.onnx_type()}}); }
int any_axis(Maker& m, Id x) {
  require(m.shape(x).rank() > 0 && m.shape(x).count() > 0);
  return static_cast<int>(m.below(m.shape(x).rank()));
}

/// A vector that broadcasts along `axis` of `x`.
Id along(Maker& m, Id vector, Id x, int axis) {
  Integers shape(m.shape(x).rank() - axis, 1);
  shape[0] = -1;
  return m("Reshape", {vector, m.list(shape)});
}

Id add_positions(Maker& m, Id x) {
  const int axis = any_axis(m, x);
  const Id length = extent_of(m, x, axis);
  const Id start = m.one_in(2) ? integer(m, 0) : extent_of(m, x, any_axis(m, x));
  const Id positions = m("Range", {start, m("Add", {start, length}), integer(m, 1)});
  if (m.one_in(3)) {
    // As a decoder finds its last position.
    const Id count = m("Sub", {m("Gather", {positions, integer(m, -1)}), start});
    return m("Slice", {x, m.list({0}), as_list(m, count), m.list({axis})});
  }
  const Id table = m.one_in(2) ? m("Sin", {as_float(m, positions)}) : m("Gather", {m.weights({400}), positions});
  return m("Add", {x, along(m, table, x, axis)});
}

Id add_rows_of_table(Maker& m, Id x) {
  const int axis = any_axis(m, x);
  const Id rows =
      m("Slice", {m.weights({m.shape(x)[axis] + m.between(0, 9)}), m.list({0}), as_list(m, extent_of(m, x, axis))});
  return m("Mul", {x, along(m, rows, x, axis)});
}

Id divide_by_extent(Maker& m, Id x) {
  const Id count = as_float(m, extent_of(m, x, any_axis(m, x)));
  return m("Div", {x, m.one_in(2) ? count : m("Sqrt", {count})});
}

Id slice_by_extent(Maker& m, Id x) {
  const int axis = any_axis(m, x);
  const Id extent = extent_of(m, x, m.one_in(4) ? any_axis(m, x) : axis);
  const Id bound = as_list(m, m(m.among({"Div", "Sub", "Min", "Mod"}), {extent, integer(m, m.between(2, 4))}));
  const Id back = m("Slice", {x, bound, m.list({INT64_MAX}), m.list({axis})});
  const Id front = m("Slice", {x, m.list({0}), bound, m.list({axis})});
  return m.one_in(2) ? m("Concat", {back, front}, {{"axis", axis}}) : m.among({front, back});
}

Id merge_and_part(Maker& m, Id x) {
  require(m.shape(x).rank() >= 3 && m.shape(x).count() > 0);
  const Id rows = as_list(m, m("Mul", {extent_of(m, x, 0), extent_of(m, x, 1)}));
  const Id flat = m.share(m("Reshape", {x, m("Concat", {rows, m.list({-1})}, {{"axis", 0}})}));
  return m("Reshape", {m.among({activation, arithmetic})(m, flat), m("Shape", {x})});
}

Id pad_to_multiple(Maker& m, Id x) {
  const int axis = any_axis(m, x);
  const Id multiple = integer(m, m.among({2, 3, 4}));
  const Id missing = m("Mod", {m("Neg", {extent_of(m, x, axis)}), multiple});
  return m("Pad", {x, m("Concat", {m.list({0}), as_list(m, missing)}, {{"axis", 0}}), absent, m.list({axis})});
}

Id resize_to_extents(Maker& m, Id x) {
  require(m.shape(x).rank() == 4 && m.shape(x).count() > 0);
  const Id smaller =
      m("MaxPool", {x}, {{"kernel_shape", Integers{2, 2}}, {"strides", Integers{2, 2}}, {"ceil_mode", 1}});
  return m("Add",
           {x, m("Resize", {smaller, absent, absent, m("Shape", {x})}, {{"mode", m.among({"nearest", "linear"})}})});
}

Id join_with_repeats(Maker& m, Id x) {
  const int axis = any_axis(m, x);
  const Id one = m("Gather", {x, m.list({m.among({0, -1})})}, {{"axis", axis}});
  return m("Concat", {m("Expand", {m.one_in(2) ? one : m.number(0.5), m("Shape", {m.among({x, one})})}), x},
           {{"axis", axis}});
}

Id mask_the_future(Maker& m, Id x) {
  require(m.shape(x).rank() >= 2 && m.shape(x).count() > 0);
  const auto positions = [&](int axis) { return m("Range", {integer(m, 0), extent_of(m, x, axis), integer(m, 1)}); };
  const Id is_past = m("LessOrEqual", {positions(-1), m("Unsqueeze", {positions(-2), m.list({1})})});
  return m("Softmax", {m("Where", {is_past, x, m.number(-1e4)})});
}

}  // namespace

Id with_sizes(Maker& m, Id x) {
  return m.among({add_positions, add_rows_of_table, divide_by_extent, slice_by_extent, merge_and_part, pad_to_multiple,
                  resize_to_extents, join_with_repeats, mask_the_future})(m, x);
}

}  // namespace ferrule::testing
