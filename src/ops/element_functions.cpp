#include "ops/element_functions.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/fail.hpp"

namespace ferrule {
namespace {

/// NaN passes through, and `high` wins if the bounds cross.
template <class T>
T clamp(T x, std::type_identity_t<T> low, std::type_identity_t<T> high) {
  return std::min(std::max(x, low), high);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

template <class T>
T floored_remainder(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

double activation(const Elementwise& op, double x) {
  switch (op.function) {
    case Function::clamp:
      return clamp(x, op.alpha, op.beta);
    case Function::leaky_relu:
      return x < 0 ? op.alpha * x : x;
    case Function::elu:
      return op.beta * (x > 0 ? x : op.alpha * std::expm1(x));
    case Function::sigmoid:
      return sigmoid(x);
    case Function::silu:
      return x * sigmoid(x);
    case Function::softplus:
      return softplus(x);
    case Function::mish:
      return x * std::tanh(softplus(x));
    case Function::gelu:
      return 0.5 * x * std::erfc(-x / std::numbers::sqrt2);
    case Function::gelu_tanh:
      return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Function::hard_sigmoid:
      return clamp(op.alpha * x + op.beta, 0, 1);
    case Function::hard_swish:
      return x * clamp(op.alpha * x + op.beta, 0, 1);
    case Function::is_nan:
      return std::isnan(x) ? 1 : 0;
    case Function::is_inf:
      return std::isinf(x) ? 1 : 0;
    default:
      fail_invariant("the function takes real numbers", __FILE_NAME__, __LINE__);
  }
}

double trigonometric(const Elementwise& op, double x) {
  switch (op.function) {
    case Function::sin:
      return std::sin(x);
    case Function::cos:
      return std::cos(x);
    case Function::tan:
      return std::tan(x);
    case Function::asin:
      return std::asin(x);
    case Function::acos:
      return std::acos(x);
    case Function::atan:
      return std::atan(x);
    case Function::sinh:
      return std::sinh(x);
    case Function::cosh:
      return std::cosh(x);
    case Function::tanh:
      return std::tanh(x);
    case Function::asinh:
      return std::asinh(x);
    case Function::acosh:
      return std::acosh(x);
    case Function::atanh:
      return std::atanh(x);
    default:
      return activation(op, x);
  }
}

double unary(const Elementwise& op, double x) {
  switch (op.function) {
    case Function::identity:
      return x;
    case Function::abs:
      return std::abs(x);
    case Function::neg:
      return -x;
    case Function::sign:
      return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x);
    case Function::reciprocal:
      return 1 / x;
    case Function::sqrt:
      return std::sqrt(x);
    case Function::rsqrt:
      return 1 / std::sqrt(x);
    case Function::exp:
      return std::exp(x);
    case Function::log:
      return std::log(x);
    case Function::erf:
      return std::erf(x);
    case Function::floor:
      return std::floor(x);
    case Function::ceil:
      return std::ceil(x);
    case Function::round:
      return std::nearbyint(x);
    default:
      return trigonometric(op, x);
  }
}

double binary(const Elementwise& op, double x, double y) {
  switch (op.function) {
    case Function::add:
      return x + y;
    case Function::sub:
      return x - y;
    case Function::mul:
      return x * y;
    case Function::div:
      return x / y;
    case Function::floor_div:
      return std::floor(x / y);
    case Function::mod:
      return floored_remainder(std::fmod(x, y), y);
    case Function::fmod:
      return std::fmod(x, y);
    case Function::pow:
      return std::pow(x, y);
    case Function::min:
      return x < y || std::isnan(x) ? x : y;
    case Function::max:
      return x > y || std::isnan(x) ? x : y;
    case Function::prelu:
      return x < 0 ? x * y : x;
    case Function::equal:
      return x == y ? 1 : 0;
    case Function::less:
      return x < y ? 1 : 0;
    case Function::less_equal:
      return x <= y ? 1 : 0;
    default:
      return unary(op, x);
  }
}

/// Unsigned arithmetic wraps round where signed would be undefined.
using Bits = std::uint64_t;

Bits integer_power(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  Bits result = 1;
  Bits square = base;
  for (Bits rest = exponent; rest != 0; rest >>= 1, square *= square) {
    if ((rest & 1U) != 0) result *= square;
  }
  return result;
}

Bits integer_division(Function function, bool has_sign, std::int64_t x, std::int64_t y) {
  const bool wants_quotient = function == Function::div || function == Function::floor_div;
  if (y == 0) return 0;
  if (!has_sign) return wants_quotient ? static_cast<Bits>(x) / y : static_cast<Bits>(x) % y;
  if (y == -1) return wants_quotient ? -static_cast<Bits>(x) : 0;
  if (function == Function::div) return x / y;
  if (function == Function::fmod) return x % y;
  const std::int64_t remainder = floored_remainder(x % y, y);
  return wants_quotient ? x / y - (remainder != x % y ? 1 : 0) : remainder;
}

template <class T>
void integer_clamp(const Elementwise& op, DType dtype, std::span<std::int64_t> values) {
  const auto bound = [&](double value) {
    Bits narrow = 0;
    T wide = 0;
    convert_elements(&value, DType::f64, &narrow, dtype, 1);
    convert_elements(&narrow, dtype, &wide, dtype_of<T>(), 1);
    return wide;
  };
  const T low = bound(op.alpha);
  const T high = bound(op.beta);
  for (std::int64_t& x : values) x = static_cast<std::int64_t>(clamp(static_cast<T>(x), low, high));
}

std::optional<Bits> integer_unary(const Elementwise& op, DType dtype, std::int64_t x) {
  const bool is_negative = !is_unsigned(dtype) && x < 0;
  switch (op.function) {
    case Function::identity:
    case Function::floor:
    case Function::ceil:
    case Function::round:
      return x;
    case Function::abs:
      return is_negative ? -static_cast<Bits>(x) : x;
    case Function::neg:
      return -static_cast<Bits>(x);
    case Function::sign:
      return is_negative ? -1 : static_cast<int>(x != 0);
    case Function::clamp:
      (is_unsigned(dtype) ? integer_clamp<Bits> : integer_clamp<std::int64_t>)(op, dtype, std::span(&x, 1));
      return x;
    case Function::logical_not:
      return x == 0;
    case Function::bitwise_not:
      return dtype == DType::boolean ? x ^ 1 : ~x;
    default:
      return std::nullopt;
  }
}

Bits integer_bits(Function function, bool has_sign, std::int64_t x, Bits y) {
  constexpr Bits width = 64;
  switch (function) {
    case Function::logical_and:
    case Function::bitwise_and:
      return x & y;
    case Function::logical_or:
    case Function::bitwise_or:
      return x | y;
    case Function::shift_left:
      return y < width ? static_cast<Bits>(x) << y : 0;
    case Function::shift_right:
      if (has_sign) return x >> std::min(y, width - 1);
      return y < width ? static_cast<Bits>(x) >> y : 0;
    default:
      return x ^ y;
  }
}

Bits integer_binary(Function function, bool has_sign, std::int64_t x, std::int64_t y) {
  const Bits bits = x;
  const bool is_less = has_sign ? x < y : bits < static_cast<Bits>(y);
  switch (function) {
    case Function::add:
      return bits + y;
    case Function::sub:
      return bits - y;
    case Function::mul:
      return bits * y;
    case Function::div:
    case Function::floor_div:
    case Function::mod:
    case Function::fmod:
      return integer_division(function, has_sign, x, y);
    case Function::pow:
      return integer_power(x, y);
    case Function::min:
      return is_less ? x : y;
    case Function::max:
      return is_less ? y : x;
    case Function::prelu:
      return has_sign && x < 0 ? bits * y : bits;
    case Function::equal:
      return x == y ? 1 : 0;
    case Function::less:
      return is_less ? 1 : 0;
    case Function::less_equal:
      return is_less || x == y ? 1 : 0;
    default:
      return integer_bits(function, has_sign, x, y);
  }
}

}  // namespace

void apply_to_reals(const Elementwise& op, std::span<double> x, std::span<const double> y) {
  if (op.function == Function::mul) {  // what folding does to every weight of a network
    for (std::size_t i = 0; i < x.size(); ++i) x[i] *= y[i];
  } else {
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = binary(op, x[i], y[i]);
  }
}

std::optional<std::int64_t> apply_to_integers(const Elementwise& op, DType dtype, std::int64_t x, std::int64_t y) {
  if (arity(op.function) == 1) return integer_unary(op, dtype, x);
  return integer_binary(op.function, !is_unsigned(dtype), x, y);
}

void apply_to_integers(const Elementwise& op, DType dtype, std::span<std::int64_t> x, std::span<const std::int64_t> y) {
  if (op.function == Function::clamp) {
    return is_unsigned(dtype) ? integer_clamp<Bits>(op, dtype, x) : integer_clamp<std::int64_t>(op, dtype, x);
  }
  if (op.function >= Function::div && op.function <= Function::fmod) {
    const auto divide = [function = op.function, has_sign = !is_unsigned(dtype)](std::int64_t a, std::int64_t b) {
      return static_cast<std::int64_t>(integer_division(function, has_sign, a, b));
    };
    std::ranges::transform(x, y, x.begin(), divide);
    return;
  }
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = apply_to_integers(op, dtype, x[i], y[i]).value_or(0);
}

}  // namespace ferrule
