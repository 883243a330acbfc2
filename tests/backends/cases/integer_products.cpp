// The CPU's quantised steps. Sums are given as integers, and other scales are powers of two, so all results are exact.
#include <cmath>

#include "backends/cases/cases.hpp"
#include "base/elements.hpp"
#include "base/text.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/pool.hpp"
#include "ops/quantise.hpp"
#include "ops/resize.hpp"
#include "plan/quantised.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

using enum DType;
using Index = std::int64_t;

/// Without VNNI, each of these takes another path.
enum class Spread : std::uint8_t { narrow, outliers, wide, extremes };
constexpr std::array spread_names = {"narrow", "outliers", "wide", "extremes"};

Tensor codes(const TensorType& type, Spread spread, std::uint64_t seed = 7) {
  const ElementTraits& traits = traits_of(type.dtype);
  const double range = traits.highest - traits.lowest + 1;
  Reals values = read_reals(random_tensor({f64, type.shape}, seed, 0, 1));
  for (double& value : values) {
    const double fraction = std::fmod(value * 1024, 1);
    const bool is_wide = spread == Spread::wide || (spread == Spread::outliers && value < 0.02);
    const double place = spread == Spread::extremes ? (value < 0.3 ? 0 : 0.999)
                         : is_wide                  ? fraction
                                                    : 0.3 + fraction / 5;
    value = traits.lowest + std::floor(place * range);
  }
  const Tensor made(type);
  write_reals(values, made);
  return made;
}

Conv conv(Index rank, Index stride, Index pad, Index groups = 1, Index dilation = 1) {
  return {{Integers(rank, stride), Integers(rank, dilation), Integers(rank, pad), Integers(rank, pad)}, groups};
}

struct Layer {
  std::string name;
  Op op;
  Shape input;
  Shape weights;
  DType dtype = u8;
  Index zero = 0;
  /// Those of the weights are below this, if there are any.
  double weight_zeros = 0;

  Index channels() const {
    const auto* transposed = op.as<ConvTranspose>();
    return op.is<MatMul>() ? weights[-1] : transposed != nullptr ? weights[1] * transposed->groups : weights[0];
  }
};

ValueId filled(Sample& s, Index count, double value) { return s.constant_of(floats({count}, Reals(count, value))); }

ValueId product(Sample& s, const Layer& layer, Spread spread, double scale = 1, ValueId bias = ValueId::none) {
  const Spread of_weights = spread == Spread::extremes ? spread : Spread::wide;
  const ValueId zeros =
      layer.weight_zeros > 0 ? s.constant({layer.channels()}, 1, layer.weight_zeros, i32) : ValueId::none;
  return s.add(QuantisedProduct{layer.op, layer.zero}, {s.input(codes({layer.dtype, layer.input}, spread)),
                                                        s.constant_of(codes({i8, layer.weights}, of_weights, 3)), bias,
                                                        filled(s, layer.channels(), scale), zeros});
}

ValueId quantise(Sample& s, ValueId x, double scale, double zero, DType dtype = u8) {
  return s.add(Quantize{dtype}, {x, s.scalar(scale), s.scalar(zero, dtype)});
}

ValueId dequantise(Sample& s, ValueId x, double scale, double zero) {
  return s.add(Dequantize{}, {x, s.scalar(scale), s.scalar(zero, s.graph().dtype(x))});
}

ValueId rounded(Sample& s, ValueId x, double scale, double zero, DType dtype = u8) {
  return dequantise(s, quantise(s, x, scale, zero, dtype), scale, zero);
}

