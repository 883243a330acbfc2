#include <algorithm>
#include <limits>

#include "net.hpp"
#include "ops/attention.hpp"
#include "ops/control.hpp"
#include "ops/convolution.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/pool.hpp"
#include "ops/reshape.hpp"
#include "ops/resize.hpp"
#include "ops/sequence.hpp"
#include "ops/views.hpp"

namespace ferrule::testing {
namespace {

using F = Function;

TEST(Specialise, ShapeArithmeticAndIdleMovementGo) {
  Net n;
  const ValueId x = n.input({2, 3, 4});
  const ValueId target = n(Concat{}, {n(ShapeOf{0, 1}, {x}), n.ints({-1})});
  const ValueId whole = n(Slice{}, {n(Reshape{}, {x, target}), n.ints({0}), n.ints({9})});
  const ValueId joined = n(Concat{1}, {n.input({2, 0}), whole});
  EXPECT_EQ(n.specialised(n(F::sin, {n(F::div, n.reshape(joined, {2, 3, 4}), 4)})), "mul sin");
}

TEST(Specialise, AGroupNormKeepsTheAxesOfItsImage) {
  Net n;
  const ValueId plain = n(LayerNorm{2}, {n.reshape(n.input({2, 6, 4, 5}), {2, 3, -1})});
  const ValueId scaled = n(F::add, {n(F::mul, {plain, n.weights({3, 1}, 1, 1)}), n.weights({3, 1}, 0, 0)});
  EXPECT_EQ(n.specialised(n.reshape(scaled, {2, 6, 4, 5})), "Reshape LayerNorm Reshape");
  const Node& last = *n.rewritten.producer(n.rewritten.outputs()[0].value);
  EXPECT_EQ(n.rewritten.shape(last.input(0)), (Shape{2, 3, 2, 4, 5}));
}

TEST(Specialise, WindowsGetTwoAxesOrBecomeReductions) {
  Net n;
  const ValueId x = n(Conv{{.strides = {2}, .pads_end = {1}}}, {n.input({2, 3, 9}), n.weights({4, 3, 2})});
  const ValueId wide = n(ConvTranspose{{.strides = {2}}}, {x, n.weights({4, 2, 3}), ValueId::none, n.ints({10})});
  const ValueId pooled = n(Pool{Pool::Mode::max, {3}}, {wide});
  EXPECT_EQ(n.specialised(n(Pool{Pool::Mode::average, {8}}, {pooled})),
            "Reshape Conv ConvTranspose Pool Reshape Reduce");
}

TEST(Specialise, EvenlySpacedGathersAreSlices) {
  Net n;
  const ValueId x = n.input({2, 7});
  n.output(n(Gather{1}, {x, n.ints({-1, 3, 0})}));
  n.output(n(Gather{-1}, {x, n.graph.add_constant(scalar_tensor(DType::i64, 2))}));
  EXPECT_EQ(n.specialised(n(Gather{1}, {x, n.ints({0, 1, 3})})), "Slice Slice Reshape Gather");
}

TEST(Specialise, ConstantPositionsOnSeveralAxesBecomeRows) {
  Net n;
  const ValueId positions = n.reshape(n.ints({0, -1, 1, 0, -1, 1}), {3, 2});
  EXPECT_EQ(n.specialised(n(GatherND{}, {n.input({2, 3, 4}), positions})), "Reshape Slice");
}

TEST(Specialise, MasksAreComputedBeforeTheyAreRepeated) {
  Net n;
  const ValueId always = n(F::less, {n.weights({5, 1}), n.number(2)});
  const ValueId mask =
      n(Expand{}, {n(F::logical_and, {always, n.input({2, 1, 7}, DType::boolean)}), n.ints({2, 5, 7})});
  n.specialised(n(F::where, {mask, n.number(0), n.number(-9)}));
  const Node& last = *n.rewritten.producer(n.rewritten.outputs()[0].value);
  EXPECT_EQ(n.rewritten.shape(n.rewritten[n.rewritten.order()[0]].output()), (Shape{2, 1, 7}));
  EXPECT_TRUE(last.op.is<Expand>());
}

TEST(Specialise, LargeConstantsAreNeitherFetchedNorBlownUp) {
  Net n;
  int fetches = 0;
  const Tensor weights = random_tensor(Shape{80, 90}, 1);
  const ValueId stored = n.graph.add_constant(Constant::deferred(weights.type(), 1, [&] {
    ++fetches;
    return Tensor(weights);
  }));
  const ValueId x = n.input({3, 90});
  n.output(n(F::mul, n(MatMul{}, {x, n.transpose(stored, {1, 0})}), 2));
  n.output(n(Expand{}, {n.weights({90}), n.ints({200, 1})}));
  const std::vector inputs{random_tensor(Shape{3, 90}, 2)};
  const Graph special = specialise(n.graph, facts_of(inputs));
  EXPECT_EQ(operators_of(special), "MatMul Expand");
  EXPECT_EQ(special.fingerprint(), specialise(n.graph, facts_of(inputs)).fingerprint());
  EXPECT_EQ(fetches, 0);
  EXPECT_TRUE(is_close(evaluate_graph(special, inputs)[0], evaluate_graph(n.graph, inputs)[0]));
}

TEST(Specialise, KnownBranchesAndLoopsBecomePlainNodes) {
  const auto branch = [](Function function) {
    Net inner;
    inner.output(inner(function, {inner.input({2})}));
    return std::make_shared<const Graph>(inner.graph);
  };
  Net body;
  const ValueId trip = body.input({}, DType::i64);
  body.output(body.input({}, DType::boolean));
  const ValueId next = body(F::sin, {body(F::add, {body.input({2}), body(Cast{}, {trip})})});
  body.output(next);
  body.output(next);

  Net n;
  const ValueId x = n.input({2});
  const ValueId length = n(ShapeOf{}, {x});
  const ValueId chosen = n(If{branch(F::abs), branch(F::exp)}, {n(F::less, {length, n.ints({3})}), x});
  const ValueId last = n(Loop{std::make_shared<const Graph>(body.graph), 1}, {length, ValueId::none, chosen});
  const ValueId rows = n.graph.producer(last)->outputs[1];
  EXPECT_EQ(n.specialised(n(ReduceOver{}, {rows, n(F::sub, {length, length})})),
            "abs sin add sin Unsqueeze Unsqueeze Concat Reduce");
}

/// What lies between the two products.
using Scores = ValueId (*)(Net&, ValueId);

std::string attention_with(const Shape& stack, Scores weights) {
  Net n;
  const auto matrices = [&](std::int64_t rows, std::int64_t columns) {
    Shape shape = stack;
    shape.push_back(rows);
    shape.push_back(columns);
    return n.input(shape);
  };
  const ValueId scores = n(MatMul{}, {n(F::mul, matrices(5, 4), 0.5), matrices(4, 7)});
  std::string operators = n.specialised(n(MatMul{}, {weights(n, scores), matrices(7, 3)}));
  for (const std::string_view view : {"Reshape ", "Transpose ", "Expand ", " Reshape"}) {
    while (operators.find(view) != std::string::npos) operators.erase(operators.find(view), view.size());
  }
  return operators;
}

TEST(Patterns, Attention) {
  EXPECT_EQ(attention_with({}, [](Net& n, ValueId s) { return n(Softmax{}, {s}); }), "Attention");
  EXPECT_EQ(attention_with(
                {2, 3},
                [](Net& n, ValueId s) { return n(Softmax{3}, {n(F::add, {n.input({2, 1, 1, 7}), n(F::div, s, 3)})}); }),
            "Attention");
  EXPECT_EQ(attention_with({6},
                           [](Net& n, ValueId s) {
                             const ValueId masked = n(F::add, {n.reshape(s, {2, 3, 5, 7}), n.input({2, 1, 5, 7})});
                             return n(Softmax{}, {n(F::mul, n.reshape(masked, {6, 5, 7}), 0.3)});
                           }),
            "mul Attention");
  EXPECT_EQ(attention_with({4, 3},
                           [](Net& n, ValueId s) {
                             const ValueId windows = n.reshape(n(F::add, {s, n.weights({3, 5, 7})}), {2, 2, 3, 5, 7});
                             return n(Softmax{},
                                      {n.reshape(n(F::add, {windows, n.weights({2, 1, 5, 7})}), {4, 3, 5, 7})});
                           }),
            "add Attention");
  EXPECT_EQ(attention_with({2, 3},
                           [](Net& n, ValueId s) {
                             const ValueId lowest = n.number(-std::numeric_limits<double>::infinity());
                             const ValueId p =
                                 n(Softmax{}, {n(F::where, {n.input({2, 3, 5, 1}, DType::boolean), s, lowest})});
                             return n(F::where, {n(F::is_nan, {p}), n.number(0), p});
                           }),
            "where Attention");
  EXPECT_EQ(attention_with({2}, [](Net& n, ValueId s) { return n(Softmax{1}, {s}); }), "mul MatMul Softmax MatMul");
  EXPECT_EQ(attention_with({2},
                           [](Net& n, ValueId s) {
                             return n(Softmax{}, {n(F::where, {n.input({7}, DType::boolean), s, n.number(-1)})});
                           }),
            "where Attention");
}

TEST(Patterns, AttentionWithTheValuesOnTheLeft) {
  const auto operators = [](bool values_are_weights) {
    Net n;
    const auto weights = [&] { return n(Softmax{}, {n(MatMul{}, {n.input({2, 3, 7, 4}), n.input({2, 3, 4, 7})})}); };
    const ValueId values = values_are_weights ? weights() : n.input({2, 3, 5, 7});
    return n.specialised(n(MatMul{}, {values, n.transpose(weights(), {0, 1, 3, 2})}));
  };
  EXPECT_EQ(operators(false), "Transpose Transpose Attention Transpose");
  EXPECT_EQ(operators(true), "MatMul Softmax Transpose Transpose Attention");
}

Tensor row_of(const Tensor& tensor, std::int64_t row) {
  return Op(Gather{}).evaluate(std::vector{tensor, integer_tensor({row})})[0];
}

TEST(NewBatch, EveryRowIsWhatItWouldBeAlone) {
  Net n;
  const ValueId x = n.input({1, 2, 4, 4});
  n.output(n(Softmax{}, {n.reshape(x, {1, -1})}));
  n.output(n(Resize{}, {x, n.ints({1, 2, 8, 8})}));
  const ValueId tokens = n(Concat{1}, {n.weights({1, 1, 4}), n.reshape(x, {1, 8, 4})});
  const ValueId flat = n(MatMul{}, {n.reshape(n.transpose(tokens, {1, 0, 2}), {9, 4}), n.weights({4, 6})});
  const ValueId heads = n.transpose(n.reshape(flat, {9, 2, 3}), {1, 0, 2});
  n.output(n.reshape(n(MatMul{}, {heads, n.transpose(heads, {0, 2, 1})}), {1, 2, 9, 9}));
  const Tensor batch = random_tensor(Shape{3, 2, 4, 4}, 5);
  const std::vector<Tensor> together =
      evaluate_graph(specialise(n.graph, facts_of({batch}), NewBatch::rows_apart), std::vector{batch});
  for (std::int64_t row = 0; row < 3; ++row) {
    const std::vector<Tensor> alone = evaluate_graph(n.graph, std::vector{row_of(batch, row)});
    for (std::size_t i = 0; i < alone.size(); ++i) EXPECT_TRUE(is_close(row_of(together[i], row), alone[i]));
  }
}

TEST(NewBatch, ANodeThatFixesTheBatchIsNamed) {
  const std::vector<ValueId (*)(Net&, ValueId)> spellings = {
      [](Net& n, ValueId x) { return n(Slice{}, {x, n.ints({0}), n.ints({1})}); },
      [](Net& n, ValueId x) { return n(Gather{}, {x, n.ints({0})}); },
      [](Net& n, ValueId x) { return n.mean(x, {0, 1}); },
      [](Net& n, ValueId x) { return n(Softmax{0}, {x}); },
      [](Net& n, ValueId x) { return n(LayerNorm{0}, {x}); },
      [](Net& n, ValueId x) { return n(Concat{0}, {x, x}); },
      [](Net& n, ValueId x) { return n(Squeeze{}, {x}); },
      [](Net& n, ValueId x) { return n(Cumulative{}, {x, n.ints({0})}); },
      [](Net& n, ValueId x) { return n(MatMul{}, {n.weights({2, 1}), x}); }};
  for (const auto spelling : spellings) {
    Net n;
    n.output(spelling(n, n(F::neg, {n.input({1, 4})})));
    EXPECT_TRUE(fails_with(ErrorCode::invalid_shape, {"batch of 3", "\"n1\"", "dynamic batch"}, [&] {
      specialise(n.graph, facts_of({Tensor(DType::f32, {3, 4})}), NewBatch::rows_apart);
    })) << operators_of(n.graph);
  }
}

TEST(NewBatch, RowsAreNotBroadcastAlongAnAxisOfTheSameLength) {
  Net n;
  const ValueId x = n.input({1, 2});
  n.output(n(F::mul, {n.reshape(x, {1, 2, 1}), x}));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_shape, {"\"n1\"", "pair the rows"},
                         [&] { specialise(n.graph, facts_of({Tensor(DType::f32, {2, 2})}), NewBatch::rows_apart); }));
}

