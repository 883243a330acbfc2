#include "ops/elementwise.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "graph/define_op.hpp"
#include "ops/element_functions.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

constexpr auto names = std::to_array<std::string_view>(
    {"identity",   "abs",         "neg",        "sign",        "reciprocal",  "sqrt",       "rsqrt",
     "exp",        "log",         "erf",        "floor",       "ceil",        "round",      "sin",
     "cos",        "tan",         "asin",       "acos",        "atan",        "sinh",       "cosh",
     "tanh",       "asinh",       "acosh",      "atanh",       "clamp",       "leaky_relu", "elu",
     "sigmoid",    "silu",        "softplus",   "mish",        "gelu",        "gelu_tanh",  "hard_sigmoid",
     "hard_swish", "is_nan",      "is_inf",     "logical_not", "bitwise_not", "cast",       "quantize",
     "dequantize", "add",         "sub",        "mul",         "div",         "floor_div",  "mod",
     "fmod",       "pow",         "min",        "max",         "prelu",       "equal",      "less",
     "less_equal", "logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor",
     "shift_left", "shift_right", "where"});
static_assert(names.size() == static_cast<std::size_t>(Function::where) + 1);

bool is_among(Function function, Function first, Function last) { return function >= first && function <= last; }

bool gives_truth(Function function) {
  return is_among(function, Function::is_nan, Function::logical_not) ||
         is_among(function, Function::equal, Function::logical_xor);
}

void check_operand_type(Function function, const Facts& in) {
  if (function == Function::logical_not || is_among(function, Function::logical_and, Function::logical_xor)) {
    in.expect_dtype(0, DType::boolean, "operand");
  } else if (function == Function::bitwise_not || is_among(function, Function::bitwise_and, Function::bitwise_xor)) {
    if (in.dtype(0) != DType::boolean) in.expect_integer(0, "operand");
  } else if (is_among(function, Function::shift_left, Function::shift_right)) {
    in.expect_integer(0, "operand");
  } else if (in.dtype(0) == DType::boolean && !gives_truth(function) && function != Function::identity &&
             !is_among(function, Function::min, Function::max)) {
    fail(ErrorCode::invalid_type, join(to_string(function), " is not defined for bool"), "cast it to a number");
  }
}

DType result_dtype(Function function, const Facts& in) {
  if (is_among(function, Function::cast, Function::dequantize)) {
    fail(ErrorCode::invalid_model, "an Elementwise cannot change the element type", "use the Cast operator");
  }
  if (function == Function::where) {
    in.expect_dtype(0, DType::boolean, "condition");
    in.expect_dtype(2, in.dtype(1), "second choice");
    return in.dtype(1);
  }
  check_operand_type(function, in);
  if (arity(function) == 2 && function != Function::pow) in.expect_dtype(1, in.dtype(0), "second operand");
  return gives_truth(function) ? DType::boolean : in.dtype(0);
}

/// What an integer becomes when it is stored as `dtype`.
std::int64_t wrapped(std::int64_t value, DType dtype) {
  std::int64_t narrow = 0;
  convert_elements(&value, DType::i64, &narrow, dtype, 1);
  convert_elements(&narrow, dtype, &value, DType::i64, 1);
  return value;
}

PartialElement combine(const Elementwise& op, DType dtype, PartialElement x, PartialElement y) {
  if (x.known && y.known) {
    const std::optional<std::int64_t> result = apply_to_integers(op, dtype, x.value, y.value);
    return result ? PartialElement{true, wrapped(*result, dtype)} : PartialElement{};
  }
  const Function function = op.function;
  if (function == Function::identity) return x;
  if (!is_among(function, Function::add, Function::floor_div)) return {};
  const std::int64_t neutral = function <= Function::sub ? 0 : 1;
  if (y.known && y.value == neutral) return x;
  const bool commutes = function == Function::add || function == Function::mul;
  return commutes && x.known && x.value == neutral ? y : PartialElement{};
}

