// What a shape rule knows about a node's inputs, and what the reference is given.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/elements.hpp"
#include "graph/constant.hpp"

namespace ferrule {

/// One element of a short integer tensor that is computed from shapes. If it is not known, `value` is a symbol
/// or `unknown_extent`.
struct PartialElement {
  bool known = false;
  std::int64_t value = unknown_extent;
};
using Partial = std::vector<PartialElement>;
inline constexpr std::int64_t longest_partial = 64;

/// All that is known of a value before the network runs.
struct Fact {
  TensorType type;
  Constant constant;
  /// True only for the input shapes that the graph has now, so it may decide types but never a rewrite of a graph
  /// that is yet to be specialised.
  std::optional<Partial> partial;
};

/// The facts of a node's inputs. Asking about one that is absent throws, so a rule need not count them.
class Facts {
 public:
  explicit Facts(std::span<const Fact* const> facts) : facts_(facts) {}

  std::size_t size() const { return facts_.size(); }
  bool has(std::size_t input) const { return input < facts_.size() && facts_[input] != nullptr; }
  const Fact& operator[](std::size_t input) const;
  const TensorType& type(std::size_t input) const { return (*this)[input].type; }
  const Shape& shape(std::size_t input) const { return type(input).shape; }
  DType dtype(std::size_t input) const { return type(input).dtype; }

  /// The elements, if all are known.
  std::optional<Integers> integers(std::size_t input) const;
  std::optional<Reals> reals(std::size_t input) const;
  /// Whatever is known of each element, for any integer input of known and short length.
  std::optional<Partial> partial(std::size_t input) const;

  /// These throw an error that names `role`, such as "weights".
  void expect_rank(std::size_t input, int rank, std::string_view role) const;
  void expect_rank_at_least(std::size_t input, int rank, std::string_view role) const;
  void expect_float(std::size_t input, std::string_view role) const;
  void expect_integer(std::size_t input, std::string_view role) const;
  void expect_dtype(std::size_t input, DType dtype, std::string_view role) const;

 private:
  std::span<const Fact* const> facts_;
};

using Types = std::vector<TensorType>;

/// Throws if the extents that are known and not zero would make a tensor of more than 1 TiB. Below that, sizes and
/// offsets are far from overflowing.
void check_tensor_size(const TensorType& type);

/// The dense host inputs of a reference evaluation. One that is absent, also past the end, tests false.
class Arguments {
 public:
  explicit Arguments(std::span<const Tensor> tensors) : tensors_(tensors) {}

  std::size_t size() const { return tensors_.size(); }
  const Tensor& operator[](std::size_t input) const;
  std::span<const Tensor> all() const { return tensors_; }

 private:
  std::span<const Tensor> tensors_;
};

/// Dense host outputs, allocated and zeroed. One whose shape the rule could not tell even from the inputs' values
/// is empty, and the operator assigns it.
using Results = std::span<Tensor>;

}  // namespace ferrule