/// Each reason's first word, with its layers.
std::string pins_of(Graph& graph) {
  std::string text;
  for (const Pinned& group : pin_for_fp16(graph)) {
    text += std::string(group.reason.substr(0, group.reason.find_first_of(" ,"))) + ":";
    for (const std::string& layer : group.layers) text += " " + layer;
    text += ";";
  }
  return text;
}

TEST(Fp16, AHugeMaskStaysInFp32UpToTheSoftmaxAndSparesAttention) {
  Net n;
  const ValueId x = n.input({1, 2, 5, 5});
  const ValueId mask = n.reshape(n(F::mul, n.input({5}), -1e12), {1, 5});
  n.output(n(MatMul{}, {n(Softmax{}, {n(F::add, {n(MatMul{}, {x, x}), mask})}), x}));
  EXPECT_EQ(pins_of(n.graph), "constants: n0 n1 n3 n4;");
  const Graph special = specialise(n.graph, facts_of({Tensor(DType::f32, {1, 2, 5, 5}), Tensor(DType::f32, {5})}));
  const Node& last = *special.producer(special.outputs()[0].value);
  ASSERT_TRUE(last.op.is<Attention>());
  EXPECT_FALSE(last.keep_fp32);
  EXPECT_TRUE(special.producer(last.input(3))->keep_fp32);
}

