// The four-step FFT. A signal of rows * columns samples is a matrix: its columns are transformed, each element is
// turned by a twiddle factor, and its rows are transformed. The twiddle factors are part of the second product.
#include "import/onnx/fft.hpp"

#include <complex>
#include <numbers>

#include "base/arithmetic.hpp"
#include "import/onnx/subgraph.hpp"
#include "import/recipes.hpp"
#include "ops/control.hpp"
#include "ops/matmul.hpp"

namespace ferrule::onnx {
namespace {

class Transform {
 public:
  /// `parts` is 1 for real samples and 2 for complex ones.
  Transform(const Fourier& op, std::int64_t length, std::int64_t parts) : op_(op), length_(length), parts_(parts) {
    constexpr std::int64_t longest_direct = 128;
    for (std::int64_t rows = 2; length > longest_direct && rows <= std::min(longest_direct, length / rows); ++rows) {
      if (length % rows == 0) rows_ = rows;
    }
  }

  bool is_worthwhile() const {
    constexpr std::int64_t shortest = 32;
    constexpr std::int64_t most_factors = std::int64_t{1} << 20;
    return length_ >= shortest && length_ <= most_factors / columns() && (parts_ == 1 || parts_ == 2);
  }

  ValueId apply(Builder& node, ValueId x, std::int64_t axis) const {
    const ValueId signals = fitted(node, node.cast(move_axis(node, x, axis, -2), DType::f32));
    const ValueId flat = merge_axes(node, signals, 0, -2);
    const ValueId count = node.extent(flat, 0);
    const auto shaped = [&](ValueId y, const Integers& rest) {
      return reshape_from(node, y, {count, node.integers(rest)});
    };
    ValueId y =
        shaped(node.transpose(shaped(flat, {rows_, columns(), parts_}), {0, 1, 3, 2}), {rows_ * parts_, columns()});
    if (rows_ > 1) y = node.add(MatMul{}, {node.constant(column_factors()), y});
    y = node.transpose(shaped(y, {rows_, middle_parts() * columns()}), {1, 0, 2});
    y = node.add(MatMul{}, {y, node.constant(row_factors())});
    y = node.transpose(replace_axis(node, y, 2, node.integers({kept_columns(), result_parts()})), {1, 2, 0, 3});
    y = node.slice(merge_axes(node, y, 1, 3), 1, 0, result_length());
    y = reshape_from(node, y, {node.shape_of(signals, 0, -2), node.integers({result_length(), result_parts()})});
    return node.cast(move_axis(node, y, -2, axis), node.dtype(x));
  }

 private:
  bool mirrors() const { return op_.inverse && op_.one_sided; }
  std::int64_t columns() const { return length_ / rows_; }
  std::int64_t middle_parts() const { return rows_ > 1 ? 2 : parts_; }
  std::int64_t result_parts() const { return mirrors() ? 1 : 2; }
  std::int64_t result_length() const { return op_.one_sided && !op_.inverse ? length_ / 2 + 1 : length_; }
  std::int64_t kept_columns() const { return divide_up(result_length(), rows_); }

  /// Cuts or pads the signals to the length. In half a spectrum, each inner frequency stands for its mirror image too.
  ValueId fitted(Builder& node, ValueId x) const {
    x = node.slice(x, -2, 0, mirrors() ? length_ / 2 + 1 : length_);
    x = pad_axis(node, x, -2, node.integers({0}), difference(node, node.integer(length_), node.extent(x, -2)));
    if (!mirrors()) return x;
    Reals weights(static_cast<std::size_t>(length_), 2);
    weights[0] = 1;
    if (length_ % 2 == 0) weights[length_ / 2] = 1;
    return product(node, x, node.constant(real_tensor({DType::f32, {length_, 1}}, weights)));
  }

  /// What part `from` of a sample adds to part `to` of a result, through this power of the root of unity. Quarter turns
  /// are exact, so that a real signal's first and middle frequencies are real.
  double factor(std::int64_t power, std::int64_t from, std::int64_t to) const {
    power %= length_;
    const double turns = static_cast<double>(op_.inverse ? power : -power) / static_cast<double>(length_);
    std::complex<double> root = std::polar(1.0, 2 * std::numbers::pi * turns);
    if (4 * power % length_ == 0) root = {std::round(root.real()), std::round(root.imag())};
    if (from == to) return root.real();
    return from == 0 ? root.imag() : -root.imag();
  }

  /// [row of the result and its part, row of the signal and its part].
  Tensor column_factors() const {
    const Shape shape{rows_, 2, rows_, parts_};
    Reals values;
    Shape at = Shape::filled(shape.rank(), 0);
    for (bool more = true; more; more = advance(at, shape))
      values.push_back(factor(at[0] * at[2] * columns(), at[3], at[1]));
    return real_tensor({DType::f32, {2 * rows_, rows_ * parts_}}, values);
  }

  /// For each row, [part and column of the signal, column of the result and its part].
  Tensor row_factors() const {
    const Shape shape{rows_, middle_parts(), columns(), kept_columns(), result_parts()};
    const double scale = op_.inverse ? 1 / static_cast<double>(length_) : 1;
    Reals values;
    Shape at = Shape::filled(shape.rank(), 0);
    for (bool more = true; more; more = advance(at, shape)) {
      values.push_back(scale * factor(at[2] * (at[0] + rows_ * at[3]), at[1], at[4]));
    }
    return real_tensor({DType::f32, {rows_, shape[1] * shape[2], shape[3] * shape[4]}}, values);
  }

  Fourier op_;
  std::int64_t length_;
  std::int64_t parts_;
  std::int64_t rows_ = 1;
};

std::optional<std::int64_t> one_integer(const Tensor& tensor) {
  return tensor.count() == 1 ? std::optional(read_integers(tensor)[0]) : std::nullopt;
}

}  // namespace

ValueId fourier_transform(Builder& node, const Fourier& op, ValueId x, ValueId axis, ValueId length) {
  // This also checks the inputs.
  const ValueId plain = node.add(op, {x, axis, length});
  const std::optional<std::int64_t> along = one_integer(node.known(axis));
  const Shape& result = node.graph().shape(plain);
  if (!along || !result.has_rank() || node.dtype(x) == DType::f64) return plain;
  if (length == ValueId::none) {
    length = node.extent(x, *along);
    if (op.inverse && op.one_sided) length = scaled(node, node.binary(Function::sub, length, 1), 2);
  }
  const std::optional<std::int64_t> usual = one_integer(node.presumed(length));
  if (!usual || *usual < 1) return plain;
  const Transform transform(op, *usual, node.graph().shape(x)[-1]);
  if (!transform.is_worthwhile()) return plain;
  const std::int64_t at = normalise_axis(*along, result.rank());
  if (node.known(length)) return transform.apply(node, x, at);

  // An input of another size than the model declares takes the plain operator.
  const auto branch = [&](bool is_usual) {
    SubgraphBuilder body(node);
    Builder& inner = body.builder();
    const ValueId signal = body.add_input_like(x);
    const ValueId own_length = body.add_input_like(length);
    return body.finish(
        {is_usual ? transform.apply(inner, signal, at) : inner.add(op, {signal, inner.integer(at), own_length})});
  };
  const ValueId is_usual = node.binary(Function::equal, length, static_cast<double>(*usual));
  return node.add(If{branch(true), branch(false)}, {is_usual, x, length});
}

}  // namespace ferrule::onnx
