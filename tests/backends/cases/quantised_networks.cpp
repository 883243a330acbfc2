// Pieces of quantised networks, as Quantize and Dequantize round float layers. Every scale is a power of two, so each
// result is exact and must be met to the last bit.
#include <cmath>

#include "backends/cases/cases.hpp"
#include "base/arithmetic.hpp"
#include "ops/attention.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/pool.hpp"
#include "ops/quantise.hpp"
#include "ops/reduce.hpp"
#include "ops/resize.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

struct Format {
  const char* name;
  DType dtype;
  double zero_point = 0;
};

/// Builds layers whose tensors all have one format, and a scale of 1 unless another is given.
class Network {
 public:
  Network(Sample& sample, const Format& format) : s(sample), format_(format) {}

  ValueId rounded(ValueId x, double scale = 1) { return reals(codes(x, scale), scale); }
  /// What a case returns.
  ValueId result(ValueId x) { return is_fp8() ? rounded(x) : codes(x, 1); }

  /// Multiples of a half, so that a Quantize meets ties.
  ValueId input(const Shape& shape) {
    const Tensor whole = is_fp8() ? whole_numbers(shape, -8, 9) : whole_numbers(shape, -280, 520);
    return rounded(s.apply(Function::mul, {s.input(whole), s.scalar(0.5)}));
  }

  ValueId conv(ValueId x, std::int64_t filters, std::int64_t kernel, std::int64_t stride = 1, std::int64_t groups = 1) {
    const Integers pads{kernel / 2, kernel / 2};
    return conv(x, filters, {kernel, kernel},
                Conv{{.strides = {stride, stride}, .pads_begin = pads, .pads_end = pads}, groups});
  }
  ValueId conv(ValueId x, std::int64_t filters, const Integers& kernel, const Conv& op) {
    Shape shape{filters, s.shape(x)[1] / op.groups};
    for (const std::int64_t extent : kernel) shape.push_back(extent);
    return s.add(op, {x, weights(shape, 0), bias(filters)});
  }
  ValueId transposed(ValueId x, std::int64_t filters, std::int64_t kernel, const Window& window) {
    return s.add(ConvTranspose{window}, {x, weights({s.shape(x)[1], filters, kernel, kernel}, 1), bias(filters)});
  }
  ValueId dense(ValueId x, std::int64_t columns) {
    return s.add(MatMul{}, {x, weights({s.shape(x)[-1], columns}, 1), bias(columns)});
  }
  ValueId leaky(ValueId x) { return s.apply(Function::leaky_relu, {x}, 0.25); }
  ValueId sum(ValueId a, ValueId b) { return s.apply(Function::add, {a, b}); }
  ValueId max_pool(ValueId x, std::int64_t kernel, std::int64_t stride) {
    const Integers pads{(kernel - 1) / 2, (kernel - 1) / 2};
    const Window window{.strides = {stride, stride}, .pads_begin = pads, .pads_end = pads};
    return rounded(s.add(Pool{.kernel = {kernel, kernel}, .window = window}, {x}));
  }

  Sample& s;

 private:
  bool is_fp8() const { return is_float8(format_.dtype); }
  Tensor whole_numbers(const Shape& shape, double low, double high) {
    return random_tensor({DType::i32, shape}, ++seed_, low, high).as(DType::f32);
  }
  ValueId zero_point() { return s.scalar(format_.zero_point, format_.dtype); }
  ValueId reals(ValueId x, double scale) { return s.add(Dequantize{}, {x, s.scalar(scale), zero_point()}); }
  /// Hopper adds FP8 products with few bits, so they stay whole and small.
  ValueId codes(ValueId x, double scale) {
    if (is_fp8()) x = s.apply(Function::clamp, {s.apply(Function::round, {x})}, -20, 20);
    return s.add(Quantize{format_.dtype}, {x, s.scalar(scale), zero_point()});
  }
  ValueId bias(std::int64_t count) { return s.constant_of(whole_numbers({count}, -9, 10)); }

