// Convolutions, pooling and matrix products.
#include <algorithm>

#include "import/caffe/layer.hpp"
#include "import/caffe/pooling_mask.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/reshape.hpp"
#include "ops/resize.hpp"

namespace ferrule::caffe {
namespace {

void expect_image(const Layer& layer) {
  if (layer.rank() >= 3) return;
  fail(ErrorCode::invalid_shape, join("the bottom has the shape ", layer.declared_shape()),
       "it needs a batch, channels and at least one more axis; check the input's declared shape");
}

/// One value for each spatial axis, from `field` (given once or for each) or from `stem`_h and `stem`_w.
Integers spatial(const Layer& layer, std::string_view field, std::string_view stem, std::int64_t otherwise) {
  expect_image(layer);
  const auto axes = static_cast<std::size_t>(layer.rank() - 2);
  Integers values = layer.param.integers(field);
  if (layer.param.has(join(stem, "_h")) || layer.param.has(join(stem, "_w"))) {
    const std::int64_t common = values.empty() ? otherwise : values[0];
    values = {layer.param.integer(join(stem, "_h"), common), layer.param.integer(join(stem, "_w"), common)};
  }
  if (values.size() <= 1) values = Integers(axes, values.empty() ? otherwise : values[0]);
  if (values.size() != axes) {
    layer.param.refuse(join(quote(field), " has ", values.size(), " values for ", axes, " spatial axes"),
                       "give one value, or one for each axis");
  }
  return values;
}

Integers kernel_of(const Layer& layer) {
  Integers kernel = spatial(layer, "kernel_size", "kernel", 0);
  if (std::ranges::min(kernel) < 1) {
    layer.param.refuse(join("the kernel is ", kernel), "give `kernel_size`, or both `kernel_h` and `kernel_w`");
  }
  return kernel;
}

Window window_of(const Layer& layer) {
  const Integers pads = spatial(layer, "pad", "pad", 0);
  return {.strides = spatial(layer, "stride", "stride", 1),
          .dilations = spatial(layer, "dilation", "dilation", 1),
          .pads_begin = pads,
          .pads_end = pads};
}

ValueId optional_bias(Layer& layer, std::int64_t outputs) {
  if (!layer.param.boolean("bias_term", true)) return ValueId::none;
  return layer.blob({.role = "bias", .shape = {outputs}, .filler = &layer.param.message("bias_filler")});
}

ValueIds convolve(Layer& layer, bool transposed, bool depthwise) {
  const Integers kernel = kernel_of(layer);
  if (layer.axis("axis", 1) != 1) {
    fail(ErrorCode::unsupported, "the convolution's `axis` is not 1", "reshape so that the channels are axis 1");
  }
  const std::int64_t inputs = layer.declared_shape()[1];
  const std::int64_t outputs = layer.positive("num_output");
  const std::int64_t groups = layer.param.integer("group", depthwise ? inputs : 1);
  if (groups < 1 || outputs % groups != 0 || (is_known(inputs) && inputs % groups != 0)) {
    layer.param.refuse(join(groups, " groups do not divide ", inputs, " input and ", outputs, " output channels"));
  }
  Shape shape{transposed ? inputs : outputs, is_known(inputs) ? (transposed ? outputs : inputs) / groups : inputs};
  for (const std::int64_t side : kernel) shape.push_back(side);
  const ValueId weights = layer.blob({.role = "weights",
                                      .shape = shape,
                                      .spread = spread_for(extent_product(shape, 1, shape.rank())),
                                      .filler = &layer.param.message("weight_filler")});
  const ValueId bias = optional_bias(layer, outputs);
  const Op op = transposed ? Op(ConvTranspose{window_of(layer), groups}) : Op(Conv{window_of(layer), groups});
  ValueIds tops;
  for (const ValueId bottom : layer.bottoms) tops.push_back(layer.b.add(op, {bottom, weights, bias}));
  return tops;
}

ValueIds convolution(Layer& layer) { return convolve(layer, false, false); }
ValueIds deconvolution(Layer& layer) { return convolve(layer, true, false); }
ValueIds depthwise_convolution(Layer& layer) { return convolve(layer, false, true); }

/// Each output channel picks one cell of the kernel.
ValueIds im2col(Layer& layer) {
  const Integers kernel = kernel_of(layer);
  const std::int64_t channels = layer.declared_shape()[1];
  const std::int64_t cells = Shape(kernel).count();
  constexpr std::int64_t most_cells = 1024;
  if (cells > most_cells || !is_known(channels)) layer.param.refuse(join("the kernel ", kernel, " is too large"));
  const Tensor picks(DType::f32, {cells, cells});
  for (std::int64_t i = 0; i < cells; ++i) picks.values<float>()[static_cast<std::size_t>(i * (cells + 1))] = 1;
  Integers shape = {-1, 1};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  Builder& b = layer.b;
  const ValueId weights = b.reshape(b.expand(b.constant(picks), b.integers({channels, cells, cells})), shape);
  return {b.add(Conv{window_of(layer), channels}, {layer.x(), weights})};
}

ValueIds inner_product(Layer& layer) {
  Builder& b = layer.b;
  const int axis = layer.axis("axis", 1);
  const std::int64_t inputs = extent_product(layer.declared_shape(), axis, layer.rank());
  const std::int64_t outputs = layer.positive("num_output");
  const bool is_transposed = layer.param.boolean("transpose");
  ValueId weights = layer.blob({.role = "weights",
                                .shape = is_transposed ? Shape{inputs, outputs} : Shape{outputs, inputs},
                                .spread = spread_for(inputs)});
  if (!is_transposed) weights = b.transpose(weights, {1, 0});
  const ValueId bias = optional_bias(layer, outputs);
  const ValueId rows = b.add(MergeAxes{.first = axis}, {layer.x()});
  if (axis > 0) return {b.add(MatMul{}, {rows, weights, bias})};
  return {b.squeeze(b.add(MatMul{}, {b.unsqueeze(rows, {0}), weights, bias}), {0})};
}

enum class PoolMethod : std::uint8_t { max, average, stochastic };

PoolMethod method_of(const Layer& layer) {
  return static_cast<PoolMethod>(layer.param.choice("pool", {"MAX", "AVE", "STOCHASTIC"}));
}

/// `pool(x, is_max)` pools. In testing, stochastic pooling weights each cell by its own value.
template <class Pooling>
ValueId pool_by_method(const Layer& layer, const Pooling& pool) {
  if (method_of(layer) != PoolMethod::stochastic) return pool(layer.x(), method_of(layer) == PoolMethod::max);
  Builder& b = layer.b;
  const ValueId squares = pool(b.binary(Function::mul, layer.x(), layer.x()), false);
  return b.binary(Function::div, squares,
                  b.binary(Function::add, pool(layer.x(), false), std::numeric_limits<float>::min()));
}

ValueIds pooling(Layer& layer) {
  Builder& b = layer.b;
  const TextField& param = layer.param;
  expect_image(layer);
  if (param.boolean("global_pooling")) {
    return {pool_by_method(layer, [&](ValueId x, bool is_max) {
      return b.reduce(is_max ? Reduce::Mode::max : Reduce::Mode::mean, x, axis_range(2, layer.rank()), true);
    })};
  }
  Pool pool{.kernel = kernel_of(layer), .window = window_of(layer)};
  const bool rounds_down = param.choice("round_mode", {"CEIL", "FLOOR"}) == 1 || param.boolean("torch_pooling") ||
                           !param.boolean("ceil_mode", true);
  pool.window.rounding = rounds_down ? Window::Rounding::down : Window::Rounding::up_caffe;
  const ValueId pooled = pool_by_method(layer, [&](ValueId x, bool is_max) {
    pool.mode = is_max ? Pool::Mode::max : Pool::Mode::average_padded;
    return b.add(pool, {x});
  });
  if (layer.tops < 2 || pool.mode != Pool::Mode::max) return {pooled};
  return {pooled, pooling_mask(b, pool, layer.x(), pooled)};
}

/// Level k pools each of 2^k by 2^k tiles, whose size follows the input's.
ValueIds spatial_pyramid(Layer& layer) {
  Builder& b = layer.b;
  constexpr std::int64_t most_levels = 12;
  const std::int64_t levels = layer.positive("pyramid_height");
  if (levels > most_levels || layer.rank() != 4) layer.param.refuse("the pyramid needs an image and at most 12 levels");
  const ValueId sides = b.shape_of(layer.x(), 2);
  const ValueId none = b.integers({0, 0});
  ValueIds parts;
  for (std::int64_t bins = 1; bins < std::int64_t{1} << levels; bins *= 2) {
    const auto count = static_cast<double>(bins);
    const ValueId tile = b.binary(Function::div, b.binary(Function::add, sides, count - 1), count);
    const ValueId extra = b.binary(Function::sub, b.binary(Function::mul, tile, count), sides);
    const ValueId after = b.binary(Function::div, extra, 2.0);
    const ValueId pads = b.concat({none, b.binary(Function::sub, extra, after), none, after});
    const ValueId tiles = b.concat({b.shape_of(layer.x(), 0, 2), b.integers({bins}), b.slice(tile, 0, 0, 1),
                                    b.integers({bins}), b.slice(tile, 0, 1, 2)});
    const ValueId pooled = pool_by_method(layer, [&](ValueId x, bool is_max) {
      const ValueId fill = b.scalar_like(x, is_max ? -std::numeric_limits<double>::infinity() : 0);
      const ValueId tiled = b.reshape_to(b.add(Pad{}, {x, pads, fill}), tiles);
      return b.reduce(is_max ? Reduce::Mode::max : Reduce::Mode::mean, tiled, {3, 5}, false);
    });
    parts.push_back(levels == 1 ? pooled : b.add(MergeAxes{}, {pooled}));
  }
  return {b.concat(parts, 1)};
}

/// The bilinear resizing of DeepLab and PSPNet.
ValueIds interp(Layer& layer) {
  Builder& b = layer.b;
  const TextField& param = layer.param;
  if (param.integer("pad_beg") != 0 || param.integer("pad_end") != 0) {
    fail(ErrorCode::unsupported, "`pad_beg` or `pad_end` is not 0", "crop with a Crop layer");
  }
  ValueId sides = b.shape_of(layer.bottoms.back(), 2);
  if (param.has("shrink_factor") || param.has("zoom_factor")) {
    const auto factor = [&](std::string_view name) {
      return static_cast<double>(param.has(name) ? layer.positive(name) : 1);
    };
    const ValueId gaps = b.binary(Function::div, b.binary(Function::sub, sides, 1.0), factor("shrink_factor"));
    sides = b.binary(Function::add, b.binary(Function::mul, gaps, factor("zoom_factor")), 1.0);
  } else if (layer.bottoms.size() == 1) {
    sides = b.integers({layer.positive("height"), layer.positive("width")});
  }
  const Resize resize{.mode = Resize::Mode::linear, .coordinates = Resize::Coordinates::align_corners, .axes = {2, 3}};
  return {b.add(resize, {layer.x(), sides})};
}

constexpr auto types = std::to_array<LayerType>({
    {"Convolution", "convolution_param", convolution, 1, LayerType::any},
    {"ConvolutionDepthwise", "convolution_param", depthwise_convolution},
    {"Deconvolution", "convolution_param", deconvolution, 1, LayerType::any},
    {"DepthwiseConvolution", "convolution_param", depthwise_convolution},
    {"Im2col", "convolution_param", im2col},
    {"InnerProduct", "inner_product_param", inner_product},
    {"Interp", "interp_param", interp, 1, 2},
    {"Pooling", "pooling_param", pooling},
    {"SPP", "spp_param", spatial_pyramid},
});

}  // namespace

LayerTypes window_layers() { return types; }

}  // namespace ferrule::caffe