/// Calls `apply` on blocks of the operands, widened to T, and stores what it leaves in the first.
template <class T, class Apply>
void in_blocks(const Arguments& in, const Tensor& result, const Apply& apply) {
  constexpr std::int64_t block = 512;
  const auto element = [](const Tensor& tensor, std::int64_t index) {
    return static_cast<char*>(tensor.data()) + index * size_of(tensor.dtype());
  };
  std::vector<Tensor> operands;
  operands.reserve(in.size());
  for (const Tensor& operand : in.all()) {
    if (!operand) continue;
    const bool is_whole = operand.shape() == result.shape();
    operands.push_back((is_whole ? operand : broadcast_view(operand, result.shape())).as(operand.dtype()));
  }
  const std::int64_t count = result.count();
  std::array<std::array<T, block>, 3> wide;
  for (std::size_t i = operands.size(); i < wide.size(); ++i) std::fill_n(wide[i].begin(), std::min(block, count), 0);
  for (std::int64_t done = 0; done < count; done += block) {
    const std::int64_t length = std::min(block, count - done);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      convert_elements(element(operands[i], done), operands[i].dtype(), wide[i].data(), dtype_of<T>(), length);
    }
    apply(std::span(wide[0].data(), length), wide[1], wide[2]);
    convert_elements(wide[0].data(), dtype_of<T>(), element(result, done), result.dtype(), length);
  }
}

}  // namespace

std::span<const std::string_view> function_names() { return names; }
std::string_view to_string(Function function) { return names.at(static_cast<std::size_t>(function)); }

Elementwise Elementwise::relu() { return {Function::clamp, 0, std::numeric_limits<double>::infinity()}; }

void Elementwise::fields(Fields& field) {
  field("function", function, function_names());
  field("alpha", alpha);
  field("beta", beta);
}

Types Elementwise::infer(const Facts& in) const {
  expect_at_most_inputs(in, arity(function));
  const DType dtype = result_dtype(function, in);
  Shape shape = in.shape(0);
  for (int i = 1; i < arity(function); ++i) shape = broadcast_shapes(shape, in.shape(i));
  return {{dtype, shape}};
}

std::optional<Partial> Elementwise::propagate(const Facts& in) const {
  if (function == Function::where) return std::nullopt;
  const std::optional<Partial> x = in.partial(0);
  const std::optional<Partial> y = in.partial(arity(function) - 1);
  if (!x || !y || x->empty() || y->empty()) return std::nullopt;
  if (x->size() > 1 && y->size() > 1 && in.shape(0) != in.shape(arity(function) - 1)) return std::nullopt;
  Partial result(std::max(x->size(), y->size()));
  for (std::size_t i = 0; i < result.size(); ++i) {
    result[i] = combine(*this, in.dtype(0), (*x)[i % x->size()], (*y)[i % y->size()]);
  }
  return result;
}

void Elementwise::evaluate(const Arguments& in, Results out) const {
  if (function == Function::where) {
    const auto choose = [](auto condition, const auto& x, const auto& y) {
      for (std::size_t i = 0; i < condition.size(); ++i) condition[i] = condition[i] != 0 ? x[i] : y[i];
    };
    return is_float(out[0].dtype()) ? in_blocks<double>(in, out[0], choose)
                                    : in_blocks<std::int64_t>(in, out[0], choose);
  }
  const DType dtype = in[0].dtype();
  if (is_float(dtype) || (in[1] && is_float(in[1].dtype())) || !apply_to_integers(*this, dtype, 0, 0)) {
    return in_blocks<double>(in, out[0], [&](auto x, const auto& y, const auto&) { apply_to_reals(*this, x, y); });
  }
  in_blocks<std::int64_t>(in, out[0],
                          [&](auto x, const auto& y, const auto&) { apply_to_integers(*this, dtype, x, y); });
}

FERRULE_DEFINE_OP(Elementwise)

void Cast::fields(Fields& field) { field("to", to); }

Types Cast::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  return {{to, in.shape(0)}};
}

std::optional<Partial> Cast::propagate(const Facts& in) const {
  std::optional<Partial> elements = in.partial(0);
  if (!elements) return std::nullopt;
  for (PartialElement& element : *elements) {
    if (element.known) {
      element.value = wrapped(element.value, to);
    } else if (size_of(to) < 4) {
      element = {};
    }
  }
  return elements;
}

void Cast::evaluate(const Arguments& in, Results out) const { copy_elements(in[0], out[0]); }

FERRULE_DEFINE_OP(Cast)

}  // namespace ferrule
