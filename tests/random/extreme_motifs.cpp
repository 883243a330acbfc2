// Arithmetic that models rely on to the bit: epsilons, rounding tricks, exact quotients, zeros and masks.
#include <algorithm>
#include <cmath>

#include "maker.hpp"

namespace ferrule::testing {
namespace {

Tensor drawn(const TensorType& type, const std::function<double()>& draw) {
  Reals values(type.shape.count());
  std::ranges::generate(values, draw);
  return real_tensor(type, values);
}

Id moved(Maker& m, Id x) {
  switch (m.below(10)) {
    case 0:
      return m("Concat", {x, x}, {{"axis", 0}});
    case 1:
      return m("Gather", {x, m.list({1, 0, 0})});
    case 2:
      return m("Slice", {x, m.list({0}), m.list({2})});
    case 3:
      return m("Reshape", {m("Transpose", {x}), m.list({-1, m.shape(x)[1]})});
    default:
      return x;
  }
}

/// A function that shows the last digit of `x`.
Id decided(Maker& m, Id x) {
  switch (m.below(5)) {
    case 0:
      return m("Cast", {m("Clip", {x, m.number(-1000), m.number(1000)})}, {{"to", 7}});
    case 1:
      return m(m.among({"Equal", "Less", "GreaterOrEqual"}), {x, m.number(m.among({0, 1, 2}))});
    case 2:
      return m("Log", {m("Abs", {x})});
    default:
      return m(m.among({"Floor", "Ceil", "Round", "Sign"}), {x});
  }
}

Id constant_steps(Maker& m) {
  const double unit = m.among({1, 1, 41, 49, 255});
  const std::int64_t columns = m.between(2, 20);
  Id x = m.given(drawn({m.dtype(), {3, columns}}, [&] { return unit * static_cast<double>(m.between(-3, 9)); }));
  for (std::int64_t left = m.between(1, 4); left > 0; --left) {
    const bool scales = m.one_in(2);
    const auto draw = [&] {
      return scales ? m.among({unit, unit, 3.0, 0.1, 300.0, 1e-4, 0.5, 0.0, 1e20, 1e-20})
                    : m.among({1.0, 1.0, 0.5, 1e-8, 1e-4, 1536.0, 49152.0, 12582912.0});
    };
    const Id constant = m.constant(drawn({m.dtype(), m.one_in(4) ? Shape{columns} : Shape{}}, draw));
    x = moved(m, m(scales ? m.among({"Mul", "Div", "Div"}) : m.among({"Add", "Sub"}), {x, constant}));
    if (m.one_in(8)) x = m("Clip", {x, m.number(0), m.number(m.among({1.0, unit}))});
  }
  return decided(m, x);
}

/// Sums of whole numbers are exact in any order.
Id window_sums(Maker& m) {
  const std::int64_t channels = m.among({3, 8, 32});
  const std::int64_t side = m.among({3, 7});
  const double unit = m.among({1, 7});
  const std::int64_t rarity = m.among({1, 40, 2000});
  const Shape shape{1, channels, m.between(8, 24), m.between(8, 24)};
  const Id x = m.given(drawn({m.dtype(), shape}, [&] { return m.one_in(rarity) ? unit : 0; }));
  if (m.one_in(2)) {
    const Id mean = m("AveragePool", {x}, {{"kernel_shape", Integers{side, m.between(1, 8)}}});
    return m("Equal", {mean, m.number(m.among({0.0, unit}))});
  }
  const Id ones = m.constant(drawn({m.dtype(), {32, channels, side, side}}, [] { return 1; }));
  const Id sums = m("Conv", {x, ones}, {{"strides", Integers(2, m.between(1, 2))}, {"pads", Integers(4, side / 2)}});
  if (m.one_in(2)) return m("Greater", {sums, m.number(0)});
  return m("Less", {m("Log", {m("Add", {sums, m.number(1e-6)})}), m.number(-12)});
}

/// The keys from `real` on hold rubbish, and a mask that selects hides them.
Id hidden_keys(Maker& m) {
  const std::int64_t queries = m.between(1, 20);
  const std::int64_t keys = m.between(2, 70);
  const std::int64_t real = m.between(1, keys);
  const std::int64_t width = m.among({5, 8, 64});
  const auto ordinary = [&] { return m.real(-1, 1); };
  const double rubbish = m.among<double>({1e12, NAN, INFINITY, 0});
  std::int64_t next = 0;
  const Id k =
      m.given(drawn({m.dtype(), {1, 2, width, keys}}, [&] { return next++ % keys < real ? ordinary() : rubbish; }));
  Id scores = m("MatMul", {m.given(drawn({m.dtype(), {1, 2, queries, width}}, ordinary)), k});
  const auto hide = [&](const Shape& shape, const std::function<double()>& is_shown) {
    const Tensor shown = drawn({DType::boolean, shape}, is_shown);
    const Id mask = m.one_in(2) ? m.given(shown) : m.constant(shown);
    const Id fill = m.number(m.among<double>({-INFINITY, -1e9, -1e12, -3.4e38, -100}));
    scores = m.one_in(2) ? m("Where", {mask, scores, fill}) : m("Where", {m("Not", {mask}), fill, scores});
  };
  // FP16 holds -100 and sixteenths exactly. Finer ones would make the answer hang on whether that sum is rounded.
  const auto bias = [&] { return std::round(16 * ordinary()) / 16; };
  const auto another_step = [&] {
    if (m.one_in(3)) hide(m.part_of({2, queries, keys}), [&] { return m.one_in(3) ? 0 : 1; });
    if (m.one_in(3)) scores = m("Mul", {scores, m.number(0.25)});
    if (m.one_in(4)) scores = m("Add", {scores, m.given(drawn({m.dtype(), m.part_of({2, queries, keys})}, bias))});
  };
  another_step();
  next = 0;
  hide({keys}, [&] { return next++ < real ? 1 : 0; });
  another_step();
  Id weights = m("Softmax", {scores});
  if (m.one_in(3)) weights = m("Where", {m("IsNaN", {weights}), m.number(0), weights});
  return m("MatMul", {weights, m.given(drawn({m.dtype(), {1, 2, keys, width}}, ordinary))});
}

}  // namespace

Id extreme(Maker& m) { return m.among({constant_steps, constant_steps, constant_steps, window_sums, hidden_keys})(m); }

}  // namespace ferrule::testing