  /// With a scale for each position along `axis`, which keeps the results about as large as the inputs.
  ValueId weights(const Shape& shape, int axis) {
    const double most = is_fp8() ? 2 : 128;
    const double depth = static_cast<double>(shape.count()) / static_cast<double>(shape[axis]);
    Reals scales = read_reals(whole_numbers({shape[axis]}, 0, 2));
    for (double& scale : scales) scale = std::exp2(-scale - std::round(std::log2(most * std::sqrt(depth))));
    const Tensor stored =
        whole_numbers(shape, -most, is_fp8() ? most + 1 : most).as(is_fp8() ? DType::f8e4m3 : DType::i8);
    return s.add(Dequantize{{axis}}, {s.constant_of(stored), s.constant_of(floats({shape[axis]}, scales))});
  }

  Format format_;
  std::uint64_t seed_ = 100;
};

/// A ResNet's first two blocks: a projection, and then a residual of codes.
ValueId bottlenecks(Network& n) {
  const ValueId x = n.input({2, 64, 13, 11});
  const ValueId body = n.conv(n.rounded(n.s.relu(n.conv(x, 48, 3, 2))), 128, 1);
  const ValueId block = n.rounded(n.s.relu(n.sum(body, n.conv(x, 128, 1, 2))), 2);
  return n.s.relu(n.sum(n.conv(block, 128, 1), block));
}

/// With enough pixels for a large GPU to run each narrowing layer in the kernel before it.
ValueId chained_blocks(Network& n) {
  const ValueId x = n.input({1, 32, 181, 191});
  const ValueId block = n.rounded(n.s.relu(n.sum(n.conv(x, 128, 1), n.conv(x, 128, 1))));
  const ValueId narrow = n.rounded(n.s.relu(n.conv(block, 64, 1)));
  const ValueId next = n.rounded(n.s.relu(n.sum(n.conv(narrow, 128, 1), block)));
  return n.conv(n.rounded(n.conv(next, 40, 1)), 16, 1, 2);
}

/// As ONNX Runtime writes it, with every operator's result rounded.
ValueId darknet_block(Network& n) {
  const ValueId x = n.input({1, 40, 9, 17});
  return n.sum(n.rounded(n.leaky(n.rounded(n.conv(x, 40, 3), 2))), x);
}

ValueId encoder_decoder(Network& n) {
  const ValueId skip = n.rounded(n.s.relu(n.conv(n.input({2, 32, 24, 40}), 64, 3)));
  const ValueId up = n.rounded(n.transposed(n.max_pool(skip, 2, 2), 32, 2, {.strides = {2, 2}}));
  return n.conv(n.rounded(n.s.add(Concat{1}, {up, skip})), 19, 1);
}

ValueId inception(Network& n) {
  const ValueId x = n.input({2, 136, 13, 9});
  const auto branch = [&](std::int64_t filters, double scale) {
    return n.rounded(n.s.relu(n.conv(x, filters, 1)), scale);
  };
  const ValueIds parts{branch(48, 1), n.rounded(n.conv(branch(16, 2), 32, 5)), n.max_pool(x, 3, 1)};
  return n.s.add(Concat{1}, parts);
}

ValueId upsampled(Network& n) {
  const ValueId x = n.rounded(n.leaky(n.conv(n.input({1, 24, 5, 7}), 32, 1)));
  const ValueId twice = n.s.add(Resize{}, {x, n.s.constant_of(floats({4}, {1, 1, 2, 2}))});
  return n.conv(n.rounded(twice), 8, 1);
}

/// Pixels in bytes and channels last, which are normalised for each channel.
ValueId stem_of_bytes(Network& n) {
  Sample& s = n.s;
  const ValueId pixels =
      s.add(Cast{DType::f32}, {s.transpose(s.input({2, 37, 45, 3}, 0, 256, DType::u8), {0, 3, 1, 2})});
  const ValueId centred = s.apply(Function::sub, {pixels, s.constant_of(floats({3, 1, 1}, {104, 117, 123}))});
  return n.leaky(n.conv(n.rounded(centred, 2), 32, 3));
}

