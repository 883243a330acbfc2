// Convolutions, pooling, matrix products and resizing.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "ops/convolution.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/pool.hpp"
#include "ops/resize.hpp"
#include "ops/select.hpp"

namespace ferrule::onnx {
namespace {

ValueIds convolution(Layer& node) {
  node.ignore({"kernel_shape"});
  return {node.add(Conv{node.get_window(), node.get_integer("group", 1)}, node.inputs())};
}

ValueIds transposed_convolution(Layer& node) {
  node.ignore({"kernel_shape"});
  const ConvTranspose op{node.get_window(), node.get_integer("group", 1), node.get_integers("output_padding")};
  Integers wanted = node.get_integers("output_shape");
  if (!wanted.empty() && std::ssize(wanted) == node.rank(node.input(1)) && wanted.size() > 2) {
    wanted.erase(wanted.begin(), wanted.begin() + 2);
  }
  return {node.add(
      op, {node.input(0), node.input(1), node.optional(2), wanted.empty() ? ValueId::none : node.integers(wanted)})};
}

ValueIds causal_convolution(Layer& node) {
  const ValueId x = node.input(0);
  const std::int64_t dilation = get_positive(node, "dilation", 1);
  const ValueId weights = node.input(1);
  const ValueId reach = product(node, node.binary(Function::sub, node.extent(weights, 2), 1), node.integer(dilation));
  const ValueId history =
      node.has(3) ? node.concat({node.input(3), x}, 2) : pad_axis(node, x, 2, reach, node.integers({0}));
  const Shape& kernel = node.graph().shape(weights);
  if (kernel.rank() != 3 || !is_known(kernel[0])) {
    fail(ErrorCode::unsupported, join("weights of shape ", kernel, " are not supported"),
         "give them three axes and a fixed number of channels");
  }
  // An empty input borrows one sample, so that a window fits.
  const ValueId length = node.extent(x, 2);
  const ValueId borrowed = node.cast(node.binary(Function::equal, length, 0), DType::i64);
  const ValueId samples = pad_axis(node, history, 2, node.integers({0}), borrowed);
  ValueId y = node.add(Conv{Window{.dilations = {dilation}}, kernel[0]}, {samples, weights, node.optional(2)});
  if (node.get_choice("activation", {"none", "silu", "swish"}) != 0) y = node.unary(Function::silu, y);
  return {slice_between(node, y, 2, node.integers({0}), length),
          slice_between(node, history, 2, length, node.integers({to_the_end}))};
}

/// A negative extent would pass for an unknown one.
Integers kernel_of(Layer& node) {
  Integers kernel = node.get_integers("kernel_shape");
  require(std::ranges::all_of(kernel, [](std::int64_t extent) { return extent > 0; }), "kernel_shape must be positive");
  return kernel;
}

ValueIds average_pool(Layer& node) {
  const Pool::Mode mode = node.get_flag("count_include_pad") ? Pool::Mode::average_padded : Pool::Mode::average;
  const Window window = node.get_window();
  // Without dilations, PyTorch's definition settles whether the overhang of the last window counts. It does not.
  if (mode == Pool::Mode::average_padded && window.rounding == Window::Rounding::up &&
      std::ranges::any_of(window.dilations, [](std::int64_t dilation) { return dilation > 1; })) {
    fail(ErrorCode::unsupported,
         "AveragePool with dilations, ceil_mode and count_include_pad together is not supported",
         "ONNX's reference and ONNX Runtime divide the last window differently; use pads in place of ceil_mode");
  }
  return {node.add(Pool{mode, kernel_of(node), window}, {node.input(0)})};
}

/// Turns row-major positions among the spatial axes of `x` into column-major ones.
ValueId reverse_axis_order(Layer& node, ValueId x, ValueId rest) {
  ValueId result = node.integer(0);
  for (int axis = node.rank(x) - 1; axis >= 2; --axis) {
    const ValueId extent = node.extent(x, axis);
    result = sum(node, product(node, result, extent), node.binary(Function::mod, rest, extent));
    rest = quotient(node, rest, extent);
  }
  return result;
}

ValueIds max_pool(Layer& node) {
  const ValueId x = node.input(0);
  const Pool pool{Pool::Mode::max, kernel_of(node), node.get_window()};
  const bool is_column_major = node.get_flag("storage_order");
  const ValueId values = node.add(pool, {x});
  if (!node.wants(1)) return {values};
  ValueId within = node.add(ArgMaxPool{pool.kernel, pool.window}, {x});
  if (is_column_major) within = reverse_axis_order(node, x, within);
  // ONNX counts from the start of the whole tensor.
  const ValueId planes = merge_axes(node, merge_axes(node, x, 2, Shape::max_rank), 0, 2);
  const ValueId starts = product(node, positions(node, node.extent(planes, 0)), node.extent(planes, 1));
  const ValueId shaped = node.unsqueeze(node.reshape_to(starts, node.shape_of(x, 0, 2)), count_up(2, node.rank(x)));
  return {values, sum(node, within, shaped)};
}

ValueIds max_unpool(Layer& node) {
  const ValueId x = node.input(0);
  const Integers kernel = kernel_of(node);
  const Window window = node.get_window();
  require(window.padding == Window::Padding::given, "MaxUnpool has no auto_pad");
  ValueId shape = node.optional(2);
  if (shape == ValueId::none) {
    // Of an input whose extents are unknown, this checks and fills in the settings alone.
    ValueIds extents{node.shape_of(x, 0, 2)};
    for (const WindowAxis& axis : window.axes(Shape::filled(node.rank(x), unknown_extent), kernel)) {
      const ValueId spread = product(node, node.extent(x, std::ssize(extents) + 1), node.integer(axis.stride));
      extents.push_back(sum(node, spread, node.integer(axis.kernel - axis.stride - axis.pad_begin - axis.pad_end)));
    }
    shape = node.concat(extents);
  }
  const ValueId zeros = as_vector(node, filled(node, node.dtype(x), 0, shape));
  return {
      node.reshape_to(node.add(ScatterElements{}, {zeros, as_vector(node, node.input(1)), as_vector(node, x)}), shape)};
}

/// The sum over each window is a convolution of every channel with ones.
ValueIds lp_pool(Layer& node) {
  const ValueId x = node.input(0);
  const double p = node.get_real("p", 2);
  require(p > 0, "p must be positive");
  const Integers kernel = kernel_of(node);
  const ValueId ones = node.unsqueeze(filled(node, node.dtype(x), 1, node.integers(kernel)), {0, 1});
  const ValueId powers = node.binary(Function::pow, node.unary(Function::abs, x), p);
  const ValueId sums = node.add(Conv{node.get_window()}, {node.unsqueeze(merge_axes(node, powers, 0, 2), {1}), ones});
  const ValueId roots = node.binary(Function::pow, node.relu(sums), 1 / p);
  return {node.reshape_to(roots, node.concat({node.shape_of(x, 0, 2), node.shape_of(sums, 2)}))};
}

ValueIds matmul(Layer& node) { return {matrix_product(node, node.input(0), node.input(1))}; }

ValueId transposed_if(Layer& node, ValueId x, std::string_view flag) {
  if (!node.get_flag(flag)) return x;
  if (!node.graph().shape(x).has_rank()) return node.transpose(x, {1, 0});
  return node.rank(x) < 2 ? x : move_axis(node, x, -1, -2);
}

ValueIds gemm(Layer& node) {
  node.ignore({"broadcast"});
  const double alpha = node.get_real("alpha", 1);
  const double beta = node.get_real("beta", 1);
  ValueId y =
      matrix_product(node, transposed_if(node, node.input(0), "transA"), transposed_if(node, node.input(1), "transB"));
  const DType dtype = node.dtype(y);
  const bool has_fractions = alpha != std::trunc(alpha) || beta != std::trunc(beta);
  const DType working = is_integer(dtype) && has_fractions ? DType::f64 : dtype;
  y = scaled(node, node.cast(y, working), alpha);
  if (node.has(2) && beta != 0) y = sum(node, y, scaled(node, node.cast(node.input(2), working), beta));
  return {node.cast(y, dtype)};
}

ValueIds fused_matmul(Layer& node) {
  const auto operand = [&](std::size_t index, std::string_view batch, std::string_view flag) {
    return transposed_if(node, node.get_flag(batch) ? move_axis(node, node.input(index), 0, -2) : node.input(index),
                         flag);
  };
  const ValueId a = operand(0, "transBatchA", "transA");
  return {scaled(node, matrix_product(node, a, operand(1, "transBatchB", "transB")), node.get_real("alpha", 1))};
}

ValueIds gemm_fast_gelu(Layer& node) {
  return {node.unary(Function::gelu_tanh, with_bias(node, matmul(node)[0], node.optional(2)))};
}

ValueIds grouped_matmul(Layer& node) {
  const ValueId chosen = node.gather(transposed_if(node, node.input(1), "transB"), node.input(2));
  const ValueId y = node.squeeze(node.add(MatMul{}, {node.unsqueeze(node.input(0), {1, 2}), chosen}), {2});
  return {node.has(3) ? sum(node, y, node.gather(node.input(3), node.input(2))) : y};
}

/// Upsample, and Resize before opset 11, whose nearest neighbour rounds up along an axis that shrinks.
ValueIds upsample(Layer& node) {
  const Reals listed = node.get_reals("scales");
  const ValueId scales =
      listed.empty() ? node.input(1) : node.constant(real_tensor({DType::f32, {std::ssize(listed)}}, listed));
  const bool is_nearest = node.get_choice("mode", {"nearest", "linear", "bilinear"}) == 0;
  Resize op{is_nearest ? Resize::Mode::nearest : Resize::Mode::linear, Resize::Coordinates::asymmetric,
            Resize::Nearest::floor};
  const Tensor known = node.known(scales);
  const bool may_shrink = node.proto().op_type == "Resize" &&
                          (!known || std::ranges::any_of(read_reals(known), [](double scale) { return scale < 1; }));
  if (!is_nearest || !may_shrink) return {node.add(op, {node.input(0), scales})};
  const ValueId grown = node.add(op, {node.input(0), node.binary(Function::max, scales, 1)});
  op.nearest = Resize::Nearest::ceil;
  return {node.add(op, {grown, node.binary(Function::min, scales, 1)})};
}

ValueIds resize(Layer& node) {
  if (node.opset() < 11) return upsample(node);
  const Resize op{.mode = static_cast<Resize::Mode>(node.get_choice("mode", {"nearest", "linear", "cubic"})),
                  .coordinates = static_cast<Resize::Coordinates>(
                      node.get_choice("coordinate_transformation_mode",
                                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                       "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
                  .nearest = static_cast<Resize::Nearest>(
                      node.get_choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
                  .aspect = static_cast<Resize::Aspect>(
                      node.get_choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"})),
                  .axes = node.get_integers("axes"),
                  .cubic_coefficient = node.get_real("cubic_coeff_a", -0.75),
                  .outside_value = node.get_real("extrapolation_value", 0),
                  .exclude_outside = node.get_flag("exclude_outside"),
                  .antialias = node.get_flag("antialias")};
  const bool has_sizes = node.has(3) && node.graph().shape(node.input(3)).count() != 0;
  const ValueId region = op.coordinates == Resize::Coordinates::crop ? node.input(1) : ValueId::none;
  return {node.add(op, {node.input(0), node.input(has_sizes ? 3 : 2), region})};
}

}  // namespace

OperatorRows network_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({
      {"AveragePool", average_pool},
      {"CausalConvWithState", causal_convolution},
      {"Conv", convolution},
      {"ConvTranspose", transposed_convolution},
      {"Gemm", gemm},
      {"GroupedMatMul", grouped_matmul},
      {"LpPool", lp_pool},
      {"MatMul", matmul},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
      {"Resize", resize},
      {"Upsample", upsample},
      {"com.microsoft.FusedMatMul", fused_matmul},
      {"com.microsoft.GemmFastGelu", gemm_fast_gelu},
      {"com.microsoft.TransposeMatMul", fused_matmul},
  });
  return rows;
}

}  // namespace ferrule::onnx
