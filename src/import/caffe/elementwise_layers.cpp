// Activations, and arithmetic between blobs.
#include <cmath>

#include "import/caffe/layer.hpp"

namespace ferrule::caffe {
namespace {

ValueId scaled(Builder& b, ValueId x, double scale) { return scale == 1 ? x : b.binary(Function::mul, x, scale); }

/// shift + scale * x
ValueId affine(const Layer& layer) {
  const ValueId x = scaled(layer.b, layer.x(), layer.param.real("scale", 1));
  const double shift = layer.param.real("shift");
  return shift == 0 ? x : layer.b.binary(Function::add, x, shift);
}

double log_of_base(const Layer& layer) {
  const double base = layer.param.real("base", -1);
  if (base != -1 && !(base > 0)) layer.param.refuse(join("the base is ", base), "use a number above 0, or -1 for e");
  return base == -1 ? 1 : std::log(base);
}

template <Function function>
ValueIds plain(Layer& layer) {
  return {layer.b.unary(function, layer.x())};
}

ValueIds relu(Layer& layer) {
  const double slope = layer.param.real("negative_slope");
  return {slope == 0 ? layer.b.relu(layer.x()) : layer.b.unary(Function::leaky_relu, layer.x(), slope)};
}

ValueIds relu6(Layer& layer) { return {layer.b.unary(Function::clamp, layer.x(), 0, 6)}; }
ValueIds elu(Layer& layer) { return {layer.b.unary(Function::elu, layer.x(), layer.param.real("alpha", 1), 1)}; }

ValueIds clip(Layer& layer) {
  const TextField& param = layer.param;
  return {layer.b.unary(Function::clamp, layer.x(), param.required("min").as_real(), param.required("max").as_real())};
}

ValueIds prelu(Layer& layer) {
  constexpr double usual_slope = 0.25;
  const ValueId slopes = layer.param.boolean("channel_shared") ? layer.blob({.role = "slope", .centre = usual_slope})
                                                               : layer.channel_blob("slopes", usual_slope, "filler");
  return {layer.b.binary(Function::prelu, layer.x(), slopes)};
}

ValueIds swish(Layer& layer) {
  Builder& b = layer.b;
  const double beta = layer.param.real("beta", 1);
  if (beta == 1) return {b.unary(Function::silu, layer.x())};
  return {b.binary(Function::mul, layer.x(), b.unary(Function::sigmoid, scaled(b, layer.x(), beta)))};
}

ValueIds threshold(Layer& layer) {
  Builder& b = layer.b;
  const ValueId level = b.scalar_like(layer.x(), layer.param.real("threshold"));
  return {b.cast(b.binary(Function::less, level, layer.x()), DType::f32)};
}

ValueIds power(Layer& layer) {
  const double exponent = layer.param.real("power", 1);
  return {exponent == 1 ? affine(layer) : layer.b.binary(Function::pow, affine(layer), exponent)};
}

ValueIds exponential(Layer& layer) {
  return {layer.b.unary(Function::exp, scaled(layer.b, affine(layer), log_of_base(layer)))};
}

ValueIds logarithm(Layer& layer) {
  return {scaled(layer.b, layer.b.unary(Function::log, affine(layer)), 1 / log_of_base(layer))};
}

/// The faster-rcnn fork can scale in testing instead of in training.
ValueIds dropout(Layer& layer) {
  const bool scales_now = !layer.param.boolean("scale_train", true);
  return {scaled(layer.b, layer.x(), scales_now ? 1 - layer.param.real("dropout_ratio", 0.5) : 1)};
}

ValueIds eltwise(Layer& layer) {
  Builder& b = layer.b;
  constexpr std::array functions = {Function::mul, Function::add, Function::max};
  const Function function = functions[layer.param.choice("operation", {"PROD", "SUM", "MAX"}, 1)];
  Reals factors = layer.param.reals("coeff");
  if (!factors.empty() && factors.size() != layer.bottoms.size()) {
    layer.param.refuse(join("there are ", factors.size(), " coefficients for ", layer.bottoms.size(), " bottoms"),
                       "give one for each, or none");
  }
  if (factors.empty() || function != Function::add) factors.assign(layer.bottoms.size(), 1);
  ValueId result = scaled(b, layer.x(), factors[0]);
  for (std::size_t i = 1; i < factors.size(); ++i) {
    if (b.rank(layer.bottoms[i]) != layer.rank()) {
      fail(ErrorCode::invalid_shape,
           join("the bottoms have the shapes ", layer.declared_shape(), " and ", b.graph().shape(layer.bottoms[i])),
           "Eltwise needs equal shapes; Scale and Bias broadcast");
    }
    result = b.binary(function, result, scaled(b, layer.bottoms[i], factors[i]));
  }
  return {result};
}

/// The shape of a Scale's or a Bias's operand.
Shape operand_shape(const Layer& layer) {
  if (layer.bottoms.size() > 1) return layer.b.graph().shape(layer.bottoms[1]);
  const std::int64_t axes = layer.param.integer("num_axes", 1);
  if (axes == 0) return {};
  const int first = layer.axis("axis", 1);
  if (axes < -1 || axes > layer.rank() - first) {
    layer.param.refuse(join(axes, " axes from axis ", first, " do not fit the shape ", layer.declared_shape()));
  }
  const Shape& shape = layer.declared_shape();
  return Shape(std::span(shape.begin() + first, axes == -1 ? shape.end() : shape.begin() + first + axes));
}

/// Unlike NumPy, Caffe lines an operand up with the axes that start at `axis`.
ValueId combine(const Layer& layer, Function function, ValueId x, ValueId operand) {
  Builder& b = layer.b;
  const int rank = b.rank(operand);
  const int room = rank == 0 ? 0 : layer.rank() - layer.axis("axis", 1);
  if (rank > room) {
    fail(ErrorCode::invalid_shape,
         join("the operand ", b.graph().shape(operand), " does not fit ", layer.declared_shape(), " from axis ",
              layer.axis("axis", 1)),
         "set `axis` to the first axis that the two share");
  }
  return b.binary(function, x, b.unsqueeze(operand, axis_range(rank, room)));
}

ValueId operand(Layer& layer, std::string_view role, double centre) {
  if (layer.bottoms.size() > 1) return layer.bottoms[1];
  return layer.blob(
      {.role = role, .shape = operand_shape(layer), .centre = centre, .filler = &layer.param.message("filler")});
}

ValueIds scale(Layer& layer) {
  const ValueId product = combine(layer, Function::mul, layer.x(), operand(layer, "scale", 1));
  if (!layer.param.boolean("bias_term")) return {product};
  const ValueId bias =
      layer.blob({.role = "bias", .shape = operand_shape(layer), .filler = &layer.param.message("bias_filler")});
  return {combine(layer, Function::add, product, bias)};
}

ValueIds bias(Layer& layer) { return {combine(layer, Function::add, layer.x(), operand(layer, "bias", 0))}; }

/// SENet's a * x + y, with one `a` for each image and channel.
ValueIds axpy(Layer& layer) {
  Builder& b = layer.b;
  const ValueId factors = b.unsqueeze(layer.x(), axis_range(layer.rank(), b.rank(layer.bottoms[1])));
  return {b.binary(Function::add, b.binary(Function::mul, layer.bottoms[1], factors), layer.bottoms[2])};
}

constexpr auto types = std::to_array<LayerType>({
    {"AbsVal", "", plain<Function::abs>},
    {"Axpy", "", axpy, 3, 3},
    {"BNLL", "", plain<Function::softplus>},
    {"Bias", "bias_param", bias, 1, 2},
    {"Clip", "clip_param", clip},
    {"Dropout", "dropout_param", dropout},
    {"ELU", "elu_param", elu},
    {"Eltwise", "eltwise_param", eltwise, 1, LayerType::any},
    {"Exp", "exp_param", exponential},
    {"Log", "log_param", logarithm},
    {"Mish", "", plain<Function::mish>},
    {"PReLU", "prelu_param", prelu},
    {"Power", "power_param", power},
    {"ReLU", "relu_param", relu},
    {"ReLU6", "", relu6},
    {"Scale", "scale_param", scale, 1, 2},
    {"Sigmoid", "", plain<Function::sigmoid>},
    {"Swish", "swish_param", swish},
    {"TanH", "", plain<Function::tanh>},
    {"Threshold", "threshold_param", threshold},
});

}  // namespace

LayerTypes elementwise_layers() { return types; }

}  // namespace ferrule::caffe
