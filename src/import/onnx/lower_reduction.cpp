// Reductions, and the normalisations that are built on them.
#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "ops/normalise.hpp"
#include "ops/sequence.hpp"

namespace ferrule::onnx {
namespace {

using Mode = Reduce::Mode;

/// Reduces `x` along the node's axes.
ValueId reduced(Layer& node, Mode mode, ValueId x, bool keep_axes) {
  const ReduceOver op{mode, keep_axes, !node.get_flag("noop_with_empty_axes")};
  ValueId axes = node.list_operand(1, "axes");
  if (axes == ValueId::none || node.graph().shape(axes).count() == 0) axes = node.integers({});
  const Tensor known = node.known(axes);
  const Shape& shape = node.graph().shape(x);
  if (!known || (known.count() == 0 && !shape.has_rank())) return node.add(op, {x, axes});
  return node.add(op.fixed(read_integers(known), shape.rank()), {x});
}

ValueId reduced(Layer& node, Mode mode, ValueId x) { return reduced(node, mode, x, node.get_flag("keepdims", true)); }

template <Mode M>
ValueIds reduction(Layer& node) {
  return {reduced(node, M, node.input(0))};
}

/// Integers become float64, which holds more of them exactly.
ValueId real_input(Layer& node) {
  return is_float(node.dtype(node.input(0))) ? widened(node, node.input(0)) : node.cast(node.input(0), DType::f64);
}

ValueIds as_input_type(Layer& node, ValueId result) { return {node.cast(result, node.dtype(node.input(0)))}; }

ValueIds reduce_l1(Layer& node) { return {reduced(node, Mode::sum, node.unary(Function::abs, node.input(0)))}; }
ValueIds reduce_squares(Layer& node) { return {reduced(node, Mode::sum, product(node, node.input(0), node.input(0)))}; }

ValueIds reduce_l2(Layer& node) {
  node.keep_fp32();
  const ValueId x = real_input(node);
  return as_input_type(node, node.unary(Function::sqrt, reduced(node, Mode::sum, product(node, x, x))));
}

ValueIds reduce_log_sum(Layer& node) {
  return as_input_type(node, node.unary(Function::log, reduced(node, Mode::sum, real_input(node))));
}

ValueIds reduce_log_sum_exp(Layer& node) {
  const ValueId x = real_input(node);
  const ValueId largest = reduced(node, Mode::max, x, true);
  const ValueId shift = node.where(node.unary(Function::is_inf, largest), node.scalar_like(x, 0), largest);
  const ValueId total = reduced(node, Mode::sum, node.unary(Function::exp, difference(node, x, shift)));
  return as_input_type(node, sum(node, node.unary(Function::log, total), node.reshape_to(shift, node.shape_of(total))));
}

ValueId over_space(Layer& node, Mode mode, ValueId x) { return node.reduce(mode, x, count_up(2, node.rank(x)), true); }

template <Mode M>
ValueIds global_pool(Layer& node) {
  return {over_space(node, M, node.input(0))};
}

ValueIds global_lp_pool(Layer& node) {
  node.keep_fp32();
  const double p = node.get_real("p", 2);
  require(p > 0, "p must be positive");
  const ValueId powers = node.binary(Function::pow, node.unary(Function::abs, real_input(node)), p);
  return as_input_type(node, node.binary(Function::pow, over_space(node, Mode::sum, powers), 1 / p));
}

template <bool Largest>
ValueIds arg_reduce(Layer& node) {
  return {node.add(ArgReduce{node.get_integer("axis", 0), Largest, node.get_flag("keepdims", true),
                             node.get_flag("select_last_index")},
                   {node.input(0)})};
}

template <Cumulative::Mode M>
ValueIds cumulative(Layer& node) {
  const ValueId axis = M == Cumulative::Mode::log_sum_exp ? node.integer(node.get_integer("axis", 0)) : node.input(1);
  return {node.add(Cumulative{M, node.get_flag("exclusive"), node.get_flag("reverse")}, {node.input(0), axis})};
}

/// Before opset 13, the softmax family works on all the axes from `axis` on, as one.
ValueIds along_rows(Layer& node, ValueId (*apply)(Layer&, ValueId x, std::int64_t axis)) {
  const ValueId x = node.input(0);
  if (node.opset() >= 13) return {apply(node, x, node.get_integer("axis", -1))};
  const std::int64_t axis = node.get_integer("axis", 1);
  const Shape& shape = node.graph().shape(x);
  if (axis == -1 || (shape.has_rank() && normalise_axis(axis, shape.rank()) == shape.rank() - 1))
    return {apply(node, x, -1)};
  return {node.reshape_to(apply(node, merge_axes(node, x, axis, Shape::max_rank), -1), node.shape_of(x))};
}

template <bool Logarithm>
ValueIds softmax(Layer& node) {
  return along_rows(
      node, [](Layer& layer, ValueId x, std::int64_t axis) { return layer.add(Softmax{axis, Logarithm}, {x}); });
}

ValueIds hardmax(Layer& node) {
  return along_rows(node, [](Layer& layer, ValueId x, std::int64_t axis) {
    const ValueId places = layer.along_axis(positions(layer, layer.extent(x, axis)), x, axis);
    return layer.cast(layer.binary(Function::equal, places, layer.add(ArgReduce{axis}, {x})), layer.dtype(x));
  });
}

ValueIds batch_normalisation(Layer& node) {
  node.ignore({"is_test"});
  const ValueId x = node.input(0);
  const double momentum = node.get_real("momentum", 0.9F);
  Builder::BatchNorm norm{node.input(1), node.input(2), node.input(3), node.input(4), node.get_real("epsilon", 1e-5F)};
  if (!node.get_flag("spatial", true) && node.rank(norm.scale) > 1) {
    return {node.reshape_to(node.batch_norm(merge_axes(node, x, 1, Shape::max_rank), norm), node.shape_of(x))};
  }
  if (!node.get_flag("training_mode")) {
    if (node.rank(x) == 1) norm.axis = 0;
    return {node.batch_norm(x, norm)};
  }
  Integers others = count_up(1, node.rank(x));
  require(!others.empty(), "its input must have a channel axis");
  others[0] = 0;
  const ValueId wide = widened(node, x);
  norm.mean = node.reduce(Mode::mean, wide, others, false);
  const ValueId centred = difference(node, wide, node.along_axis(norm.mean, x, 1));
  norm.variance = node.reduce(Mode::mean, product(node, centred, centred), others, false);
  const auto running = [&](ValueId old, ValueId now) {
    return sum(node, scaled(node, old, momentum), scaled(node, node.cast(now, node.dtype(old)), 1 - momentum));
  };
  return {node.batch_norm(x, norm), running(node.input(3), norm.mean), running(node.input(4), norm.variance)};
}

template <bool Centre>
ValueIds layer_normalisation(Layer& node) {
  node.ignore({"stash_type"});
  const LayerNorm op{node.get_integer("axis", -1), node.get_real("epsilon", 1e-5F), Centre};
  const ValueId x = node.input(0);
  const DType result = node.dtype(node.input(1));
  // The scale's type is the result's. An input of another type is normalised in the wider of the two.
  const DType working = size_of(result) > size_of(node.dtype(x)) ? result : node.dtype(x);
  const ValueId bias = node.has(2) ? node.cast(node.input(2), working) : ValueId::none;
  const ValueId y = node.cast(node.add(op, {node.cast(x, working), node.cast(node.input(1), working), bias}), result);
  if (!node.wants(1) && !node.wants(2)) return {y};
  const auto [mean, inverse] = norm_statistics(node, op, x);
  return Centre ? ValueIds{y, mean, inverse} : ValueIds{y, inverse};
}

ValueId per_channel(Layer& node, ValueId x, ValueId scale, ValueId bias) {
  return sum(node, product(node, x, node.along_axis(node.cast(scale, node.dtype(x)), x, 1)),
             node.along_axis(node.cast(bias, node.dtype(x)), x, 1));
}

ValueIds instance_normalisation(Layer& node) {
  const ValueId plain = node.add(LayerNorm{2, node.get_real("epsilon", 1e-5F)}, {node.input(0)});
  return {per_channel(node, plain, node.input(1), node.input(2))};
}

ValueId normalised_groups(Layer& node, ValueId x, std::int64_t groups) {
  return node.add(LayerNorm{2, node.get_real("epsilon", 1e-5F)}, {split_axis(node, x, 1, {groups, -1})});
}

/// Before opset 21, the scale and the bias were for each group and not each channel.
ValueIds group_normalisation(Layer& node) {
  node.ignore({"stash_type"});
  const ValueId grouped = normalised_groups(node, node.input(0), get_positive(node, "num_groups"));
  if (node.opset() < 21) return {merge_axes(node, per_channel(node, grouped, node.input(1), node.input(2)), 1, 3)};
  return {per_channel(node, merge_axes(node, grouped, 1, 3), node.input(1), node.input(2))};
}

ValueIds fused_group_norm(Layer& node) {
  const bool channels_last = node.get_flag("channels_last", true);
  const ValueId x = channels_last ? move_axis(node, node.input(0), -1, 1) : node.input(0);
  const ValueId plain = merge_axes(node, normalised_groups(node, x, get_positive(node, "groups")), 1, 3);
  ValueId y = per_channel(node, plain, node.input(1), node.input(2));
  if (node.get_flag("activation")) y = node.unary(Function::silu, y);
  return {channels_last ? move_axis(node, y, 1, -1) : y};
}

ValueIds mean_variance_normalisation(Layer& node) {
  node.keep_fp32();
  const ValueId x = widened(node, node.input(0));
  Integers axes = node.find("axes") != nullptr ? node.get_integers("axes") : Integers{0, 2, 3};
  if (axes.empty()) axes = count_up(0, node.rank(x));
  const ValueId centred = difference(node, x, node.reduce(Mode::mean, x, axes, true));
  const ValueId deviation =
      node.unary(Function::sqrt, node.reduce(Mode::mean, product(node, centred, centred), axes, true));
  return as_input_type(node,
                       quotient(node, centred, node.binary(Function::add, deviation, node.get_real("epsilon", 1e-9F))));
}

ValueIds lp_normalisation(Layer& node) {
  node.keep_fp32();
  const ValueId x = widened(node, node.input(0));
  const std::int64_t p = node.get_integer("p", 2);
  require(p == 1 || p == 2, "p must be 1 or 2");
  const ValueId terms = p == 1 ? node.unary(Function::abs, x) : product(node, x, x);
  ValueId norm = node.reduce(Mode::sum, terms, {node.get_integer("axis", -1)}, true);
  if (p == 2) norm = node.unary(Function::sqrt, norm);
  const ValueId divisor = node.where(node.binary(Function::equal, norm, 0), node.scalar_like(x, infinity), norm);
  return as_input_type(node, quotient(node, x, divisor));
}

ValueIds local_response(Layer& node) {
  return {node.add(LocalResponseNorm{node.get_integer("size"), node.get_real("alpha", 1e-4F),
                                     node.get_real("beta", 0.75), node.get_real("bias", 1)},
                   {node.input(0)})};
}

}  // namespace

OperatorRows reduction_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({
      {"ArgMax", arg_reduce<true>},
      {"ArgMin", arg_reduce<false>},
      {"BatchNormalization", batch_normalisation},
      {"CumProd", cumulative<Cumulative::Mode::product>},
      {"CumSum", cumulative<Cumulative::Mode::sum>},
      {"GlobalAveragePool", global_pool<Mode::mean>},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", global_pool<Mode::max>},
      {"GroupNormalization", group_normalisation},
      {"Hardmax", hardmax},
      {"InstanceNormalization", instance_normalisation},
      {"LRN", local_response},
      {"LayerNormalization", layer_normalisation<true>},
      {"LogCumSumExp", cumulative<Cumulative::Mode::log_sum_exp>},
      {"LogSoftmax", softmax<true>},
      {"LpNormalization", lp_normalisation},
      {"MeanVarianceNormalization", mean_variance_normalisation},
      {"RMSNormalization", layer_normalisation<false>},
      {"ReduceL1", reduce_l1},
      {"ReduceL2", reduce_l2},
      {"ReduceLogSum", reduce_log_sum},
      {"ReduceLogSumExp", reduce_log_sum_exp},
      {"ReduceMax", reduction<Mode::max>},
      {"ReduceMean", reduction<Mode::mean>},
      {"ReduceMin", reduction<Mode::min>},
      {"ReduceProd", reduction<Mode::product>},
      {"ReduceSum", reduction<Mode::sum>},
      {"ReduceSumSquare", reduce_squares},
      {"SimplifiedLayerNormalization", layer_normalisation<false>},
      {"Softmax", softmax<false>},
      {"com.microsoft.GroupNorm", fused_group_norm},
  });
  return rows;
}

}  // namespace ferrule::onnx
