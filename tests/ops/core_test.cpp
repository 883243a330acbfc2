// The references against values worked out from the operators' definitions, and the shape rules against bad input.
#include <cmath>
#include <limits>

#include "base/text.hpp"
#include "graph/graph.hpp"
#include "ops/attention.hpp"
#include "ops/convolution.hpp"
#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"
#include "ops/resize.hpp"
#include "ops/views.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr std::int64_t lowest = std::numeric_limits<std::int64_t>::min();
constexpr std::int64_t highest = std::numeric_limits<std::int64_t>::max();

Tensor ints(const Integers& values) { return integer_tensor(values); }
Tensor typed(DType dtype, const Integers& values) { return integer_tensor({dtype, {std::ssize(values)}}, values); }
Tensor line(const Reals& values) { return floats({std::ssize(values)}, values); }
Tensor signal(const Reals& values) { return floats({1, 1, std::ssize(values)}, values); }
Tensor zeros(const Shape& shape) { return {DType::f32, shape}; }

/// The operator goes through its attributes first, as it does in an engine file.
void expect_gives(const Op& op, const std::vector<Tensor>& inputs, const Tensor& expected) {
  const Tensor result = Op::restore(op.name(), op.attributes()).evaluate(inputs)[0];
  EXPECT_EQ(result.dtype(), expected.dtype()) << op.describe();
  EXPECT_TRUE(is_close(result, expected)) << op.describe();
}

void expect_refusal(const Op& op, const std::vector<Tensor>& inputs, ErrorCode code, const std::string& words) {
  EXPECT_TRUE(fails_with(code, {words, "hint"}, [&] { op.evaluate(inputs); })) << op.describe();
}

TEST(Elementwise, ActivationsFollowTheirFormulas) {
  const Tensor x = line({-2, 0.5});
  expect_gives(Elementwise{Function::gelu}, {x}, line({-0.04550026, 0.34573123}));
  expect_gives(Elementwise{Function::gelu_tanh}, {x}, line({-0.04540231, 0.34571401}));
  expect_gives(Elementwise{Function::silu}, {x}, line({-0.23840584, 0.31122967}));
  expect_gives(Elementwise{Function::mish}, {x}, line({-0.25250148, 0.37524521}));
  expect_gives(Elementwise{Function::elu, 2, 3}, {x}, line({-5.18798830, 1.5}));
  expect_gives(Elementwise{Function::hard_swish, 0.25, 0.5}, {x}, line({0, 0.3125}));
  expect_gives(Elementwise{Function::softplus}, {line({1000, -1000})}, line({1000, 0}));
  expect_gives(Elementwise{Function::round}, {line({0.5, 1.5, -2.5})}, line({0, 2, -2}));
  expect_gives(Elementwise::relu(), {line({-1, NAN, inf})}, line({0, NAN, inf}));
}

TEST(Elementwise, IntegersAreExactAndNeverTrap) {
  const Tensor x = ints({-7, 7, lowest, 5});
  const Tensor y = ints({2, -2, -1, 0});
  expect_gives(Elementwise{Function::div}, {x, y}, ints({-3, -3, lowest, 0}));
  expect_gives(Elementwise{Function::floor_div}, {x, y}, ints({-4, -4, lowest, 0}));
  expect_gives(Elementwise{Function::mod}, {x, y}, ints({1, -1, 0, 0}));
  expect_gives(Elementwise{Function::fmod}, {x, y}, ints({-1, 1, 0, 0}));
  expect_gives(Elementwise{Function::sub}, {ints({highest}), ints({1})}, ints({highest - 1}));
  expect_gives(Elementwise{Function::pow}, {ints({3, 2, -1}), ints({39, -1, -3})}, ints({4052555153018976267, 0, -1}));
  expect_gives(Elementwise::relu(), {ints({-1, highest - 1})}, ints({0, highest - 1}));
  expect_gives(Elementwise{Function::max}, {typed(DType::u64, {-1}), typed(DType::u64, {1})}, typed(DType::u64, {-1}));
  expect_gives(Elementwise{Function::shift_left}, {typed(DType::u8, {129, 1}), typed(DType::u8, {1, 200})},
               typed(DType::u8, {2, 0}));
}

TEST(Elementwise, OperandsBroadcast) {
  expect_gives(Elementwise{Function::where}, {typed(DType::boolean, {1, 0}), floats({2, 1}, {1, 2}), floats({}, {9})},
               floats({2, 2}, {1, 9, 2, 9}));
  expect_gives(Elementwise{Function::less}, {line({1, 2}), floats({}, {2})}, typed(DType::boolean, {1, 0}));
  expect_gives(Elementwise{Function::add}, {zeros({0, 3}), zeros({3})}, zeros({0, 3}));
}