std::vector<Layer> layers() {
  const Window upwards{{2, 2}, {}, {1, 1}, {1, 1}};
  return {
      {"pointwise", conv(2, 1, 0), {2, 64, 5, 7}, {83, 64, 1, 1}},
      {"pointwise_short", conv(2, 1, 0), {1, 21, 9, 13}, {140, 21, 1, 1}, i8, -3},
      {"pointwise_strided", conv(2, 2, 0), {2, 40, 7, 9}, {24, 40, 1, 1}, u8, 119},
      {"pointwise_padded", conv(2, 1, 1), {1, 8, 3, 4}, {3, 8, 1, 1}, u8, 255},
      {"stem", conv(2, 2, 3), {2, 3, 17, 21}, {32, 3, 7, 7}, u8, 114},
      {"filter_3x3", conv(2, 1, 1), {2, 32, 9, 14}, {72, 32, 3, 3}, u8, 31},
      {"filter_3x3_signed", conv(2, 1, 0), {1, 96, 7, 5}, {19, 96, 3, 3}, i8, 5},
      {"filter_3x3_deep", conv(2, 1, 1), {1, 544, 3, 5}, {9, 544, 3, 3}},
      {"filter_3x3_large", conv(2, 1, 2), {1, 32, 30, 33}, {8, 32, 3, 3}, i8},
      {"filter_weight_zeros", conv(2, 1, 1), {1, 16, 5, 6}, {20, 16, 3, 3}, u8, 9, 40},
      {"dilated", conv(2, 2, 5, 1, 3), {1, 10, 6, 9}, {17, 10, 3, 2}, u8, 200},
      {"line", conv(1, 3, 2), {3, 12, 40}, {18, 12, 5}, i8, -128},
      {"volume", conv(3, 1, 1), {2, 5, 3, 4, 5}, {16, 5, 3, 2, 3}, u8, 77},
      {"grouped", conv(2, 1, 1, 2), {1, 24, 5, 6}, {40, 12, 3, 3}, u8, 60},
      {"small_groups", conv(2, 2, 1, 12), {2, 48, 6, 7}, {48, 4, 3, 3}, u8, 60},
      {"multiplied_depthwise", conv(2, 1, 1, 6), {1, 6, 5, 5}, {12, 1, 3, 3}, i8, 1},
      {"depthwise", conv(2, 1, 1, 150), {2, 150, 15, 31}, {150, 1, 3, 3}, u8, 13},
      {"depthwise_strided", conv(2, 2, 2, 24), {1, 24, 33, 9}, {24, 1, 5, 5}, i8, -20, 30},
      {"depthwise_dilated", conv(2, 1, 5, 16, 2), {1, 16, 3, 9}, {16, 1, 3, 3}, u8, 100},
      {"depthwise_halving", conv(2, 2, 1, 40), {1, 40, 8, 11}, {40, 1, 3, 3}, i8, -77},
      {"depthwise_padded_after", Conv{{{2, 2}, {}, {4, 0}, {1, 4}}, 17}, {1, 17, 5, 6}, {17, 1, 3, 3}, u8, 200, 9},
      {"depthwise_twelve", conv(2, 1, 1, 12), {2, 12, 70, 9}, {12, 1, 3, 3}, i8, 127},
      {"depthwise_five", conv(2, 2, 0, 5), {1, 5, 9, 11}, {5, 1, 3, 3}, u8, 255},
      {"depthwise_one_pixel", conv(2, 1, 1, 300), {2, 300, 1, 1}, {300, 1, 3, 3}, u8, 50},
      {"depthwise_line", conv(1, 1, 3, 32), {2, 32, 50}, {32, 1, 7}, u8, 100},
      {"transposed", ConvTranspose{upwards}, {2, 20, 4, 5}, {20, 18, 3, 4}, u8, 90},
      {"transposed_sparse", ConvTranspose{{{3, 3}}, 2}, {1, 8, 1, 3}, {8, 3, 2, 2}, i8, 4},
      {"matrix", MatMul{}, {3, 23, 200}, {200, 77}, u8, 131},
      {"matrix_deep", MatMul{}, {70, 3200}, {3200, 70}, i8},
      {"matrix_vector", MatMul{}, {1, 136}, {136, 300}},
      {"matrix_one_zero", MatMul{}, {9, 50}, {50, 33}, u8, 3, 1.5},
      {"matrix_zeros", MatMul{}, {9, 64}, {64, 133}, u8, 140, 100},
  };
}

/// Both operands are computed, as in attention, and the keys are a transposed view.
ValueId two_activations(Sample& s, DType dtype, bool transposes) {
  const ValueId x = s.input(codes({u8, {2, 3, 11, 22}}, Spread::outliers));
  const ValueId y = s.input(codes({dtype, transposes ? Shape{3, 37, 22} : Shape{2, 3, 22, 37}}, Spread::wide));
  const ValueId zeros = s.constant_of(integer_tensor({i32, {37}}, Integers(37, 120)));
  return s.add(Cast{i32},
               {s.add(QuantisedProduct{MatMul{}, 99}, {x, transposes ? s.transpose(y, {0, 2, 1}) : y, ValueId::none,
                                                       filled(s, 37, 1), dtype == u8 ? zeros : ValueId::none})});
}

