#include "graph/facts.hpp"

#include "base/fail.hpp"

namespace ferrule {

void check_tensor_size(const TensorType& type) {
  constexpr double most_bytes = 0x1p40;
  auto bytes = static_cast<double>(size_of(type.dtype));
  for (const std::int64_t extent : type.shape) bytes *= extent > 1 ? static_cast<double>(extent) : 1;
  if (bytes <= most_bytes) return;
  fail(ErrorCode::limit_exceeded, join("a tensor of ", type, " is beyond the limit of 1 TiB"),
       "check the shapes of the network's inputs, and the sizes that the node is given");
}

const Fact& Facts::operator[](std::size_t input) const {
  if (!has(input)) {
    fail(ErrorCode::invalid_model, join("input ", input, " (counting from 0) is missing"),
         "connect every input that the operator requires");
  }
  return *facts_[input];
}

std::optional<Integers> Facts::integers(std::size_t input) const {
  const Fact& fact = (*this)[input];
  if (fact.constant) return read_integers(fact.constant.tensor());
  if (!fact.partial) return fact.type.shape.count() == 0 ? std::optional(Integers{}) : std::nullopt;
  Integers values;
  values.reserve(fact.partial->size());
  for (const PartialElement& element : *fact.partial) {
    if (!element.known) return std::nullopt;
    values.push_back(element.value);
  }
  return values;
}

std::optional<Reals> Facts::reals(std::size_t input) const {
  const Fact& fact = (*this)[input];
  if (fact.constant) return read_reals(fact.constant.tensor());
  const std::optional<Integers> values = integers(input);
  return values ? std::optional(Reals(values->begin(), values->end())) : std::nullopt;
}

std::optional<Partial> Facts::partial(std::size_t input) const {
  const Fact& fact = (*this)[input];
  if (fact.partial) return fact.partial;
  if (!is_integer(fact.type.dtype)) return std::nullopt;
  const std::int64_t count = fact.type.shape.count();
  if (count < 0 || count > longest_partial) return std::nullopt;
  if (!fact.constant) return Partial(static_cast<std::size_t>(count));
  Partial elements;
  for (const std::int64_t value : read_integers(fact.constant.tensor())) elements.push_back({true, value});
  return elements;
}

void Facts::expect_rank(std::size_t input, int rank, std::string_view role) const {
  if (!shape(input).has_rank() || shape(input).rank() == rank) return;
  fail(ErrorCode::invalid_shape, join("the ", role, " must have ", rank, " axes, not the shape ", shape(input)),
       "check the shapes of the network's inputs, the batch axis included");
}

void Facts::expect_rank_at_least(std::size_t input, int rank, std::string_view role) const {
  if (!shape(input).has_rank() || shape(input).rank() >= rank) return;
  fail(ErrorCode::invalid_shape,
       join("the ", role, " must have at least ", rank, " axes, not the shape ", shape(input)),
       "check the shapes of the network's inputs, the batch axis included");
}

void Facts::expect_float(std::size_t input, std::string_view role) const {
  if (is_float(dtype(input))) return;
  fail(ErrorCode::invalid_type, join("the ", role, " must be floating-point, not ", dtype(input)),
       "cast it to float32");
}

void Facts::expect_integer(std::size_t input, std::string_view role) const {
  if (is_integer(dtype(input))) return;
  fail(ErrorCode::invalid_type, join("the ", role, " must be integers, not ", dtype(input)), "cast it to int64");
}

void Facts::expect_dtype(std::size_t input, DType dtype, std::string_view role) const {
  if (type(input).dtype == dtype) return;
  fail(ErrorCode::invalid_type, join("the ", role, " must be ", dtype, ", not ", type(input).dtype),
       join("cast it to ", dtype));
}

const Tensor& Arguments::operator[](std::size_t input) const {
  static const Tensor absent;
  return input < tensors_.size() ? tensors_[input] : absent;
}

}  // namespace ferrule
