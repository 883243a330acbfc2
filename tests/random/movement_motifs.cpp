// Layers that only move elements, which a plan turns into views and elided copies.
#include <algorithm>
#include <numeric>

#include "maker.hpp"

namespace ferrule::testing {
namespace {

Id transpose(Maker& m, Id x) {
  const int rank = m.shape(x).rank();
  require(rank >= 2);
  Integers order(rank);
  std::iota(order.begin(), order.end(), 0);
  const int first = m.one_in(4) ? 0 : 1;
  if (m.one_in(2)) {
    std::rotate(order.begin() + first, m.one_in(2) ? order.begin() + first + 1 : order.end() - 1, order.end());
  } else {
    for (int axis = rank - 1; axis > first; --axis) std::swap(order[axis], order[m.between(first, axis)]);
  }
  const Id y = m("Transpose", {x}, {{"perm", order}});
  if (!m.one_in(3)) return y;
  Integers back(rank);
  for (int axis = 0; axis < rank; ++axis) back[order[axis]] = axis;
  const Id inner = m.share(m.among({activation, arithmetic, along_axes, movement})(m, m.share(y)));
  return m("Transpose", {inner}, {{"perm", back}});
}

std::int64_t divisor_of(Maker& m, std::int64_t number) {
  std::int64_t divisor = m.between(1, std::clamp<std::int64_t>(number, 1, 16));
  while (number % divisor != 0) --divisor;
  return divisor;
}

Id reshape(Maker& m, Id x) {
  const Shape shape = m.shape(x);
  require(shape.count() > 0);
  const std::int64_t kept = m.below(std::max(shape.rank(), 1));
  Integers target(kept, 0);
  std::int64_t left = Shape(std::span(shape.begin() + kept, shape.end())).count();
  for (std::int64_t more = m.below(4); more > 0 && target.size() < 5; --more) {
    left /= target.emplace_back(divisor_of(m, left));
  }
  target.insert(target.begin() + m.between(kept, std::ssize(target)), -1);
  if (kept == 0 || !m.one_in(3)) return m("Reshape", {x, m.list(target)});
  const Id leading = m("Slice", {m("Shape", {x}), m.list({0}), m.list({kept})});
  return m("Reshape", {x, m("Concat", {leading, m.list({target.begin() + kept, target.end()})}, {{"axis", 0}})});
}

Id slice(Maker& m, Id x) {
  const int axis = m.axis_of(x);
  const std::int64_t extent = m.shape(x)[axis];
  const std::int64_t step = m.among({1, 1, 1, 1, 2, 3, -1, -2});
  const std::int64_t low = m.one_in(3) ? 0 : m.one_in(3) ? extent / 2 : m.below(extent);
  const std::int64_t high = m.one_in(3) ? INT64_MAX : m.between(low, extent);
  return m("Slice", {x, m.list({step > 0 ? low : high}), m.list({step > 0 ? high : low - extent - 1}), m.list({axis}),
                     m.list({step})});
}

Id concat(Maker& m, Id x) {
  const int axis = m.shape(x).rank() == 4 && m.one_in(2) ? 1 : m.axis_of(x);
  const auto fits = [&](Shape other) {
    if (other.rank() != m.shape(x).rank()) return false;
    other[axis] = m.shape(x)[axis];
    return other == m.shape(x);
  };
  Ids parts{x};
  for (std::int64_t more = m.between(1, 3); more > 0; --more) {
    Shape own = m.shape(x);
    own[axis] = m.below(9);
    Id part = m.one_in(6) ? m.weights(own) : m.one_in(6) ? m.input(own) : m.one_in(3) ? absent : m.earlier(fits);
    if (part == absent) part = m.share(activation(m, x));
    parts.insert(parts.begin() + m.between(0, std::ssize(parts)), part);
  }
  return m("Concat", parts, {{"axis", axis}});
}

Id split(Maker& m, Id x) {
  const int axis = m.axis_of(x);
  const std::int64_t extent = m.shape(x)[axis];
  const std::int64_t first = m.one_in(2) ? extent / 2 : m.below(extent);
  const Ids parts = m.several("Split", {x, m.list({first, extent - first})}, {{"axis", axis}}, 2);
  if (first > 0) m.share(parts[0]);
  if (m.one_in(2)) return parts[1];
  const Id changed = m.among({activation, arithmetic, window})(m, parts[1]);
  return m("Concat", m.one_in(2) ? Ids{parts[0], changed} : Ids{changed, parts[0], parts[1]}, {{"axis", axis}});
}

/// Two slices side by side, which make up the tensor again or narrowly fail to.
Id rejoin(Maker& m, Id x) {
  const int axis = m.axis_of(x);
  const std::int64_t extent = m.shape(x)[axis];
  const std::int64_t middle = m.below(extent);
  const auto cut = [&](Id source, std::int64_t start, std::int64_t end) {
    start += m.one_in(8) ? m.among({-1, 1}) : 0;
    end += m.one_in(8) ? m.among({-1, 1}) : 0;
    return m("Slice", {source, m.list({start}), m.list({end}), m.list({axis}), m.list({m.one_in(10) ? 2 : 1})});
  };
  Ids parts{cut(x, 0, middle), cut(m.one_in(8) ? activation(m, x) : x, middle, extent)};
  if (m.one_in(8)) std::swap(parts[0], parts[1]);
  if (m.one_in(2)) parts.push_back(activation(m, parts[1]));
  return m("Concat", parts, {{"axis", m.one_in(8) ? m.axis_of(x) : axis}});
}

/// Shifts of a product's rows, among other moves.
Id roll(Maker& m, Id x) {
  const std::int64_t width = m.among({32, 36, 40});
  require(m.shape(x).rank() >= 2);
  m.afford(m.shape(x).count() * width);
  x = m("MatMul", {x, m.filters({m.shape(x)[-1], width}, m.shape(x)[-1])});
  for (std::int64_t left = m.between(1, 3); left > 0; --left) {
    const int axis = m.axis_of(x);
    const Id middle = m.list({m.between(-2, 3)});
    x = m("Concat",
          {m("Slice", {x, middle, m.list({INT64_MAX}), m.list({axis})}),
           m("Slice", {x, m.list({0}), middle, m.list({axis})})},
          {{"axis", axis}});
    if (m.one_in(8)) m.share(x);
    if (m.one_in(3)) x = m.among({transpose, reshape, slice})(m, x);
    if (m.one_in(4)) x = m("Reshape", {x, m.list({0, -1, m.shape(x)[-1]})});
  }
  return x;
}

Id pad(Maker& m, Id x) {
  const int rank = m.shape(x).rank();
  const std::string mode = m.among({"constant", "constant", "constant", "reflect", "edge", "wrap"});
  Integers pads(2 * static_cast<std::size_t>(rank));
  for (int i = 0; i < 2 * rank; ++i) {
    if (m.one_in(i % rank < 2 && rank > 2 ? 8 : 1)) pads[i] = m.between(mode == "constant" && m.one_in(6) ? -1 : 0, 2);
  }
  const Id y = m("Pad", {x, m.list(pads), m.one_in(4) ? m.number(0.5) : absent}, {{"mode", mode}});
  return rank >= 3 && m.one_in(2) ? window(m, y) : y;
}

Id repeat(Maker& m, Id x) {
  const bool tiles = m.one_in(2);
  Integers times = !tiles && m.one_in(3) ? Integers{2} : Integers{};
  for (const std::int64_t extent : m.shape(x))
    times.push_back(extent == 1 || (tiles && m.one_in(3)) ? m.between(1, 3) : 1);
  return m(tiles ? "Tile" : "Expand", {x, m.list(times)});
}

Id scatter(Maker& m, Id x) {
  const int axis = m.axis_of(x);
  Shape places = m.shape(x);
  // Where two updates meet, only a reduction defines the result.
  const std::string reduction = m.among({"none", "add", "max"});
  places[axis] = reduction == "none" ? 1 : m.between(1, 4);
  return m("ScatterElements", {x, m.indices(places, m.shape(x)[axis]), m.input(places)},
           {{"axis", axis}, {"reduction", reduction}});
}

}  // namespace

Id movement(Maker& m, Id x) {
  // Views of views, sometimes more than a plan follows.
  for (std::int64_t left = m.one_in(5) ? m.among({1, 2, 3, 30}) : 0; left > 0; --left) {
    const Id y = m.among({transpose, reshape, slice})(m, x);
    if (m.shape(y).count() * 3 > m.shape(x).count()) x = y;
  }
  switch (m.below(12)) {
    case 0:
      return m.one_in(2) ? m("Unsqueeze", {x, m.list({m.between(0, m.shape(x).rank())})})
                         : m("Squeeze", {x, m.list({m.axis_of(x)})});
    case 1:
      return m.among({repeat, pad})(m, x);
    default:
      return m.among({transpose, transpose, reshape, reshape, slice, slice, concat, concat, split, rejoin, roll, pad})(
          m, x);
  }
}

Id indexing(Maker& m, Id x) {
  const int axis = m.axis_of(x);
  Shape shape = m.shape(x);
  const std::int64_t extent = shape[axis];
  switch (m.below(10)) {
    case 0:
      shape[axis] = m.between(1, 5);
      return m("GatherElements", {x, m.indices(shape, extent)}, {{"axis", axis}});
    case 1:
      return m("GatherND", {x, m.indices({m.between(1, 4), 1}, shape[0])});
    case 2:
      return scatter(m, x);
    case 3:
      return m.several("TopK", {x, m.list({m.between(1, extent)})}, {{"axis", axis}, {"largest", m.below(2)}}, 2)[0];
    case 4:
      return m("GatherElements", {x, m(m.among({"ArgMax", "ArgMin"}), {x}, {{"axis", axis}})}, {{"axis", axis}});
    case 5:
      return m("Trilu", {x, m.constant(scalar_tensor(DType::i64, m.real(-3, 3)))}, {{"upper", m.below(2)}});
    case 6:
      // The data decides the shape, so a stage ends here.
      return m("Compress", {x, m("Greater", {m.input({extent}), m.number(-0.5)})}, {{"axis", axis}});
    default:
      return m("Gather", {x, m.indices(m.among({Shape{}, Shape{2}, Shape{m.between(1, 9)}, Shape{2, 3}}), extent)},
               {{"axis", axis}});
  }
}

}  // namespace ferrule::testing
