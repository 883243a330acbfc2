#include <cmath>
#include <ctime>
#include <numbers>

#include "net.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/placeholder.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"
#include "ops/resize.hpp"
#include "ops/views.hpp"

namespace ferrule::testing {
namespace {

using F = Function;
using Spelling = ValueId (*)(Net&, ValueId);

/// The operators that remain of what `spelling` does to an input.
std::string simplified(const Shape& shape, Spelling spelling) {
  Net n;
  return n.simplified(spelling(n, n.input(shape)));
}

ValueId batch_norm(Net& n, ValueId x, const Shape& channels) {
  const ValueId normal = n(F::div, {n(F::sub, {x, n.weights(channels)}), n.weights(channels, 0.5, 2)});
  return n(F::add, {n.weights(channels), n(F::mul, {normal, n.weights(channels)})});
}

TEST(Prune, ListsEveryNeededOperatorWithItsCount) {
  Graph graph;
  ValueId x = graph.add_input("x", {DType::f32, {1}});
  graph.add(Placeholder{}, {x}, {{"unused"}, "Loss"});
  x = graph.add(Placeholder{}, {graph.add(Placeholder{}, {x}, {{"a"}, "Warp"})}, {{"b"}, "Warp"});
  x = graph.add(Placeholder{Placeholder::Reason::refused, 1, {.message = "odd mode"}}, {x}, {{"c"}, "Pool"});
  graph.add_output("y", graph.add(Placeholder{}, {x}, {{"d"}, "Fold"}));
  EXPECT_TRUE(fails_with(ErrorCode::unsupported, {"2 operators", "\"Warp\" (2 nodes)", "\"Fold\" (1 node)", "odd mode"},
                         [&] { prune_and_check(graph); }));
  graph.set_outputs({graph.inputs()[0]});
  prune_and_check(graph);
  EXPECT_EQ(operators_of(graph), "");
}

TEST(Simplify, BatchNormsFoldIntoEveryKindOfWeights) {
  Net n;
  const ValueId x = n.input({2, 4, 5, 5});
  n.output(batch_norm(n, n(Conv{.groups = 2}, {x, n.weights({6, 2, 3, 3})}), {6, 1, 1}));
  n.output(batch_norm(n, n(ConvTranspose{.groups = 2}, {x, n.weights({4, 3, 2, 2}), n.weights({6})}), {1, 6, 1, 1}));
  EXPECT_EQ(n.simplified(batch_norm(n, n(MatMul{}, {x, n.weights({5, 3})}), {3})), "Conv ConvTranspose MatMul");
  EXPECT_EQ(n.rewritten[n.rewritten.order()[0]].origin.label(), "n0 + n1 + n2 + n3 + n4");
}

TEST(Simplify, WhatIsNotPerChannelOrIsReadTwiceStays) {
  Net n;
  const ValueId x = n.input({1, 3, 3, 3});
  n.output(n(F::mul, {n(Conv{}, {x, n.weights({3, 3, 1, 1})}), n.weights({3})}));
  const ValueId raw = n(Conv{}, {x, n.weights({3, 3, 1, 1})});
  n.output(raw);
  EXPECT_EQ(n.simplified(n(F::mul, raw, 2)), "Conv mul Conv mul");
}

TEST(Simplify, ConstantStepsMergeUnlessRoundingDependsOnThem) {
  EXPECT_EQ(
      simplified({2, 3}, [](Net& n, ValueId x) { return n(Softmax{}, {batch_norm(n, batch_norm(n, x, {3}), {3})}); }),
      "sub div add Softmax");
  EXPECT_EQ(simplified({9}, [](Net& n, ValueId x) { return n(F::sub, n(F::add, x, 12582912), 12582912); }), "add sub");
  EXPECT_EQ(simplified({9}, [](Net& n, ValueId x) { return n(F::floor, {n(F::div, n(F::mul, x, 7), 3)}); }),
            "mul div floor");
}

TEST(Simplify, IdentitiesRepeatsAndConstantsGo) {
  Net n;
  const ValueId x = n.input({2, 3});
  const ValueId same = n(Cast{DType::f32}, {n(Cast{DType::f64}, {n(F::mul, n(F::identity, {x}), 1)})});
  const ValueId sum = n(F::add, {n(F::sin, {same}), n(F::sin, {x})});
  const ValueId bounded = n(F::min, n(F::max, n(Elementwise::relu(), {sum}), -1), 1.5);
  const ValueId rounded = n(Cast{DType::f32}, {n(Cast{DType::f16}, {bounded})});
  EXPECT_EQ(n.simplified(n(F::mul, {rounded, n(F::exp, {n.weights({3})})})), "sin add clamp Cast Cast mul");
}

TEST(Simplify, FoldingDoesNotGrowTheEngine) {
  Net n;
  n.output(n(Expand{}, {n.number(2), n.ints({100, 100})}));
  EXPECT_EQ(n.simplified(n(F::add, {n.weights({600, 1}), n.weights({600})})), "Expand add");
}

TEST(Simplify, ZeroPaddingJoinsTheWindow) {
  Net n;
  const ValueId x = n.input({1, 2, 6, 6});
  const ValueId pads = n.ints({0, 0, 1, 0, 0, 0, 2, 1});
  n.output(n(Conv{{.pads_begin = {1, 1}}}, {n(Pad{}, {x, pads}), n.weights({2, 2, 3, 3})}));
  n.output(n(Pool{Pool::Mode::average, {3, 3}}, {n(Pad{}, {x, pads})}));
  n.output(n(Pool{Pool::Mode::max, {3, 3}}, {n(Pad{}, {n(Elementwise::relu(), {x}), pads})}));
  EXPECT_EQ(n.simplified(n(Pool{Pool::Mode::max, {3, 3}}, {n(Pad{}, {n(F::neg, {x}), pads})})),
            "Conv Pool clamp Pool neg Pad Pool");
}

TEST(Simplify, ChannelsLastModelsLoseTheirInnerTransposes) {
  Net n;
  const auto conv = [&](ValueId x, std::int64_t from) {
    return n.transpose(n(Conv{}, {n.transpose(x, {0, 3, 1, 2}), n.weights({4, from, 1, 1})}), {0, 2, 3, 1});
  };
  const ValueId first = n(Elementwise::relu(), {batch_norm(n, conv(n.input({2, 5, 6, 3}), 3), {4})});
  const ValueId joined = n(Concat{-1}, {n(F::add, {conv(first, 4), first}), n(F::prelu, {first, n.weights({4})})});
  const ValueId padded = n(Pad{Pad::Mode::reflect}, {joined, n.ints({0, 1, 2, 0, 0, 0, 1, 0})});
  const ValueId resized = n(Resize{Resize::Mode::linear}, {padded, n.ints({2, 9, 4, 8})});
  EXPECT_EQ(n.simplified(n(Reduce{Reduce::Mode::mean, {1}, false}, {n(Softmax{}, {conv(resized, 8)})})),
            "Transpose Conv clamp Conv add prelu Concat Pad Resize Conv Softmax Reduce Transpose");
}

TEST(Simplify, SiblingProductsBecomeOne) {
  Net n;
  const ValueId x = n.input({2, 3, 4});
  for (const std::int64_t width : {4, 2, 6}) {
    const ValueId product = n(MatMul{}, {x, n.weights({4, width})});
    n.output(n.reshape(width == 2 ? product : n(F::add, {product, n.weights({width})}), {-1, 2}));
  }
  EXPECT_EQ(n.simplified(n(F::silu, {n(MatMul{}, {x, n.weights({4, 4})})})),
            "MatMul Split Reshape Reshape Reshape MatMul silu");
}

ValueId one_plus_erf(Net& n, ValueId x) { return n(F::add, n(F::erf, {n(F::div, x, std::numbers::sqrt2)}), 1); }

TEST(Patterns, Activations) {
  const std::vector<std::pair<std::string, Spelling>> cases = {
      {"gelu", [](Net& n, ValueId x) { return n(F::mul, n(F::mul, {x, one_plus_erf(n, x)}), 0.5); }},
      {"gelu", [](Net& n, ValueId x) { return n(F::mul, {n(F::mul, x, 0.5), one_plus_erf(n, x)}); }},
      {"gelu",
       [](Net& n, ValueId x) {
         return n(F::mul, {n(F::add, n(F::mul, n(F::erf, {n(F::mul, x, 0.70710678)}), 0.5), 0.5), x});
       }},
      {"gelu_tanh",
       [](Net& n, ValueId x) {
         const ValueId inner = n(F::mul, n(F::add, {x, n(F::mul, n(F::pow, x, 3), 0.044715)}), 0.7978845608);
         return n(F::mul, {n(F::mul, x, 0.5), n(F::add, n(F::tanh, {inner}), 1)});
       }},
      {"gelu_tanh",
       [](Net& n, ValueId x) {
         const ValueId inner =
             n(F::mul, {n(F::mul, x, 0.7978845608), n(F::add, n(F::mul, {n(F::mul, x, 0.044715), x}), 1)});
         return n(F::mul, {x, n(F::mul, n(F::add, n(F::tanh, {inner}), 1), 0.5)});
       }},
      {"silu", [](Net& n, ValueId x) { return n(F::mul, {n(F::sigmoid, {x}), x}); }},
      {"mish",
       [](Net& n, ValueId x) { return n(F::mul, {x, n(F::tanh, {n(F::log, {n(F::add, n(F::exp, {x}), 1)})})}); }},
      {"hard_swish",
       [](Net& n, ValueId x) { return n(F::div, n(F::mul, {x, n(F::min, n(F::max, n(F::add, x, 3), 0), 6)}), 6); }},
      {"hard_swish", [](Net& n, ValueId x) { return n(F::mul, {x, n(Elementwise{F::hard_sigmoid, 0.2, 0.5}, {x})}); }},
      {"hard_sigmoid",
       [](Net& n, ValueId x) { return n(F::div, n(Elementwise{F::clamp, 0, 6}, {n(F::add, x, 3)}), 6); }},
      {"leaky_relu", [](Net& n, ValueId x) { return n(F::max, {n(F::mul, x, 0.1), x}); }},
      {"mul sigmoid mul", [](Net& n, ValueId x) { return n(F::mul, {x, n(F::sigmoid, {n(F::mul, x, 1.702)})}); }},
      {"mul erf add mul",
       [](Net& n, ValueId x) { return n(F::mul, {x, n(F::add, n(F::erf, {n(F::mul, x, 0.7)}), 1)}); }}};
  for (const auto& [expected, spelling] : cases) EXPECT_EQ(simplified({3, 20}, spelling), expected);
}

ValueId pytorch_norm(Net& n, ValueId x, std::int64_t axis, std::int64_t variance_axis) {
  const ValueId variance = n.mean(n(F::pow, n(F::sub, {x, n.mean(x, {axis})}), 2), {variance_axis});
  return n(F::div, {n(F::sub, {x, n.mean(x, {axis})}), n(F::sqrt, {n(F::add, variance, 1e-2)})});
}

ValueId tensorflow_norm(Net& n, ValueId x) {
  const ValueId mean = n.mean(x, {2});
  const ValueId centred = n(F::sub, {x, mean});
  const ValueId gain =
      n(F::mul, {n(F::rsqrt, {n(F::add, n.mean(n(F::mul, {centred, centred}), {2}), 1e-3)}), n.weights({5})});
  return n(F::add, {n(F::mul, {x, gain}), n(F::sub, {n.weights({5}), n(F::mul, {mean, gain})})});
}

TEST(Patterns, Norms) {
  const std::vector<std::pair<std::string, Spelling>> cases = {
      {"LayerNorm",
       [](Net& n, ValueId x) {
         return n(F::add, {n(F::mul, {pytorch_norm(n, x, -1, 2), n.weights({5})}), n.weights({5})});
       }},
      {"Transpose LayerNorm Transpose",
       [](Net& n, ValueId x) { return n(F::mul, {n.weights({4, 1}), pytorch_norm(n, x, 1, 1)}); }},
      {"LayerNorm", tensorflow_norm},
      {"LayerNorm",
       [](Net& n, ValueId x) {
         const ValueId root = n(F::sqrt, {n(F::add, n.mean(n(F::pow, x, 2), {-1}), 1e-6)});
         return n(F::mul, {n.weights({5}), n(F::mul, {x, n(F::div, {n.number(1), root})})});
       }},
      {"Reduce sub Transpose LayerNorm Transpose", [](Net& n, ValueId x) { return pytorch_norm(n, x, 2, 1); }}};
  for (const auto& [expected, spelling] : cases) EXPECT_EQ(simplified({2, 4, 5}, spelling), expected);
}

TEST(Passes, TakeLinearTime) {
  const auto seconds = [](int nodes) {
    Net n;
    ValueId x = n.input({2, 3});
    ValueId table = n(Expand{}, {n.number(1), n(ShapeOf{}, {n.input({50, 50})})});
    while (std::cmp_less(n.graph.node_capacity(), nodes)) {
      x = n(F::identity, {n(F::mul, n(F::add, n.transpose(n(F::sin, {x}), {1, 0}), 1), 0.5)});
      table = n(F::max, {table, n(F::neg, {table})});
    }
    n.output(x);
    n.output(table);
    const std::clock_t start = std::clock();
    simplify(n.graph);
    pin_for_fp16(n.graph);
    const std::vector inputs{Tensor(DType::f32, {4, 3}), Tensor(DType::f32, {50, 50})};
    const Graph special = specialise(n.graph, facts_of(inputs), NewBatch::rows_apart);
    EXPECT_EQ(read_reals(evaluate_graph(special, inputs)[1])[7], 1);
    return static_cast<double>(std::clock() - start);
  };
  EXPECT_LT(seconds(100'000), 40 * seconds(10'000));
}

}  // namespace
}  // namespace ferrule::testing