/// What exporters write after a layer, and some things that no chain holds.
ValueId epilogues(Sample& s, const Layer& layer) {
  using enum Function;
  const auto result = [&] {
    const Tensor bias = random_tensor({i32, {layer.channels()}}, 5, -40, 40).as(f32);
    return product(s, layer, Spread::outliers, 0x1p-9, s.constant_of(bias));
  };
  const ValueId plain = result();
  const Shape shape = s.shape(plain);
  const auto residual = [&] { return dequantise(s, quantise(s, result(), 2, -7, i8), 0.5, -7); };
  s.output(quantise(s, plain, 1, 131));
  s.output(quantise(s, s.apply(clamp, {result()}, 0, 48), 0.5, -101, i8));
  s.output(quantise(s, s.apply(add, {residual(), rounded(s, result(), 1, 77)}), 2, 0));
  const ValueId leaked = rounded(s, s.apply(leaky_relu, {rounded(s, result(), 1, 120)}, 0.125), 0.5, 33);
  s.output(quantise(s, s.apply(sub, {leaked, residual()}), 1, 90));
  const ValueId gated = rounded(s, result(), 16, 128);
  s.output(quantise(s, s.apply(mul, {gated, rounded(s, s.apply(sigmoid, {gated}), 0x1p-8, 0)}), 1, 5));
  s.output(s.apply(mul, {s.apply(add, {result(), s.scalar(3)}), residual()}));
  const ValueId shifted = rounded(s, s.apply(add, {rounded(s, result(), 8, 128), residual()}), 8, 100);
  s.output(quantise(s, s.apply(tanh, {s.apply(mul, {shifted, s.scalar(0x1p-6)})}), 0x1p-7, 128));
  s.output(quantise(s, s.apply(max, {result(), residual()}), 1, 9));
  s.output(quantise(s, s.apply(prelu, {rounded(s, result(), 1, 128), residual()}), 4, 128));
  s.output(quantise(s, s.apply(abs, {result()}), 1, 0));
  return quantise(s, s.apply(add, {result(), dequantise(s, s.input(codes({u8, shape}, Spread::wide)), 0.25, 100)}), 1,
                  99);
}

/// It is large enough to be run in bands.
ValueId inverted_residual(Sample& s, const Shape& input, Index first_taps, Index taps, Index stride) {
  constexpr Index wide = 96;
  const auto layer = [&](ValueId x, Index zero, const Conv& op, const Shape& weights, double scale) {
    return s.add(QuantisedProduct{op, zero},
                 {x, s.constant_of(codes({i8, weights}, Spread::wide)), ValueId::none, filled(s, weights[0], scale)});
  };
  const ValueId x = s.input(codes({u8, input}, Spread::outliers));
  ValueId y = layer(x, 100, conv(2, 1, first_taps / 2), {wide, input[1], first_taps, first_taps}, 0x1p-7);
  y = layer(quantise(s, y, 1, 70), 70, conv(2, stride, taps / 2, wide), {wide, 1, taps, taps}, 0x1p-8);
  y = layer(quantise(s, y, 1, -9, i8), -9, conv(2, 1, 0), {input[1], wide, 1, 1}, 0x1p-9);
  return quantise(s, stride == 1 ? s.apply(Function::add, {y, dequantise(s, x, 0.5, 100)}) : y, 1, 128);
}

ValueId conversions(Sample& s, const Shape& shape) {
  using enum Function;
  // Many of these are ties.
  const ValueId x = s.apply(mul, {s.add(Cast{f32}, {s.input(shape, -700, 700, i32)}), s.scalar(0.15)});
  s.output(x);
  s.output(quantise(s, x, 0.3, 127));
  s.output(quantise(s, s.input(shape, -1e12, 1e12), 0.3, -3, i8));
  s.output(rounded(s, s.input(shape, -5, 5), 0.03, 128));
  s.output(s.add(Dequantize{}, {s.add(Quantize{f8e4m3}, {x, s.scalar(0.125)}), s.scalar(0.125)}));
  const auto real = [&](DType dtype, double scale) {
    return dequantise(s, s.input(codes({dtype, shape}, Spread::wide)), scale, 9);
  };
  s.output(quantise(s, s.apply(add, {real(u8, 0.013), real(i8, 0.021)}), 0.027, 60));
  s.output(s.apply(tanh, {real(i8, 0.02)}));
  return quantise(s, s.apply(gelu, {real(u8, 0.03)}), 0.017, 11);
}

ValueId transposed_conversions(Sample& s) {
  s.output(s.transpose(quantise(s, s.input({3, 1500}), 0.01, 100), {1, 0}));
  return s.transpose(dequantise(s, s.input(codes({i8, {90, 75}}, Spread::wide)), 0.01, 3), {1, 0});
}

ValueId neighbours(Sample& s, DType dtype, Index channels) {
  const ValueId x = s.input(codes({dtype, {2, channels, 7, 9}}, Spread::wide));
  const ValueId pooled = s.add(Pool{Pool::Mode::max, {3, 3}, {{2, 2}, {}, {1, 1}, {1, 1}}}, {x});
  s.output(s.add(Resize{}, {x, s.list({2, channels, 10, 5})}));
  return s.add(Resize{}, {pooled, s.list({2, channels, 8, 10})});
}

