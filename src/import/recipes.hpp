// Small compositions of operators that importers share.
#pragma once

#include <limits>

#include "import/builder.hpp"

namespace ferrule {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

/// Throws ErrorCode::invalid_model unless `holds`. `rule` says what must be so.
void require(bool holds, std::string_view rule);

/// Keeps in FP32 every node that was added since the graph had `first_node` nodes.
void keep_fp32_from(Builder& node, std::size_t first_node);

/// first, first + 1, ..., last - 1.
Integers count_up(std::int64_t first, std::int64_t last);

ValueId sum(Builder& node, ValueId a, ValueId b);
ValueId difference(Builder& node, ValueId a, ValueId b);
ValueId product(Builder& node, ValueId a, ValueId b);
ValueId quotient(Builder& node, ValueId a, ValueId b);
/// Adds nothing if `factor` is 1.
ValueId scaled(Builder& node, ValueId x, double factor);
/// `x` itself if `bias` is absent.
ValueId with_bias(Builder& node, ValueId x, ValueId bias);

/// exp(x) - 1 and log(1 + x), exact also near zero.
ValueId exp_minus_one(Builder& node, ValueId x);
ValueId log_of_one_plus(Builder& node, ValueId x);

/// As float32, unless it is float64.
ValueId widened(Builder& node, ValueId x);
/// A tensor of one element as a scalar, and any tensor as a vector.
ValueId as_scalar(Builder& node, ValueId x);
ValueId as_vector(Builder& node, ValueId x);
ValueId filled(Builder& node, DType dtype, double value, ValueId shape);
/// Makes axes [first, last) one.
ValueId merge_axes(Builder& node, ValueId x, std::int64_t first, std::int64_t last);
/// Replaces `axis` by the axes of the vector `extents`.
ValueId replace_axis(Builder& node, ValueId x, std::int64_t axis, ValueId extents);
/// Splits `axis` into several. The one of `parts` that is -1 takes what the others leave, even in an empty tensor.
ValueId split_axis(Builder& node, ValueId x, std::int64_t axis, const Integers& parts);
/// Takes axis `from` to position `to`, and keeps the order of the others.
ValueId move_axis(Builder& node, ValueId x, std::int64_t from, std::int64_t to);
/// Repeats each element along `axis`; `times` is a vector of one.
ValueId repeat_each(Builder& node, ValueId x, std::int64_t axis, ValueId times);
/// Bounds are vectors of one.
ValueId slice_between(Builder& node, ValueId x, std::int64_t axis, ValueId start, ValueId end);
/// The int64 vector 0, 1, ..., `count` - 1.
ValueId positions(Builder& node, ValueId count);
/// Adds `before` and `after`, vectors of one, copies of `fill` along `axis`.
ValueId pad_axis(Builder& node, ValueId x, std::int64_t axis, ValueId before, ValueId after, double fill = 0);
/// Reshapes to the extents that the vectors `parts` hold, one after another.
ValueId reshape_from(Builder& node, ValueId x, ValueIds parts);
/// NumPy's matmul, in which either side may be a vector.
ValueId matrix_product(Builder& node, ValueId a, ValueId b);
/// NumPy's einsum.
ValueId einsum(Builder& node, std::string equation, const ValueIds& inputs);

}  // namespace ferrule