TEST(Convolution, PadsStridesDilatesAndGroups) {
  const Tensor x = signal({1, 2, 3, 4, 5});
  const Tensor w = signal({1, 10});
  expect_gives(Conv{{.strides = {2}, .dilations = {2}, .pads_begin = {1}}}, {x, w, line({100})}, signal({120, 142}));
  expect_gives(Conv{{.padding = Window::Padding::same_upper}}, {x, w}, signal({21, 32, 43, 54, 5}));
  expect_gives(Conv{{.padding = Window::Padding::same_lower}}, {x, w}, signal({10, 21, 32, 43, 54}));
  expect_gives(Conv{.groups = 2}, {floats({1, 2, 1, 2}, {1, 2, 3, 4}), floats({2, 1, 1, 2}, {1, 1, 1, -1})},
               floats({1, 2, 1, 1}, {3, -1}));
  expect_gives(ConvTranspose{{.strides = {2}}, 1, {1}}, {signal({1, 2}), signal({1, 10, 100})},
               signal({1, 10, 102, 20, 200, 0}));
  expect_gives(ConvTranspose{{.strides = {2}, .padding = Window::Padding::same_upper}},
               {signal({1, 2}), signal({1, 10, 100}), {}, ints({4})}, signal({1, 10, 102, 20}));
}

TEST(Convolution, TheTransposedOneIsItsAdjoint) {
  const Window window{.strides = {2, 1}, .dilations = {1, 2}, .pads_begin = {1, 0}, .pads_end = {0, 2}};
  const Tensor x = random_tensor(Shape{2, 4, 22, 19}, 1);
  const Tensor w = random_tensor(Shape{6, 2, 3, 2}, 2);
  const Tensor forward = Op(Conv{window, 2}).evaluate(std::vector{x, w})[0];
  const Tensor y = random_tensor(forward.shape(), 3);
  const Tensor back = Op(ConvTranspose{window, 2}).evaluate(std::vector{y, w})[0];
  const auto dot = [](const Tensor& a, const Tensor& b) {
    return Op(MatMul{}).evaluate(std::vector{a.reshaped({1, a.count()}), b.reshaped({b.count(), 1})})[0];
  };
  EXPECT_TRUE(is_close(dot(forward, y), dot(x, back), 1e-4));
}

TEST(Pool, CountsPaddingAndRoundsAsAsked) {
  const Tensor x = signal({2, 4, 6, 8});
  const Window up{.strides = {2}, .pads_begin = {1}, .pads_end = {1}, .rounding = Window::Rounding::up};
  expect_gives(Pool{Pool::Mode::max, {3}, up}, {x}, signal({4, 8, 8}));
  expect_gives(Pool{Pool::Mode::average, {3}, up}, {x}, signal({3, 6, 8}));
  expect_gives(Pool{Pool::Mode::average_padded, {3}, up}, {x}, signal({2, 6, 4}));
  expect_gives(Pool{Pool::Mode::max, {1}, {.strides = {2}, .rounding = Window::Rounding::up}}, {x}, signal({2, 6}));
  expect_gives(Pool{Pool::Mode::max, {1}, {.strides = {2}, .rounding = Window::Rounding::up_caffe}}, {x},
               signal({2, 6, -inf}));
}

TEST(Products, BroadcastAndMask) {
  expect_gives(MatMul{}, {floats({2, 1, 2}, {1, 2, 3, 4}), floats({2, 1}, {1, 10}), line({100})},
               floats({2, 1, 1}, {121, 143}));
  expect_gives(MatMul{}, {zeros({1, 0}), zeros({0, 2}), line({1, 2})}, floats({1, 2}, {1, 2}));
  expect_gives(MatMul{}, {ints({highest / 2}).reshaped({1, 1}), ints({2}).reshaped({1, 1})},
               ints({highest - 1}).reshaped({1, 1}));
  expect_gives(Attention{std::log(3.0)},
               {floats({1, 1, 3, 1}, {1, 1, 1}), floats({1, 1, 2, 1}, {0, 1}), floats({1, 1, 2, 1}, {4, 8}),
                floats({3, 2}, {0, 0, 0, -inf, -inf, -inf})},
               floats({1, 1, 3, 1}, {7, 4, 0}));
}