/// With a residual where the shapes allow one.
ValueId inverted_residual(Network& n, ValueId x, std::int64_t wide, std::int64_t kernel, std::int64_t stride) {
  const std::int64_t channels = n.s.shape(x)[1];
  const ValueId expanded = wide == channels ? x : n.rounded(n.s.relu(n.conv(x, wide, 1)));
  const ValueId y = n.conv(n.rounded(n.leaky(n.conv(expanded, wide, kernel, stride, wide))), channels, 1);
  return stride == 1 ? n.sum(y, x) : y;
}

ValueId inverted_residuals(Network& n) {
  n.s.output(n.result(inverted_residual(n, n.input({1, 40, 19, 14}), 40, 3, 1)));
  n.s.output(n.result(inverted_residual(n, n.input({1, 72, 9, 11}), 200, 5, 2)));
  n.s.output(n.conv(n.rounded(n.conv(n.input({1, 16, 8, 9}), 56, 1)), 56, {2, 2}, Conv{{}, 56}));
  return inverted_residual(n, n.input({2, 24, 13, 15}), 144, 3, 1);
}

/// As ONNX Runtime writes it. The counts of pixels are powers of two.
ValueId excitation(Network& n) {
  Sample& s = n.s;
  const ValueId x = n.input({2, 40, 32, 16});
  const ValueId mean = n.rounded(s.add(Reduce{Reduce::Mode::mean, {2, 3}}, {x}), 0.5);
  const ValueId gates = n.rounded(n.conv(n.rounded(s.relu(n.conv(mean, 10, 1))), 40, 1));
  return s.apply(Function::mul, {s.apply(Function::mul, {x, gates}), s.scalar(0x1p-6)});
}

ValueId averages(Network& n) {
  const ValueId x = n.input({2, 24, 8, 16});
  n.s.output(n.result(n.s.add(Reduce{Reduce::Mode::mean, {2, 3}}, {n.max_pool(n.rounded(n.conv(x, 16, 1)), 3, 1)})));
  const Window window{.pads_begin = {1, 1}, .pads_end = {0, 1}};
  return n.s.add(Pool{Pool::Mode::average, {2, 2}, window}, {n.max_pool(n.rounded(n.conv(x, 32, 1)), 3, 1)});
}

/// Every tensor is quantised. The mask leaves each query two keys, whose scores are equal or far apart, so the weights
/// are exact.
ValueId rounded_attention(Network& n) {
  Sample& s = n.s;
  constexpr std::int64_t queries = 37;
  constexpr std::int64_t keys = 70;
  const auto heads = [&](std::int64_t length, std::int64_t width, const Integers& order) {
    return s.transpose(n.input({2, length, 3, width}), order);
  };
  const ValueId product = s.add(MatMul{}, {heads(queries, 24, {0, 2, 1, 3}), heads(keys, 24, {0, 2, 3, 1})});
  Reals offsets(queries * keys);
  for (std::size_t i = 0; i < offsets.size(); ++i) offsets[i] = (i / keys * 7 + i % keys) % 35 == 0 ? 0 : -40000;
  const ValueId scores = s.apply(Function::mul, {n.rounded(product, 512), s.scalar(0.125)});
  const ValueId weights = s.add(Softmax{.axis = -1}, {n.sum(scores, s.input(floats({queries, keys}, offsets)))});
  return s.add(MatMul{}, {n.rounded(weights, 0x1p-6), heads(keys, 40, {0, 2, 1, 3})});
}

/// A float result, in which no rounding hides an error of one in a sum.
ValueId bare_sums(Network& n) {
  n.s.output(n.conv(n.input({1, 200, 7, 6}), 72, 3));
  n.s.output(n.dense(n.input({3, 1100}), 130));
  return n.input({5});
}

