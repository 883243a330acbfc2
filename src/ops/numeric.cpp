#include "ops/numeric.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numbers>

#include "base/hash.hpp"
#include "graph/define_op.hpp"
#include "ops/shared.hpp"
#include "ops/views.hpp"

namespace ferrule {
namespace {

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

/// Stockham's self-sorting transform, one prime factor at a time. `roots[k]` is the k-th power of the root of unity.
void transform(Signal& x, const Signal& roots) {
  const std::size_t length = x.size();
  Signal next(length);
  for (std::size_t done = 1, factor = 2; done < length;) {
    if (length / done % factor != 0) {
      ++factor;
      continue;
    }
    const std::size_t rest = length / done / factor;
    for (std::size_t k = 0; k < done * factor; ++k) {
      for (std::size_t column = 0; column < rest; ++column) {
        Complex total = 0;
        for (std::size_t j = 0; j < factor; ++j) {
          total += x[(k % done * factor + j) * rest + column] * roots[j * k % (done * factor) * rest];
        }
        next[k * rest + column] = total;
      }
    }
    x.swap(next);
    done *= factor;
  }
}

/// A view in which each signal's samples and their parts come last.
Tensor signals_of(const Tensor& tensor, int axis) {
  std::vector<bool> marked(tensor.shape().rank());
  marked[axis] = marked.back() = true;
  return with_axes_last(tensor, marked);
}

/// By elimination with partial pivoting, which overwrites the matrix.
double determinant(Rows<double> matrix, std::int64_t size) {
  double result = 1;
  for (std::int64_t column = 0; column < size && result != 0; ++column) {
    std::int64_t pivot = column;
    for (std::int64_t row = column + 1; row < size; ++row) {
      if (std::abs(matrix[row][column]) > std::abs(matrix[pivot][column])) pivot = row;
    }
    if (pivot != column) std::swap_ranges(matrix[column], matrix[column] + size, matrix[pivot]);
    result *= pivot != column ? -matrix[column][column] : matrix[column][column];
    for (std::int64_t row = column + 1; row < size; ++row) {
      const double ratio = matrix[row][column] / matrix[column][column];
      for (std::int64_t i = column; i < size; ++i) matrix[row][i] -= ratio * matrix[column][i];
    }
  }
  return result;
}

}  // namespace

Integers fourier_radices(std::int64_t length, std::int64_t widest) {
  Integers radices;
  for (std::int64_t power = widest; power > 1; power /= 2) {
    for (; length % power == 0; length /= power) radices.push_back(power);
  }
  for (std::int64_t factor = 3; length > 1; factor = factor * factor > length ? length : factor + 2) {
    for (; length % factor == 0; length /= factor) radices.push_back(factor);
  }
  return radices;
}

std::int64_t Fourier::length_for(std::int64_t extent) const {
  return inverse && one_sided && extent > 0 ? checked_product(extent - 1, 2) : extent;
}

void Fourier::fields(Fields& field) {
  field("inverse", inverse);
  field("one_sided", one_sided);
}

Types Fourier::infer(const Facts& in) const {
  expect_at_most_inputs(in, 3);
  in.expect_float(0, "signal");
  in.expect_rank_at_least(0, 2, "signal");
  expect_same_extent(list_length(in, 1, "axis"), 1, "number of axes given and the number allowed");
  if (in.has(2)) expect_same_extent(list_length(in, 2, "length"), 1, "number of lengths given and the number allowed");
  const std::optional<Integers> axis = in.integers(1);
  Shape shape = axis ? in.shape(0) : Shape::filled(in.shape(0).rank(), unknown_extent);
  const int along = axis ? normalise_axis(axis->front(), shape.rank()) : 0;
  const std::optional<Integers> given = in.has(2) ? in.integers(2) : std::nullopt;
  std::int64_t length = in.has(2) || !is_known(shape[along]) ? unknown_extent : length_for(shape[along]);
  if (given) length = std::max<std::int64_t>(given->front(), 0);
  if (shape[-1] == 0 || shape[-1] > 2 || along == shape.rank() - 1 || length == 0) {
    fail(ErrorCode::invalid_shape, join("axis ", along, " of the shape ", shape, " cannot be transformed"),
         "the last axis must hold one or two parts, and another must be transformed to a positive length");
  }
  shape[along] = one_sided && !inverse && is_known(length) ? length / 2 + 1 : length;
  shape[-1] = one_sided && inverse ? 1 : 2;
  return {{in.dtype(0), shape}};
}

void Fourier::evaluate(const Arguments& in, Results out) const {
  const int axis = normalise_axis(read_integers(in[1])[0], in[0].shape().rank());
  const std::int64_t extent = in[0].shape()[axis];
  const std::int64_t parts = in[0].shape()[-1];
  const std::int64_t length = in[2] ? read_integers(in[2])[0] : length_for(extent);
  Signal roots(length);
  for (std::int64_t k = 0; k < length; ++k) {
    roots[k] =
        std::polar(1.0, (inverse ? 2 : -2) * std::numbers::pi * static_cast<double>(k) / static_cast<double>(length));
  }
  const Reals x = read_reals(signals_of(in[0], axis));
  const bool mirrors = inverse && one_sided;
  Reals y;
  for (std::int64_t row = 0; std::ssize(y) < out[0].count(); ++row) {
    Signal signal(length);
    for (std::int64_t i = 0; i < std::min(extent, mirrors ? length / 2 + 1 : length); ++i) {
      const double* sample = &x[(row * extent + i) * parts];
      signal[i] = {sample[0], parts == 2 ? sample[1] : 0};
      if (mirrors && i > 0) signal[length - i] = std::conj(signal[i]);
    }
    transform(signal, roots);
    for (std::int64_t i = 0; i < out[0].shape()[axis]; ++i) {
      const Complex value = inverse ? signal[i] / static_cast<double>(length) : signal[i];
      y.push_back(value.real());
      if (!mirrors) y.push_back(value.imag());
    }
  }
  write_reals(y, signals_of(out[0], axis));
}

FERRULE_DEFINE_OP(Fourier)

Types Determinant::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  in.expect_float(0, "matrices");
  in.expect_rank_at_least(0, 2, "matrices");
  const Shape& shape = in.shape(0);
  expect_same_extent(shape[-2], shape[-1], "numbers of rows and of columns");
  return {{in.dtype(0), Shape(std::span(shape.begin(), shape.end() - 2))}};
}