TEST(Movement, PadsInEveryMode) {
  const std::vector inputs{line({1, 2, 3}), ints({4, 1}), floats({}, {9})};
  expect_gives(Pad{Pad::Mode::constant}, inputs, line({9, 9, 9, 9, 1, 2, 3, 9}));
  expect_gives(Pad{Pad::Mode::reflect}, inputs, line({1, 2, 3, 2, 1, 2, 3, 2}));
  expect_gives(Pad{Pad::Mode::symmetric}, inputs, line({3, 3, 2, 1, 1, 2, 3, 3}));
  expect_gives(Pad{Pad::Mode::edge}, inputs, line({1, 1, 1, 1, 1, 2, 3, 3}));
  expect_gives(Pad{Pad::Mode::wrap}, inputs, line({3, 1, 2, 3, 1, 2, 3, 1}));
  expect_gives(Pad{Pad::Mode::wrap}, {line({1, 2, 3}), ints({-1, 1})}, line({2, 3, 2}));
}

TEST(Movement, ViewsAndGathers) {
  const Tensor x = floats({2, 3}, {1, 2, 3, 4, 5, 6});
  expect_gives(Transpose{{1, 0}}, {x}, floats({3, 2}, {1, 4, 2, 5, 3, 6}));
  expect_gives(Slice{}, {x, ints({highest}), ints({lowest}), ints({-1}), ints({-2})}, floats({2, 2}, {3, 1, 6, 4}));
  expect_gives(Slice{}, {x, ints({-1}), ints({lowest}), {}, ints({lowest})}, floats({1, 3}, {4, 5, 6}));
  expect_gives(Slice{}, {x, ints({5}), ints({9})}, zeros({0, 3}));
  expect_gives(Split{1, 2}, {x}, floats({2, 2}, {1, 2, 4, 5}));
  expect_gives(Split{1, 2}, {x, ints({-1, 2})}, floats({2, 1}, {1, 4}));
  expect_gives(Gather{1}, {x, ints({-1, 0})}, floats({2, 2}, {3, 1, 6, 4}));
  expect_gives(Concat{-1}, {floats({2, 1}, {7, 8}), zeros({2, 0}), x}, floats({2, 4}, {7, 1, 2, 3, 8, 4, 5, 6}));
  expect_gives(Expand{}, {floats({2, 1}, {1, 2}), ints({1, 2})}, floats({2, 2}, {1, 1, 2, 2}));
  expect_gives(Reshape{}, {x, ints({0, 1, -1})}, x.reshaped({2, 1, 3}));
  expect_gives(Reshape{}, {zeros({0, 2, 3}), ints({0, -1})}, zeros({0, 6}));
  expect_gives(MergeAxes{1, 1}, {x}, x.reshaped({2, 1, 3}));
  expect_gives(Unsqueeze{}, {x, ints({-1, 0})}, x.reshaped({1, 2, 3, 1}));
  expect_gives(ShapeOf{-1}, {x}, ints({3}));
}

TEST(Reductions, CombineAndNormalise) {
  const Tensor x = floats({2, 2}, {1, 3, 7, 7});
  expect_gives(Reduce{Reduce::Mode::mean, {0}, false}, {x}, line({4, 5}));
  expect_gives(Reduce{Reduce::Mode::product, {-1, 0}}, {x}, floats({1, 1}, {147}));
  expect_gives(Reduce{Reduce::Mode::max, {0}}, {zeros({0})}, line({-inf}));
  expect_gives(Reduce{Reduce::Mode::max, {0}}, {typed(DType::boolean, {0, 0})}, typed(DType::boolean, {0}));
  expect_gives(Reduce{Reduce::Mode::min, {0}}, {ints({highest, highest - 1})}, ints({highest - 1}));
  expect_gives(ArgReduce{1, true, false}, {x}, ints({1, 0}));
  expect_gives(ArgReduce{1, false, false, true}, {x}, ints({0, 1}));
  expect_gives(Softmax{0}, {floats({2, 2}, {1000, 0, 1000, std::log(3.0)})}, floats({2, 2}, {0.5, 0.25, 0.5, 0.75}));
  expect_gives(LayerNorm{-1, 3}, {x, line({2, 4}), line({10})}, floats({2, 2}, {9, 12, 10, 10}));
  expect_gives(LayerNorm{-1, 0, false}, {line({1, 7})}, line({0.2, 1.4}));
  expect_gives(LocalResponseNorm{2, 2, 1, 0}, {floats({1, 2}, {1, 2})}, floats({1, 2}, {0.2, 0.5}));
}