ValueId uneven_windows(Network& n) {
  const Window window{.strides = {2, 1}, .dilations = {2, 3}, .pads_begin = {3, 0}, .pads_end = {1, 7}};
  n.s.output(n.result(n.conv(n.input({2, 35, 9, 4}), 64, {3, 2}, Conv{window})));
  return n.transposed(n.input({1, 20, 5, 6}), 16, 3, {.strides = {2, 2}, .pads_begin = {1, 0}, .pads_end = {0, 1}});
}

ValueId dynamic_layers(Sample& s) {
  // The ends of the range make the scale 1 and the zero point 77.
  const Shape shape{1, 48, 6, 5};
  Reals values = read_reals(random_tensor({DType::i32, shape}, 1, -77, 179));
  values[0] = -77;
  values[1] = 178;
  const ValueIds codes = s.results(DynamicQuantize{}, {s.input(floats(shape, values))});
  const auto weights = [&](const Shape& of) {
    return s.add(Dequantize{}, {s.constant(of, -128, 128, DType::i8), s.scalar(0x1p-10)});
  };
  s.output(
      s.add(Conv{{.pads_begin = {1, 1}, .pads_end = {1, 1}}}, {s.add(Dequantize{}, codes), weights({24, 48, 3, 3})}));
  return s.add(MatMul{}, {s.add(Dequantize{}, codes), weights({5, 70})});
}

/// Keys of zeros give every value the same weight, and a power of two of them keeps the mean exact.
ValueId attention(Network& n) {
  Sample& s = n.s;
  const Shape keys{2, 3, 64, 32};
  const ValueId values = s.input(random_tensor({DType::i32, keys}, 1, -3, 9).as(DType::f32));
  const ValueId heads = s.add(Attention{0.25}, {s.input({2, 3, 70, 32}), s.input(Tensor(DType::f32, keys)), values});
  return n.dense(n.rounded(s.reshape(s.transpose(heads, {0, 2, 1, 3}), {2, 70, 96}), 0.25), 40);
}

/// Each row has as many ones as minus ones, which makes its norm exact.
ValueId post_norm(Network& n) {
  Sample& s = n.s;
  Reals signs(std::size_t{6} * 256);
  for (std::size_t i = 0; i < signs.size(); ++i) signs[i] = (i >> (i / 256)) % 2 == 0 ? 1 : -1;
  const auto whole = [&](std::uint64_t seed) {
    return s.constant_of(random_tensor({DType::i32, {256}}, seed, -9, 9).as(DType::f32));
  };
  const ValueId x = s.add(LayerNorm{.epsilon = 0}, {s.input(floats({2, 3, 256}, signs)), whole(1), whole(2)});
  return n.sum(n.dense(n.rounded(x), 256), x);
}

/// Every FP8 code, the numbers half way between them, and some beyond the range.
ValueId fp8_rounding(Sample& s) {
  Reals values;
  for (int exponent = -19; exponent < 16; ++exponent) {
    for (int mantissa = 32; mantissa < 64; ++mantissa)
      values.push_back(std::ldexp(mantissa % 3 ? mantissa : -mantissa, exponent - 5));
  }
  const ValueId x = s.input(floats({35, 32}, values));
  const auto stored_as = [&](DType dtype) {
    const ValueId codes = s.add(Quantize{dtype}, {x, s.scalar(1)});
    return s.add(Dequantize{}, {s.add(Concat{0}, {codes, codes}), s.scalar(1)});
  };
  s.output(stored_as(DType::f8e5m2));
  return stored_as(DType::f8e4m3);
}

/// Few rows and many, by weights in blocks of `block` that stay narrow.
ValueId weight_only(Sample& s, DType dtype, std::int64_t depth, std::int64_t block, bool has_zero_points) {
  const auto stored = [&](const Shape& shape, std::uint64_t seed) {
    const ElementTraits& traits = traits_of(dtype);
    return s.constant_of(
        random_tensor({dtype, shape}, seed, std::max(traits.lowest, -128.0), std::min(traits.highest + 1, 256.0)));
  };
  const Shape blocks{divide_up(depth, block), 70};
  ValueIds operands{stored({depth, 70}, 1), s.constant(blocks, 0.001, 0.003)};
  if (has_zero_points) operands.push_back(stored(blocks, 2));
  const ValueId weights = s.add(Dequantize{{0, block}}, operands);
  s.output(s.relu(s.add(MatMul{}, {s.input({1, 3, depth}), weights, s.constant({70})})));
  return s.add(MatMul{}, {s.input({67, depth}), weights});
}

}  // namespace