TEST(Fp16, ASumOfAFewBranchesIsNotPinned) {
  Net n;
  const ValueId x = n.input({2, 4, 5});
  n.output(n(Reduce{.axes = {1}}, {x}));
  n.output(n(Reduce{.axes = {2}}, {x}));
  n.output(n(Reduce{.axes = {1}}, {n(F::exp, {x})}));
  EXPECT_EQ(pins_of(n.graph), "sums: n1 n2 n3;");
}

TEST(Fp16, SquaresIndicesAndBoxesArePinnedAndLayersAreNot) {
  Net n;
  const ValueId x = n(MatMul{}, {n.input({3, 4}), n.weights({4, 4})});
  const ValueId length = n(F::sqrt, {n(Reduce{.axes = {1}}, {n(F::mul, {x, x})})});
  const ValueId unit = n(MatMul{}, {n(F::div, {x, length}), n.weights({4, 4})});
  n.output(n(Cast{DType::i64}, {n(F::mul, unit, 5000)}));
  n.output(n(F::mul, n(F::add, {n(F::sigmoid, {x}), n.weights({3, 4})}), 32));
  const ValueId angle = n(F::sin, {n(F::mul, n(Cast{}, {n.input({4}, DType::i64)}), 0.01)});
  n.output(n(LayerNorm{}, {n(F::add, n(F::add, {x, angle}), 300)}));
  n.output(n(LayerNorm{}, {n(F::add, {n.input({4}), n.input({4})})}));
  EXPECT_EQ(pins_of(n.graph), "box: n9 n10;index: n6 n7 n11 n12 n13;values: n15 n16 n17 n18;sums: n1 n2 n3;");
}

}  // namespace
}  // namespace ferrule::testing
