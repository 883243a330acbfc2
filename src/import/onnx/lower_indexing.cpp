// Operators that pick or place elements by indices or by their values.
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "ops/indexing.hpp"
#include "ops/normalise.hpp"
#include "ops/select.hpp"

namespace ferrule::onnx {
namespace {

ValueIds gather_elements(Layer& node) { return {node.add(GatherElements{node.get_integer("axis", 0)}, node.inputs())}; }
ValueIds gather_nd(Layer& node) { return {node.add(GatherND{node.get_integer("batch_dims", 0)}, node.inputs())}; }

ScatterMode scatter_mode(Layer& node) {
  return static_cast<ScatterMode>(node.get_choice("reduction", {"none", "add", "mul", "max", "min", "mean"}));
}

ValueIds scatter_elements(Layer& node) {
  return {node.add(ScatterElements{node.get_integer("axis", 0), scatter_mode(node)}, node.inputs())};
}

ValueIds scatter_nd(Layer& node) { return {node.add(ScatterND{scatter_mode(node)}, node.inputs())}; }

ValueIds tensor_scatter(Layer& node) {
  const ValueId cache = node.input(0);
  const ValueId update = node.input(1);
  const std::int64_t axis = node.get_integer("axis", -2);
  ValueId places = node.along_axis(positions(node, node.extent(update, axis)), update, axis);
  if (node.has(2)) places = sum(node, places, node.along_axis(node.input(2), update, 0));
  if (node.get_choice("mode", {"linear", "circular"}) == 1)
    places = node.binary(Function::mod, places, node.extent(cache, axis));
  return {node.add(ScatterElements{axis}, {cache, node.expand(places, node.shape_of(update)), update})};
}

ValueIds top_k(Layer& node) {
  node.ignore({"sorted"});
  const ValueId k = node.opset() < 10 ? node.integers({node.get_integer("k")}) : node.input(1);
  return node.add_all(TopK{node.get_integer("axis", -1), node.get_flag("largest", true)}, {node.input(0), k});
}

ValueIds non_zero(Layer& node) { return {node.add(NonZero{}, {node.input(0)})}; }

ValueIds compress(Layer& node) {
  const ValueId chosen = node.squeeze(node.add(NonZero{}, {node.input(1)}), {0});
  if (node.find("axis") == nullptr) return {node.gather(as_vector(node, node.input(0)), chosen)};
  return {node.gather(node.input(0), chosen, node.get_integer("axis"))};
}

ValueIds unique(Layer& node) {
  const ValueId x = node.find("axis") == nullptr ? as_vector(node, node.input(0)) : node.input(0);
  const std::int64_t axis = node.get_integer("axis", 0);
  ValueIds results = node.add_all(Unique{node.get_flag("sorted", true)}, {move_axis(node, x, axis, 0)});
  results.insert(results.begin(), node.gather(x, results[0], axis));
  return results;
}

ValueIds suppress(Layer& node) {
  node.keep_fp32();
  return {node.add(NonMaxSuppression{node.get_flag("center_point_box")},
                   {node.input(0), node.input(1), node.has(2) ? node.input(2) : node.integer(0), node.optional(3),
                    node.optional(4)})};
}

ValueIds one_hot(Layer& node) {
  const std::int64_t axis = node.get_integer("axis", -1);
  const ValueId depth = node.cast(as_scalar(node, node.input(1)), DType::i64);
  const ValueId given = node.unsqueeze(node.cast(node.input(0), DType::i64), {axis});
  const ValueId indices = node.where(node.binary(Function::less, given, 0), sum(node, given, depth), given);
  const ValueId is_hot = node.binary(Function::equal, indices, node.along_axis(positions(node, depth), indices, axis));
  return {node.where(is_hot, node.gather(node.input(2), node.integer(1)), node.gather(node.input(2), node.integer(0)))};
}

ValueIds reverse_sequence(Layer& node) {
  const ValueId x = node.input(0);
  const std::int64_t time_axis = node.get_integer("time_axis", 0);
  const ValueId times = node.along_axis(positions(node, node.extent(x, time_axis)), x, time_axis);
  const ValueId lengths = node.along_axis(node.input(1), x, node.get_integer("batch_axis", 1));
  const ValueId mirrored = difference(node, node.binary(Function::sub, lengths, 1), times);
  const ValueId sources = node.where(node.binary(Function::less, times, lengths), mirrored, times);
  return {node.add(GatherElements{time_axis}, {x, node.expand(sources, node.shape_of(x))})};
}

ValueId likelihood_loss(Layer& node, ValueId log_probabilities) {
  const ValueId zero = node.scalar_like(log_probabilities, 0);
  ValueId targets = node.cast(node.input(1), DType::i64);
  ValueId is_ignored = node.scalar(DType::boolean, 0);
  if (node.find("ignore_index") != nullptr) {
    is_ignored = node.binary(Function::equal, targets, node.integer(node.get_integer("ignore_index")));
    targets = node.where(is_ignored, node.integer(0), targets);
  }
  const ValueId picked =
      node.squeeze(node.add(GatherElements{1}, {log_probabilities, node.unsqueeze(targets, {1})}), {1});
  const ValueId weights =
      node.has(2) ? node.gather(node.input(2), targets) : filled(node, node.dtype(zero), 1, node.shape_of(targets));
  const ValueId losses = node.where(is_ignored, zero, product(node, node.unary(Function::neg, picked), weights));
  const std::size_t reduction = node.get_choice("reduction", {"mean", "sum", "none"});
  if (reduction == 2) return losses;
  const auto total = [&](ValueId x) { return node.reduce(Reduce::Mode::sum, as_vector(node, x), {0}, false); };
  return reduction == 1 ? total(losses) : quotient(node, total(losses), total(node.where(is_ignored, zero, weights)));
}

ValueIds negative_log_likelihood(Layer& node) { return {likelihood_loss(node, node.input(0))}; }

ValueIds cross_entropy(Layer& node) {
  const ValueId log_probabilities = node.add(Softmax{1, true}, {node.input(0)});
  return {likelihood_loss(node, log_probabilities), log_probabilities};
}

}  // namespace

OperatorRows indexing_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({
      {"Compress", compress, true},
      {"GatherElements", gather_elements, true},
      {"GatherND", gather_nd, true},
      {"NegativeLogLikelihoodLoss", negative_log_likelihood},
      {"NonMaxSuppression", suppress},
      {"NonZero", non_zero},
      {"OneHot", one_hot},
      {"ReverseSequence", reverse_sequence, true},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"SoftmaxCrossEntropyLoss", cross_entropy},
      {"TensorScatter", tensor_scatter, true},
      {"TopK", top_k},
      {"Unique", unique},
  });
  return rows;
}

}  // namespace ferrule::onnx