ValueId dynamic_product(Sample& s, Index rows, double low) {
  const ValueIds x = s.results(DynamicQuantize{}, {s.input({rows, 132}, low, 3)});
  s.output(x[0]);
  s.output(x[2]);
  return s.add(QuantisedProduct{MatMul{}}, {x[0], s.constant_of(codes({i8, {132, 45}}, Spread::wide)), s.constant({45}),
                                            s.constant({45}, 0.001, 0.01), ValueId::none, x[1], x[2]});
}

struct Weights {
  DType dtype;
  Index depth;
  Index block;
  bool has_zeros = false;
  bool may_round = false;
};

ValueId weight_only(Sample& s, const Weights& weights, Index rows) {
  constexpr Index columns = 85;
  const Shape blocks{(weights.depth + weights.block - 1) / weights.block, columns};
  Tensor x = random_tensor({rows, weights.depth}, 11);
  if (weights.may_round) {
    // Rounding leaves these as they are.
    x = random_tensor({i32, x.shape()}, 11, -127, 128).as(f32);
    for (Index i = 0; i < x.count(); i += 8) x.values<float>()[i] = -127;
  }
  const ValueId zeros =
      weights.has_zeros ? s.constant_of(codes({weights.dtype, blocks}, Spread::narrow)) : ValueId::none;
  return s.relu(s.add(WeightOnlyMatMul{weights.block, weights.may_round},
                      {s.input(x), s.constant_of(codes({weights.dtype, {weights.depth, columns}}, Spread::wide)),
                       s.constant({columns}), s.constant(blocks, -0.1, 0.1), zeros}));
}

}  // namespace

void add_integer_product_cases(Cases& cases) {
  const auto add = [&](const std::string& name, std::function<ValueId(Sample&)> build) {
    cases.push_back({.name = "codes_" + name, .build = std::move(build), .only_for_cpus = true});
  };
  for (const Layer& layer : layers()) {
    for (const Spread spread : {Spread::narrow, Spread::outliers, Spread::wide, Spread::extremes}) {
      add(join(layer.name, "_", spread_names[static_cast<std::size_t>(spread)]),
          [=](Sample& s) { return s.add(Cast{i32}, {product(s, layer, spread)}); });
    }
  }
  for (const Layer& layer :
       std::vector<Layer>{{"filter", conv(2, 1, 1), {1, 32, 6, 7}, {40, 32, 3, 3}, u8, 100},
                          {"few", conv(2, 1, 0), {1, 90, 3, 3}, {3, 90, 1, 1}, u8, 100},
                          {"depthwise", conv(2, 1, 1, 20), {1, 20, 4, 9}, {20, 1, 3, 3}},
                          {"transposed", ConvTranspose{{{2, 2}}}, {2, 70, 3, 5}, {70, 12, 2, 2}, u8, 100},
                          {"vector", MatMul{}, {2, 100}, {100, 150}, u8, 100}}) {
    add("epilogues_" + layer.name, [=](Sample& s) { return epilogues(s, layer); });
  }
  for (const DType dtype : {u8, i8}) {
    add(join("keys_", dtype), [=](Sample& s) { return two_activations(s, dtype, true); });
    add(join("values_", dtype), [=](Sample& s) { return two_activations(s, dtype, false); });
    for (const Index channels : {1, 5, 70}) {
      add(join("neighbours_", dtype, "_", channels), [=](Sample& s) { return neighbours(s, dtype, channels); });
    }
  }
  for (const Index count : {3, 21, 1003}) {
    add(join("conversions_", count), [=](Sample& s) { return conversions(s, {count}); });
  }
  add("conversions_transposed", transposed_conversions);
  add("inverted_residual", [](Sample& s) { return inverted_residual(s, {2, 16, 47, 40}, 1, 3, 1); });
  add("inverted_halving", [](Sample& s) { return inverted_residual(s, {1, 3, 70, 61}, 3, 5, 2); });
  add("dynamic", [](Sample& s) { return dynamic_product(s, 70, -2); });
  add("dynamic_positive", [](Sample& s) { return dynamic_product(s, 1, 1); });
  const std::vector<Weights> all = {
      {i4, 128, 32},      {u4, 200, 64, true}, {u4, 72, 16, true},         {i4, 101, 101},          {i8, 203, 203},
      {u8, 96, 32, true}, {i8, 90, 20, true},  {i4, 160, 32, false, true}, {u4, 48, 16, true, true}};
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (const Index rows : {1, 39}) {
      add(join("weight_only_", i, "_", rows), [=](Sample& s) { return weight_only(s, all[i], rows); });
    }
  }
}

}  // namespace ferrule::testing
