// Elementwise layers, reductions, norms and matrix products, both as operators and as exporters spell them.
#include <cmath>

#include "maker.hpp"

namespace ferrule::testing {
namespace {

Id either_order(Maker& m, const char* operation, Id a, Id b) {
  return m.one_in(2) ? m(operation, {a, b}) : m(operation, {b, a});
}

Id spelt_activation(Maker& m, Id x) {
  const auto times = [&](Id a, Id b) { return either_order(m, "Mul", a, b); };
  const auto plus = [&](Id a, Id b) { return either_order(m, "Add", a, b); };
  // A constant that is somewhat off must not be taken for the usual one.
  const auto near = [&](double value) { return m.number(m.one_in(12) ? value * 1.25 : value); };
  switch (m.below(8)) {
    case 0:
      return times(x, m("Sigmoid", {x}));
    case 1:
      return times(times(x, plus(m("Erf", {m("Div", {x, near(std::sqrt(2))})}), near(1))), near(0.5));
    case 2: {
      const Id cubic = plus(x, times(m("Pow", {x, m.number(3)}), near(0.044715)));
      return times(times(x, near(0.5)), plus(m("Tanh", {times(cubic, near(0.7978845608))}), near(1)));
    }
    case 3: {
      const Id gate = m("Clip", {plus(x, near(3)), m.number(0), near(6)});
      return m("Div", {m.one_in(2) ? times(x, gate) : gate, near(6)});
    }
    case 4:
      return times(x, m("Tanh", {m("Softplus", {x})}));
    case 5:
      return either_order(m, "Max", x, times(x, m.number(m.among({0.1, -0.5, 1.5}))));
    case 6:
      return m("Where", {m("Greater", {x, m.number(0)}), x, times(x, m.number(0.2))});
    default:
      return m("Min", {m("Max", {x, m.number(m.real(-1, 0.5))}), m.number(m.real(-0.2, 1))});
  }
}

bool broadcasts_with(const Shape& a, const Shape& b) {
  for (int back = 1; back <= std::min(a.rank(), b.rank()); ++back) {
    if (a[-back] != b[-back] && a[-back] != 1 && b[-back] != 1) return false;
  }
  return true;
}

Id partner_of(Maker& m, Id x) {
  const Shape shape = m.shape(x);
  if (m.one_in(5)) return m.share(m.input(m.one_in(2) ? shape : m.part_of(shape)));
  const Id found = m.earlier([&](const Shape& other) { return broadcasts_with(shape, other); });
  return found == absent ? x : found;
}

/// More instructions and operands than one fused program may have.
Id long_chain(Maker& m, Id x) {
  for (std::int64_t left = m.between(8, 24); left > 0; --left) {
    const Id other = m.one_in(2) ? partner_of(m, x) : m.weights(m.part_of(m.shape(x)));
    x = m(m.among({"Tanh", "Softsign", "Neg"}), {either_order(m, m.among({"Add", "Sub", "Max"}), x, other)});
  }
  return x;
}

Id through_other_types(Maker& m, Id x) {
  const auto cast = [&](Id value, std::int64_t to) { return m("Cast", {value}, {{"to", to}}); };
  if (m.one_in(2)) return cast(cast(x, m.among({1, 10, 11})), m.onnx_type());
  const DType dtype = m.among({DType::i32, DType::i64});
  const Id whole = cast(m("Mul", {x, m.number(4)}), dtype == DType::i32 ? 6 : 7);
  const Id other = m.constant(scalar_tensor(dtype, m.among({-3, 2, 5})));
  return cast(m(m.among({"Add", "Mul", "Div", "Mod", "Max"}), {whole, other}), m.onnx_type());
}

Id reduce(Maker& m, Id x) {
  if (m.one_in(4)) x = arithmetic(m, x);
  Integers axes;
  for (int axis = 0; axis < m.shape(x).rank(); ++axis) {
    if (m.one_in(axis == 0 ? 8 : 2)) axes.push_back(axis);
  }
  return m(m.among({"ReduceMean", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2",
                    "ReduceSumSquare", "ReduceLogSumExp", "ReduceProd"}),
           {x, axes.empty() ? absent : m.list(axes)}, {{"keepdims", m.below(2)}});
}

Id spelt_norm(Maker& m, Id x) {
  const Id axes = m.list(m.one_in(4) ? Integers{-2, -1} : Integers{m.one_in(2) ? -1 : m.axis_of(x)});
  const Id centred = m.one_in(3) ? x : m("Sub", {x, m("ReduceMean", {x, axes})});
  const Id squares = m.one_in(2) ? m("Pow", {centred, m.number(2)}) : m("Mul", {centred, centred});
  const Id root = m("Sqrt", {m("Add", {m("ReduceMean", {squares, axes}), m.number(m.among({1e-5, 1e-2}))})});
  Id y = m.one_in(2) ? m("Div", {centred, root}) : either_order(m, "Mul", centred, m("Reciprocal", {root}));
  if (!m.one_in(3)) y = either_order(m, "Mul", y, m.weights(m.part_of(m.shape(x))));
  return m.one_in(3) ? y : m("Add", {y, m.weights(m.part_of(m.shape(x)))});
}

Id norm(Maker& m, Id x) {
  const Shape shape = m.shape(x);
  require(shape.rank() >= 2);
  const auto each_channel = [&] { return m.weights({shape[1]}); };
  const int axis = m.one_in(3) ? -2 : -1;
  const Shape tail = axis == -1 ? Shape{shape[-1]} : Shape{shape[-2], shape[-1]};
  switch (m.below(7)) {
    case 0:
      return m("InstanceNormalization", {x, each_channel(), each_channel()});
    case 1:
      return m("GroupNormalization", {x, each_channel(), each_channel()}, {{"num_groups", m.among({1, 2, 4, 8})}});
    case 2:
      return m("RMSNormalization", {x, m.weights(tail)}, {{"axis", axis}});
    case 3:
      return m("LRN", {x}, {{"size", m.between(1, 5)}, {"alpha", 0.3}, {"beta", m.among({0.75, 0.5, 0.6})}});
    case 4:
      return m("LpNormalization", {x}, {{"axis", m.axis_of(x)}, {"p", m.between(1, 2)}});
    default:
      return m("LayerNormalization", {x, m.weights(tail), m.one_in(4) ? absent : m.weights(tail)}, {{"axis", axis}});
  }
}

Id linear(Maker& m, Id x, std::int64_t width) {
  const Shape shape = m.shape(x);
  m.afford(shape.count() * width);
  const Id y = m("MatMul", {x, m.filters({shape[-1], width}, shape[-1])});
  return m.one_in(3) ? y : either_order(m, "Add", y, m.weights({width}));
}

Id masked(Maker& m, Id scores) {
  const Shape shape = m.shape(scores);
  if (m.one_in(2)) return m.one_in(2) ? scores : m("Add", {scores, m.input(m.part_of(shape), -3, 0)});
  // The first key is never hidden.
  Reals hidden(shape[-2] * shape[-1]);
  for (std::int64_t i = 0; i < std::ssize(hidden); ++i) hidden[i] = i % shape[-1] > i / shape[-1] ? 1 : 0;
  const Id mask = m.constant(real_tensor({DType::boolean, {shape[-2], shape[-1]}}, hidden));
  return m("Where", {mask, m.number(m.among({-1e4, m.dtype() == DType::f16 ? -6e4 : -1e12})), scores});
}

Id attention(Maker& m, Id x) {
  require(m.shape(x).rank() >= 3);
  x = m.shape(x).rank() == 3 ? x
                             : m("Transpose", {m("Reshape", {x, m.list({0, 0, -1})})}, {{"perm", Integers{0, 2, 1}}});
  const std::int64_t heads = m.between(1, 3);
  const std::int64_t width = m.among({3, 8, 16, 20, 32, 64});
  const Id memory = m.one_in(4) ? m.input({m.shape(x)[0], m.between(1, 80), m.channels()}) : x;
  const auto split = [&](Id source, const Integers& order) {
    const Id cut = m("Reshape", {linear(m, source, heads * width), m.list({0, 0, heads, width})});
    return m("Transpose", {cut}, {{"perm", order}});
  };
  m.afford(m.shape(x)[0] * m.shape(x)[1] * m.shape(memory)[1] * heads * width);
  const Id queries = split(x, {0, 2, 1, 3});
  const Id values = split(memory, {0, 2, 1, 3});
  Id y = absent;
  if (m.one_in(3)) {
    y = m("Attention", {queries, split(memory, {0, 2, 1, 3}), values}, {{"is_causal", m.below(2)}});
  } else {
    const Id scores = m("Div", {m("MatMul", {queries, split(memory, {0, 2, 3, 1})}), m.number(std::sqrt(width))});
    y = m("MatMul", {m("Softmax", {masked(m, scores)}), values});
  }
  return m("Reshape", {m("Transpose", {y}, {{"perm", Integers{0, 2, 1, 3}}}), m.list({0, 0, heads * width})});
}

Id gemm(Maker& m, Id x) {
  const Id matrix = m("Flatten", {x}, {{"axis", m.one_in(2) ? 1 : m.axis_of(x)}});
  const std::int64_t turns_a = m.one_in(4) ? 1 : 0;
  const std::int64_t turns_b = m.below(2);
  const std::int64_t terms = m.shape(matrix)[turns_a == 1 ? 0 : 1];
  const std::int64_t width = m.channels();
  m.afford(m.shape(matrix).count() * width);
  const Shape result{m.shape(matrix)[turns_a == 1 ? 1 : 0], width};
  return m("Gemm",
           {matrix, m.filters(turns_b == 1 ? Shape{width, terms} : Shape{terms, width}, terms),
            m.one_in(4) ? absent : m.weights(m.part_of(result))},
           {{"transA", turns_a}, {"transB", turns_b}, {"alpha", m.among({1.0, 0.5})}, {"beta", m.among({1.0, -2.0})}});
}

Id stacked_product(Maker& m, Id x) {
  const Shape shape = m.shape(x);
  require(shape.rank() >= 2);
  if (m.one_in(6)) return m("MatMul", {x, m.filters({shape[-1]}, shape[-1])});
  if (m.one_in(3)) {
    m.afford(shape.count() * shape[-2]);
    const Id other = m.earlier([&](const Shape& one) { return one == shape; });
    return m("Einsum", {x, other == absent ? x : other}, {{"equation", "...ik,...jk->...ij"}});
  }
  Shape other = m.part_of(Shape(std::span(shape.begin(), shape.end() - 2)));
  const bool is_left = m.one_in(3);
  const std::int64_t width = m.channels();
  m.afford(shape.count() * width);
  other.push_back(is_left ? width : shape[-1]);
  other.push_back(is_left ? shape[-2] : width);
  const Id operand = m.one_in(2) ? m.filters(other, shape[is_left ? -2 : -1]) : m.input(other, -0.3, 0.3);
  return m("MatMul", is_left ? Ids{operand, x} : Ids{x, operand});
}

}  // namespace

Id activation(Maker& m, Id x) {
  switch (m.below(10)) {
    case 0:
    case 1:
      return spelt_activation(m, x);
    case 2:
      return m(m.among({"Sigmoid", "Tanh", "Gelu", "HardSwish", "HardSigmoid", "Elu", "Selu", "Softplus", "Mish",
                        "Softsign", "Erf", "Exp", "Sin", "Cos", "Abs", "Neg", "LeakyRelu", "Identity"}),
               {x});
    case 3:
      return m("Clip", {x, m.one_in(4) ? absent : m.number(m.among({0.0, -0.5})), m.number(m.among({6.0, 0.7}))});
    case 4:
      return m("PRelu", {x, m.weights(m.part_of(m.shape(x)))});
    case 5:
      return m.one_in(2) ? m("LeakyRelu", {x}, {{"alpha", m.real(-1, 2)}})
                         : m(m.among({"Sqrt", "Log", "Reciprocal"}), {m("Add", {m("Abs", {x}), m.number(0.5)})});
    default:
      return m("Relu", {x});
  }
}

Id arithmetic(Maker& m, Id x) {
  const Shape shape = m.shape(x);
  if (m.one_in(40)) return long_chain(m, x);
  switch (m.below(14)) {
    case 0:
      return either_order(m, m.among({"Add", "Mul", "Sub"}), x, m.number(m.among({0.0, 1.0, -1.0, 0.37})));
    case 1:
      return m("Div", {x, m.weights(m.part_of(shape), 0.5, 2)});
    case 2: {
      require(shape.rank() >= 2);
      const Shape each{shape[1]};
      return m("BatchNormalization", {x, m.weights(each), m.weights(each), m.weights(each), m.weights(each, 0.3, 2)});
    }
    case 3:
      return m("Where",
               {m(m.among({"Less", "GreaterOrEqual"}), {m.input(m.part_of(shape)), m.number(0)}), x, partner_of(m, x)});
    case 4:
      return m.one_in(2) ? through_other_types(m, x) : m(m.among({"Sum", "Mean"}), {x, partner_of(m, x), x});
    case 5: {
      // The constant is the larger operand.
      Shape wider = m.one_in(2) ? Shape{m.between(1, 3)} : Shape{};
      for (const std::int64_t extent : shape) wider.push_back(extent == 1 ? m.between(1, 3) : 1);
      return either_order(m, m.among({"Add", "Mul"}), x, m.weights(wider));
    }
    case 6:
    case 7:
    case 8:
      return either_order(m, m.among({"Add", "Mul", "Sub"}), x, m.weights(m.part_of(shape)));
    default:
      return either_order(m, m.among({"Add", "Add", "Add", "Mul", "Sub", "Max", "Min"}), x, partner_of(m, x));
  }
}

Id along_axes(Maker& m, Id x) {
  switch (m.below(9)) {
    case 0:
      return m(m.among({"Softmax", "Softmax", "LogSoftmax"}), {x}, {{"axis", m.axis_of(x)}});
    case 1: {
      const Id axes = m.list({m.axis_of(x)});
      const Id powers = m("Exp", {m.one_in(2) ? x : m("Sub", {x, m("ReduceMax", {x, axes})})});
      return m("Div", {powers, m("ReduceSum", {powers, axes})});
    }
    case 2:
      return m("CumSum", {x, m.constant(scalar_tensor(DType::i64, m.axis_of(x)))},
               {{"exclusive", m.below(2)}, {"reverse", m.below(2)}});
    case 3:
      return spelt_norm(m, x);
    case 4:
    case 5:
      return norm(m, x);
    default:
      return reduce(m, x);
  }
}

Id product(Maker& m, Id x) {
  require(m.shape(x).rank() > 0);
  switch (m.below(8)) {
    case 0:
      return attention(m, x);
    case 1:
      return gemm(m, x);
    case 2:
      return stacked_product(m, x);
    case 3:
      return m("Add", {x, linear(m, activation(m, linear(m, x, m.channels())), m.shape(x)[-1])});
    case 4: {
      const std::int64_t width = m.channels();
      return m("Mul", {activation(m, m.share(linear(m, x, width))), linear(m, x, width)});
    }
    case 5:
      return arithmetic(m, arithmetic(m, movement(m, linear(m, x, m.channels()))));
    default:
      return linear(m, x, m.channels());
  }
}

}  // namespace ferrule::testing