TEST(Resize, MapsCoordinatesAsAsked) {
  using enum Resize::Coordinates;
  using enum Resize::Mode;
  const Tensor x = line({0, 4, 8, 12});
  expect_gives(Resize{nearest, asymmetric, Resize::Nearest::floor}, {x, ints({6})}, line({0, 0, 4, 8, 8, 12}));
  expect_gives(Resize{linear}, {line({0, 4}), line({2})}, line({0, 1, 3, 4}));
  expect_gives(Resize{linear, align_corners}, {x, ints({3})}, line({0, 6, 12}));
  expect_gives(Resize{linear, pytorch_half_pixel}, {x, ints({1})}, line({0}));
  expect_gives(Resize{.mode = linear, .antialias = true}, {x, ints({2})}, line({2.5, 9.5}));
  expect_gives(Resize{cubic}, {x, ints({2})}, line({1.625, 10.375}));
  expect_gives(Resize{.mode = linear, .coordinates = crop, .outside_value = -1}, {x, ints({3}), line({0.5, 1.5})},
               line({6, 12, -1}));
  expect_gives(Resize{.aspect = Resize::Aspect::not_larger}, {zeros({2, 4}), ints({3, 2})}, zeros({1, 2}));
  expect_gives(Resize{}, {zeros({10}), line({0.7})}, zeros({7}));
}

TEST(ShapeRules, SayWhatIsWrong) {
  using enum ErrorCode;
  const Tensor image = zeros({1, 2, 4, 4});
  const Tensor filter = zeros({2, 2, 3, 3});
  expect_refusal(Conv{}, {image, zeros({2, 3, 1, 1})}, invalid_shape, "has 2 channels");
  expect_refusal(Conv{}, {image, zeros({2, 2, 5, 5})}, invalid_shape, "does not fit");
  expect_refusal(Conv{}, {image}, invalid_model, "missing");
  expect_refusal(Conv{}, {image, filter, zeros({3})}, invalid_shape, "bias");
  expect_refusal(Conv{.groups = 0}, {image, filter}, invalid_model, "0 groups");
  expect_refusal(Conv{{.strides = {0, 1}}}, {image, filter}, invalid_model, "strides");
  expect_refusal(Conv{{.dilations = {highest, 1}}}, {image, filter}, invalid_model, "dilations");
  expect_refusal(Pool{.kernel = {2}}, {image}, invalid_shape, "cannot slide");
  expect_refusal(MatMul{}, {zeros({2, 3}), zeros({2, 3})}, invalid_shape, "rows of 3");
  expect_refusal(Elementwise{Function::add}, {image, ints({1})}, invalid_type, "int64");
  expect_refusal(Elementwise{Function::exp}, {image, image}, invalid_model, "at most 1");
  expect_refusal(Concat{0}, {image, filter}, invalid_shape, "cannot be joined");
  expect_refusal(Gather{1}, {image, ints({2})}, bad_index, "index 2");
  expect_refusal(Pad{}, {line({1}), ints({lowest, 0})}, limit_exceeded, "padded");
  expect_refusal(Reshape{}, {image, ints({-1, 5})}, invalid_shape, "[-1, 5]");
  expect_refusal(Reshape{}, {image, ints({highest, 4})}, limit_exceeded, "64 bits");
  expect_refusal(Squeeze{}, {image, ints({1})}, invalid_shape, "axis 1");
  expect_refusal(Transpose{{0, 0, 1, 2}}, {image}, invalid_model, "twice");
  expect_refusal(Slice{}, {image, ints({0}), ints({1}), {}, ints({0})}, invalid_model, "step of 0");
  expect_refusal(Split{1, 2}, {image, ints({1, 2})}, invalid_shape, "cannot be split");
  expect_refusal(Resize{}, {line({1}), line({NAN})}, invalid_model, "scale");
  expect_refusal(Resize{}, {line({1}), line({1e30})}, invalid_shape, "cannot be resized");
  expect_refusal(LayerNorm{}, {image, zeros({3})}, invalid_shape, "scale");
}

TEST(ShapeRules, CarrySymbolsThroughShapeArithmetic) {
  Graph graph;
  const std::int64_t batch = graph.symbol("batch");
  const ValueId x = graph.add_input("x", {DType::f32, {batch, 6, unknown_extent}});
  const ValueId leading = graph.add(Gather{}, {graph.add(ShapeOf{}, {x}), graph.add_constant(ints({0, 1}))});
  const ValueId halved = graph.add(Elementwise{Function::div}, {leading, graph.add_constant(ints({1, 2}))});
  const ValueId target = graph.add(Concat{}, {halved, graph.add_constant(ints({-1}))});
  EXPECT_EQ(graph.shape(graph.add(Reshape{}, {x, target})), (Shape{batch, 3, unknown_extent}));
  const ValueId pooled = graph.add(Reduce{.axes = {2}}, {x});
  EXPECT_EQ(graph.shape(graph.add(Reshape{}, {pooled, graph.add_constant(ints({-1, 2, 3}))})), (Shape{batch, 2, 3}));
  EXPECT_EQ(graph.shape(graph.add(Conv{}, {x, graph.add_constant(zeros({4, 6, 3}))})),
            (Shape{batch, 4, unknown_extent}));
}

}  // namespace
}  // namespace ferrule::testing