void add_quantised_network_cases(Cases& cases) {
  const std::vector<std::pair<const char*, ValueId (*)(Network&)>> pieces = {
      {"bottlenecks", bottlenecks},
      {"darknet_block", darknet_block},
      {"encoder_decoder", encoder_decoder},
      {"inception", inception},
      {"upsampled", upsampled},
      {"stem_of_bytes", stem_of_bytes},
      {"chained_blocks", chained_blocks},
      {"attention", attention},
      {"post_norm", post_norm},
      {"inverted_residuals", inverted_residuals},
      {"excitation", excitation},
      {"averages", averages},
      {"rounded_attention", rounded_attention},
      {"grouped_stem", [](Network& n) { return n.conv(n.input({2, 3, 21, 18}), 24, 7, 2, 3); }},
      {"few_rows", [](Network& n) { return n.dense(n.rounded(n.dense(n.input({3, 1120}), 192)), 70); }},
      {"bare_sums", bare_sums},
      {"uneven_windows", uneven_windows},
      {"pooled_stem",
       [](Network& n) { return n.max_pool(n.rounded(n.s.relu(n.conv(n.input({2, 3, 61, 74}), 64, 7, 2))), 3, 2); }},
      {"patches", [](Network& n) { return n.conv(n.input({2, 3, 16, 24}), 64, {8, 8}, Conv{{.strides = {8, 8}}}); }},
      {"volume",
       [](Network& n) {
         const Conv same{{.pads_begin = {1, 1, 1}, .pads_end = {1, 1, 1}}};
         return n.conv(n.rounded(n.conv(n.input({2, 3, 4, 7, 9}), 32, {3, 3, 3}, same)), 48, {3, 3, 3}, same);
       }},
      {"groups", [](Network& n) { return n.conv(n.input({2, 96, 7, 9}), 80, 3, 1, 4); }},
      {"depthwise",
       [](Network& n) { return n.conv(n.rounded(n.conv(n.input({2, 24, 11, 14}), 24, 3, 2, 24)), 48, 5, 1, 24); }},
      {"many_tiles", [](Network& n) { return n.dense(n.rounded(n.dense(n.input({5, 131, 300}), 384)), 256); }},
  };
  for (const Format format :
       {Format{"int8", DType::i8}, {"uint8", DType::u8}, {"shifted", DType::u8, 37}, {"fp8", DType::f8e4m3}}) {
    for (const auto& [name, build] : pieces) {
      const auto whole = [format, piece = build](Sample& s) {
        Network network(s, format);
        return network.result(piece(network));
      };
      cases.push_back({.name = std::string("quantised_") + format.name + "_" + name,
                       .build = whole,
                       .only_for_gpus = true,
                       .is_exact = true});
    }
  }
  const Cases narrow_weights = {
      {"quantised_weights_int4", [](Sample& s) { return weight_only(s, DType::i4, 8224, 32, false); }, true},
      {"quantised_weights_uint4", [](Sample& s) { return weight_only(s, DType::u4, 200, 16, true); }, true},
      {"quantised_weights_int8", [](Sample& s) { return weight_only(s, DType::i8, 328, 64, true); }, true},
      {"quantised_weights_fp8", [](Sample& s) { return weight_only(s, DType::f8e4m3, 24, 24, false); }, true},
  };
  cases.insert(cases.end(), narrow_weights.begin(), narrow_weights.end());
  cases.push_back({.name = "quantised_dynamically", .build = dynamic_layers, .only_for_gpus = true, .is_exact = true});
  cases.push_back({.name = "quantised_fp8_rounding", .build = fp8_rounding, .only_for_gpus = true, .is_exact = true});
}

}  // namespace ferrule::testing
