// Signal processing, and the other numerical operators.
#include <numbers>

#include "base/arithmetic.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "ops/numeric.hpp"

namespace ferrule::onnx {
namespace {

ValueIds fourier(Layer& node) {
  node.keep_fp32();
  const ValueId axis = node.has(2) ? node.input(2) : node.integer(node.get_integer("axis", node.opset() < 20 ? 1 : -2));
  const Fourier op{node.get_flag("inverse"), node.get_flag("onesided")};
  return {node.add(op, {node.input(0), axis, node.optional(1)})};
}

/// [B, count, length, parts] from the signal [B, samples, parts].
ValueId frames_of(Layer& node, ValueId signal, ValueId length, ValueId step) {
  const ValueId count = node.binary(
      Function::add, node.binary(Function::floor_div, difference(node, node.extent(signal, 1), length), step), 1);
  const auto stated = [&](ValueId value) {
    return node.known(value).count() == 1 ? node.known_integers(value, "")[0] : 0;
  };
  const std::int64_t samples = stated(length);
  const std::int64_t hop = stated(step);
  constexpr std::int64_t most_hops = 32;
  if (samples < 1 || hop < 1 || samples / hop >= most_hops) {
    const ValueId starts = node.unsqueeze(product(node, positions(node, count), step), {1});
    return node.gather(signal, sum(node, starts, positions(node, length)), 1);
  }
  // With the signal cut into hops, a frame is a few neighbours, which copies can join.
  const std::int64_t hops = divide_up(samples, hop);
  const ValueId needed = product(node, sum(node, count, node.integer(hops - 1)), step);
  const ValueId whole = pad_axis(node, signal, 1, node.integers({0}), difference(node, needed, node.extent(signal, 1)));
  const ValueId rows = split_axis(node, whole, 1, {-1, hop});
  ValueIds parts;
  for (std::int64_t i = 0; i < hops; ++i) {
    const ValueId part = node.slice(rows, 1, i, i + 1 < hops ? i + 1 - hops : to_the_end);
    parts.push_back(node.slice(part, 2, 0, samples - i * hop));
  }
  return node.concat(parts, 2);
}

ValueIds short_time_fourier(Layer& node) {
  node.keep_fp32();
  // PyTorch leaves out the axis of the parts.
  const ValueId signal = node.rank(node.input(0)) == 2 ? node.unsqueeze(node.input(0), {2}) : node.input(0);
  ValueId length = node.has(2) ? node.extent(node.input(2), 0) : node.extent(signal, 1);
  if (const Tensor window = node.has(2) ? node.known(node.input(2)) : Tensor()) length = node.integer(window.count());
  if (node.has(3)) length = node.cast(node.input(3), DType::i64);
  ValueId frames = frames_of(node, signal, length, node.cast(node.input(1), DType::i64));
  if (node.has(2)) frames = product(node, frames, node.unsqueeze(node.input(2), {1}));
  return {node.add(Fourier{.one_sided = node.get_flag("onesided", true)}, {frames, node.integer(2), length})};
}

ValueId real_scalar(Layer& node, std::size_t input) {
  return node.cast(as_scalar(node, node.input(input)), DType::f64);
}

ValueIds as_output_type(Layer& node, ValueId x) {
  return {converted(node, x, element_type(node.get_integer("output_datatype", 1)), true)};
}

/// The sum over k of `terms[k]` * cos(2 pi k n / period).
ValueIds cosine_window(Layer& node, const Reals& terms) {
  const ValueId period = node.binary(Function::sub, real_scalar(node, 0), node.get_flag("periodic", true) ? 0 : 1);
  const ValueId turns = quotient(node, node.cast(positions(node, node.input(0)), DType::f64), period);
  ValueId window = node.scalar(DType::f64, terms[0]);
  for (std::size_t k = 1; k < terms.size(); ++k) {
    const ValueId wave = node.unary(Function::cos, scaled(node, turns, 2 * std::numbers::pi * static_cast<double>(k)));
    window = sum(node, window, scaled(node, wave, terms[k]));
  }
  return as_output_type(node, window);
}

ValueIds hann_window(Layer& node) { return cosine_window(node, {0.5, -0.5}); }
ValueIds blackman_window(Layer& node) { return cosine_window(node, {0.42, -0.5, 0.08}); }

ValueIds hamming_window(Layer& node) {
  if (node.opset() < 29) return cosine_window(node, {25.0 / 46, -21.0 / 46});
  return cosine_window(node, {node.get_real("alpha", 0.54), -node.get_real("beta", 0.46)});
}

/// Triangles whose corners are evenly spaced in log(1 + hertz / 700), which is the mel scale but for a factor.
ValueIds mel_weights(Layer& node) {
  const auto mel = [&](std::size_t input) {
    return node.unary(Function::log,
                      node.binary(Function::add, node.binary(Function::div, real_scalar(node, input), 700), 1));
  };
  const ValueId count = node.binary(Function::add, real_scalar(node, 0), 2);
  const ValueId step = quotient(node, difference(node, mel(4), mel(3)), count);
  const ValueId mels = sum(node, product(node, node.cast(positions(node, count), DType::f64), step), mel(3));
  const ValueId hertz = scaled(node, node.binary(Function::sub, node.unary(Function::exp, mels), 1), 700);
  const ValueId corners =
      node.binary(Function::floor_div, product(node, hertz, node.binary(Function::add, real_scalar(node, 1), 1)),
                  real_scalar(node, 2));
  const ValueId bin_count = node.binary(Function::add, scaled(node, real_scalar(node, 1), 0.5), 1);
  const ValueId bins = node.unsqueeze(node.cast(positions(node, bin_count), DType::f64), {1});
  const ValueId peak = node.slice(corners, 0, 1, -1);
  const ValueId foot = node.where(node.binary(Function::less, bins, peak), node.slice(corners, 0, 0, -2),
                                  node.slice(corners, 0, 2, to_the_end));
  const ValueId width = node.unary(Function::abs, difference(node, peak, foot));
  const ValueId fall =
      quotient(node, node.unary(Function::abs, difference(node, bins, peak)), node.binary(Function::max, width, 1));
  return as_output_type(node, node.relu(difference(node, node.scalar(DType::f64, 1), fall)));
}

ValueIds determinant(Layer& node) {
  node.keep_fp32();
  return {node.add(Determinant{}, {node.input(0)})};
}

ValueIds bit_cast(Layer& node) {
  node.keep_fp32();
  const ElementType& type = element_type(node.get_integer("to"));
  require(!type.is_narrow() && !node.type_of(node.input(0)).is_narrow(),
          "8-bit floats and types below 8 bits are not supported");
  return {node.add(BitCast{type.held_as}, {node.input(0)})};
}

}  // namespace

OperatorRows signal_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({
      {"BitCast", bit_cast},
      {"BlackmanWindow", blackman_window},
      {"DFT", fourier},
      {"Det", determinant},
      {"HammingWindow", hamming_window},
      {"HannWindow", hann_window},
      {"MelWeightMatrix", mel_weights},
      {"STFT", short_time_fourier},
  });
  return rows;
}

}  // namespace ferrule::onnx