void Determinant::evaluate(const Arguments& in, Results out) const {
  const std::int64_t size = in[0].shape()[-1];
  Reals x = read_reals(in[0]);
  Reals y(out[0].count());
  for (std::int64_t i = 0; i < std::ssize(y); ++i) y[i] = determinant({x.data() + i * size * size, size}, size);
  write_reals(y, out[0]);
}

FERRULE_DEFINE_OP(Determinant)

void NormalNoise::fields(Fields& field) { field("seed", seed); }

Types NormalNoise::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  const Fact scalar{.type = {DType::f32, {}}};
  const std::array facts{&scalar, &in[0]};
  return Expand{}.infer(Facts(facts));
}

/// The Box-Muller transform of the two halves of a hash of each element's position.
void NormalNoise::evaluate(const Arguments& /*in*/, Results out) const {
  std::uint64_t position = 0;
  for (float& value : out[0].values<float>()) {
    const std::uint64_t bits = hash_combine(static_cast<std::uint64_t>(seed), position++);
    const double radius = std::sqrt(-2 * std::log(static_cast<double>((bits >> 32) + 1) * 0x1p-32));
    value = static_cast<float>(radius * std::cos(std::numbers::pi * static_cast<double>(bits & 0xFFFFFFFFU) * 0x1p-31));
  }
}

FERRULE_DEFINE_OP(NormalNoise)

void BitCast::fields(Fields& field) { field("to", to); }

Types BitCast::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  if (size_of(to) != size_of(in.dtype(0))) {
    fail(ErrorCode::invalid_type, join("the bits of ", in.dtype(0), " cannot be read as ", to),
         "the sizes must be equal");
  }
  return {{to, in.shape(0)}};
}

void BitCast::evaluate(const Arguments& in, Results out) const {
  // A truth value must be 0 or 1, whatever the byte was.
  copy_elements(Tensor::wrap(in[0].data(), {to == DType::boolean ? DType::u8 : to, in[0].shape()}), out[0]);
}

FERRULE_DEFINE_OP(BitCast)

}  // namespace ferrule
