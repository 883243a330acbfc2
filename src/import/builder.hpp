// What every importer uses to turn its layers into operators.
#pragma once

#include <functional>
#include <limits>

#include "import/import.hpp"
#include "ops/elementwise.hpp"
#include "ops/reduce.hpp"

namespace ferrule {

/// The end of a slice that runs to the end of its axis.
inline constexpr std::int64_t to_the_end = std::numeric_limits<std::int64_t>::max();

/// Adds nodes to a model's graph, each with the origin of the layer that is being lowered.
class Builder {
 public:
  explicit Builder(Model& model) : model_(model) {}

  Model& model() const { return model_; }
  Graph& graph() const { return model_.graph; }
  const Origin& origin() const { return origin_; }
  void set_origin(Origin origin) { origin_ = std::move(origin); }

  /// Lowers one layer, and gives at least `outputs` values. They are a Placeholder's if `lowering` is empty (an
  /// unknown operator), if an input is a Placeholder's, or if `lowering` throws or gives too few. So a layer's fault
  /// is reported only if a requested output needs it. Damage to the file, a limit and lack of memory pass through.
  ValueIds lower(Origin origin, const ValueIds& inputs, std::size_t outputs, const std::function<ValueIds()>& lowering);
  /// A Placeholder for an unknown operator, with advice of its own.
  ValueIds unknown(Origin origin, const ValueIds& inputs, std::size_t outputs, std::string hint = {});
  bool is_placeholder(ValueId value) const;
  /// Enters `value` in the model's tensors, over any earlier one of that name. A value keeps its first name.
  void name(const std::string& name, ValueId value);

  DType dtype(ValueId value) const;
  /// Throws if it is unknown.
  int rank(ValueId value) const;
  /// The elements of a value that depends on constants alone, which it computes if need be. Else it tests false.
  Tensor known(ValueId value) const;
  /// Like `known`, for the input shapes that the model declares. It may choose only what the graph goes on to check.
  Tensor presumed(ValueId value) const;
  /// Like `known`, but they throw an error that names `role`, such as "axes", if the value is not known.
  Integers known_integers(ValueId value, std::string_view role) const;
  Reals known_reals(ValueId value, std::string_view role) const;

  ValueId add(Op op, ValueIds inputs);
  /// Gives every output.
  ValueIds add_all(Op op, ValueIds inputs);

  ValueId constant(const Tensor& tensor);
  ValueId scalar(DType dtype, double value);
  /// A scalar of `other`'s type.
  ValueId scalar_like(ValueId other, double value) { return scalar(dtype(other), value); }
  /// An int64 scalar, and an int64 vector.
  ValueId integer(std::int64_t value);
  ValueId integers(const Integers& values);

  ValueId unary(Function function, ValueId x, double alpha = 0, double beta = 0);
  ValueId binary(Function function, ValueId a, ValueId b);
  /// `b` takes the type of `a`.
  ValueId binary(Function function, ValueId a, double b) { return binary(function, a, scalar_like(a, b)); }
  ValueId where(ValueId condition, ValueId if_true, ValueId if_false);
  ValueId relu(ValueId x);
  /// Adds nothing if `x` has that type.
  ValueId cast(ValueId x, DType to);
  ValueId reduce(Reduce::Mode mode, ValueId x, Integers axes, bool keep_axes);

  /// The extents of axes [first, last), as an int64 vector; and that of one axis, as a vector of one.
  ValueId shape_of(ValueId x, std::int64_t first = 0, std::int64_t last = Shape::max_rank);
  ValueId extent(ValueId x, std::int64_t axis);
  /// Adds nothing if `order` moves no axis.
  ValueId transpose(ValueId x, Integers order);
  /// Here 0 copies the input's extent, and one may be -1.
  ValueId reshape(ValueId x, const Integers& extents);
  /// To a computed shape, in which 0 means 0 and one extent may be -1.
  ValueId reshape_to(ValueId x, ValueId shape);
  ValueId expand(ValueId x, ValueId shape);
  /// Each adds nothing if there are no axes.
  ValueId squeeze(ValueId x, const Integers& axes);
  ValueId unsqueeze(ValueId x, const Integers& axes);
  ValueId slice(ValueId x, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step = 1);
  ValueId concat(ValueIds parts, std::int64_t axis = 0);
  ValueId gather(ValueId x, ValueId indices, std::int64_t axis = 0);

  /// Shapes `vector` so that it broadcasts along `axis` of `x`.
  ValueId along_axis(ValueId vector, ValueId x, std::int64_t axis);
  /// (x - mean) / sqrt(variance + epsilon) * scale + bias along `axis`, as one multiplication and one addition
  /// of x. `scale` and `bias` may be absent.
  struct BatchNorm {
    ValueId scale = ValueId::none;
    ValueId bias = ValueId::none;
    ValueId mean = ValueId::none;
    ValueId variance = ValueId::none;
    double epsilon = 1e-5;
    std::int64_t axis = 1;
  };
  ValueId batch_norm(ValueId x, const BatchNorm& norm);

 private:
  const ValueInfo& info(ValueId value) const;

  Model& model_;
  Origin origin_;
};

}  // namespace ferrule
