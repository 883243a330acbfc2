// Attention as exporters write it: two matrix products with scales, masks and a softmax between them, and the
// heads either on an axis of their own or merged with the batch.
#include "ops/attention.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "graph/open_graph.hpp"
#include "ops/matmul.hpp"
#include "ops/normalise.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"
#include "passes/rules.hpp"

namespace ferrule {
namespace {

/// One addition to the scores, or one choice between them and something else.
struct Mask {
  const Node* node = nullptr;
  /// Which of the node's inputs is the scores.
  std::size_t scores = 0;
  /// What the scores are multiplied by between this node and the softmax.
  double factor = 1;
};

struct Match {
  /// From the second product back to the first.
  std::vector<const Node*> nodes;
  /// Likewise.
  std::vector<Mask> masks;
  DType dtype = DType::f32;
  double scale = 1;
  Attention::Undefined undefined = Attention::Undefined::nan;
};

constexpr int longest_path = 10;

bool same_matrices(const Shape& a, const Shape& b) {
  return a.is_concrete() && a.rank() >= 2 && b.rank() >= 2 && a[-1] == b[-1] && a[-2] == b[-2];
}

/// Whether the node only regroups a stack of matrices, or casts them and rounds no more than `dtype` would.
bool only_regroups(const Graph& graph, const Node& node, DType dtype) {
  if (const auto* cast = node.op.as<Cast>()) {
    return is_float(graph.dtype(node.input(0))) && (cast->to == dtype || size_of(cast->to) > size_of(dtype));
  }
  return only_reshapes(node.op) && same_matrices(graph.shape(node.input(0)), graph.shape(node.output()));
}

/// A match that starts at the softmax whose result, for this use alone, is `weights`. PyTorch sets its NaNs to zero.
std::optional<Match> softmax_behind(const Graph& graph, ValueId weights) {
  const Node* node = private_producer(graph, weights);
  const DType dtype = graph.dtype(weights);
  Match match;
  for (int depth = 0; depth < longest_path && node != nullptr && only_regroups(graph, *node, dtype); ++depth) {
    node = private_producer(graph, node->input(0));
  }
  if (applies(node, Function::where)) {
    const Node* test = private_producer(graph, node->input(0));
    const ValueId raw = node->input(2);
    if (!applies(test, Function::is_nan) || test->input(0) != raw || graph.use_count(raw) != 2 ||
        scalar_of(graph, node->input(1)) != 0 || !never_enlarges(graph, node->input(1), raw)) {
      return std::nullopt;
    }
    match.undefined = Attention::Undefined::zeros;
    node = graph.producer(raw);
  }
  const auto* softmax = node != nullptr ? node->op.as<Softmax>() : nullptr;
  if (softmax == nullptr || softmax->logarithm) return std::nullopt;
  const Shape& shape = graph.shape(node->output());
  if (!shape.is_concrete() || normalise_axis(softmax->axis, shape.rank()) != shape.rank() - 1) return std::nullopt;
  match.nodes = {node};
  match.dtype = dtype;
  return match;
}

/// Whether the node passes its input `side` on as scores; if so, what it does to them is noted.
bool note_step(const Graph& graph, const Node& node, std::size_t side, Match& match) {
  if (only_regroups(graph, node, match.dtype)) return side == 0;
  if (!node.op.is<Elementwise>() || graph.shape(node.input(side)) != graph.shape(node.output())) return false;
  if (applies(&node, Function::where)) {
    if (side == 0) return false;
  } else if (!applies(&node, Function::add)) {
    const std::optional<ConstantStep> step = constant_step(graph, &node);
    const double number = step && step->scales() ? scalar_of(graph, step->constant).value_or(0) : 0;
    if (!step || !(number > 0) || step->operand != node.input(side)) return false;
    match.scale *= step->function == Function::mul ? number : 1 / number;
    return is_moderate_scale(match.scale);
  }
  match.masks.push_back({&node, side, match.scale});
  return true;
}

// NOLINTNEXTLINE(misc-no-recursion): `longest_path` bounds it.
std::optional<Match> follow_scores(const Graph& graph, ValueId scores, Match match) {
  const Node* node = private_producer(graph, scores);
  if (node == nullptr || std::ssize(match.nodes) > longest_path) return std::nullopt;
  match.nodes.push_back(node);
  if (node->op.is<MatMul>()) return node->inputs.size() == 2 ? std::optional(match) : std::nullopt;
  for (std::size_t side = 0; side < std::min<std::size_t>(node->inputs.size(), 3); ++side) {
    Match further = match;
    if (!note_step(graph, *node, side, further)) continue;
    if (std::optional<Match> found = follow_scores(graph, node->input(side), further)) return found;
  }
  return std::nullopt;
}

class Rebuilder {
 public:
  Rebuilder(const Site& site, const Match& match)
      : site_(site), graph_(site.graph), match_(match), patch_(site.graph, site.id) {}

  bool run() {
    const Node& first = *match_.nodes.back();
    const Shape scores = graph_.extents(first.output());
    heads_ = choose_heads(first);
    for (auto node = match_.nodes.rbegin(); node != match_.nodes.rend(); ++node) patch_.absorb(**node);
    double scale = match_.scale;
    const ValueId queries = regroup(unscaled(first.input(0), scale), scores);
    const ValueId keys = patch_.add(Transpose{{0, 1, 3, 2}}, {regroup(unscaled(first.input(1), scale), scores)});
    const ValueId values = regroup(site_.node.input(1), site_.extents());
    for (auto mask = match_.masks.rbegin(); mask != match_.masks.rend(); ++mask) apply(*mask);
    const NodeId attention =
        patch_.add_node(Attention{scale, match_.undefined}, {queries, keys, values, added_, visible_});
    const ValueId result = add_reshape(patch_, graph_[attention].output(), site_.extents());
    // Scores never leave the operator, so a mask that pinned the nodes between the products pins nothing now.
    graph_.set_keep_fp32(attention, first.keep_fp32 || site_.node.keep_fp32);
    return patch_.commit({result});
  }

 private:
  /// [B, H], taken where possible from a tensor that has them apart.
  Shape choose_heads(const Node& first) const {
    const Shape& scores = graph_.shape(first.output());
    const std::int64_t count = extent_product(scores, 0, scores.rank() - 2);
    ValueIds candidates{first.output()};
    for (const Mask& mask : match_.masks) candidates.push_back(mask.node->output());
    const Node* merge = graph_.producer(first.input(0));
    if (merge != nullptr && only_regroups(graph_, *merge, match_.dtype)) candidates.push_back(merge->input(0));
    for (const ValueId candidate : candidates) {
      const Shape& shape = graph_.shape(candidate);
      if (shape.rank() == 4 && shape[0] * shape[1] == count)
        return {graph_.extents(candidate)[0], graph_.extents(candidate)[1]};
    }
    return extents_of(derive(graph_, {first.output()}, [](std::span<const Shape> shapes) {
      const Shape& stack = shapes[0];
      return Integers{extent_product(stack, 0, stack.rank() - 3), stack.rank() > 2 ? stack[-3] : 1};
    }));
  }

  /// `value`, which broadcasts over the matrices of `stack`, as [B, H, rows, columns].
  ValueId regroup(ValueId value, const Shape& stack) {
    const Shape own = with_rank(graph_.extents(value), stack.rank());
    Shape full = stack;
    full[-1] = own[-1];
    full[-2] = own[-2];
    if (full != own) value = patch_.add(Expand{}, {value, add_sizes(graph_, sizes_of(full))});
    return reshaped(value, {heads_[0], heads_[1], own[-2], own[-1]});
  }

  ValueId reshaped(ValueId value, const Shape& shape) {
    if (graph_.extents(value) == shape) return value;
    const Constant constant = has_symbols(shape) ? Constant() : graph_.constant(value);
    return constant ? patch_.constant(site_.folder.reshape(constant, shape)) : add_reshape(patch_, value, shape);
  }

  /// `value` without a scalar factor, which may lie behind transposes and reshapes, and goes into `scale`.
  ValueId unscaled(ValueId value, double& scale) {
    std::vector<const Node*> views;
    const Node* node = private_producer(graph_, value);
    while (node != nullptr && std::ssize(views) < longest_path &&
           (node->op.is<Transpose>() || only_reshapes(node->op))) {
      views.push_back(node);
      node = private_producer(graph_, node->input(0));
    }
    if (node == nullptr || !node->op.is<Elementwise>()) return value;
    const Affine affine = affine_of(graph_, node->output());
    if (affine.base == node->output() || affine.shift != 0 || !(affine.scale > 0)) return value;
    scale *= affine.scale;
    ValueId result = affine.base;
    for (auto view = views.rbegin(); view != views.rend(); ++view) {
      ValueIds inputs = (*view)->inputs;
      inputs[0] = result;
      result = patch_.add((*view)->op, inputs);
    }
    return result;
  }

  ValueId compute(Function function, const ValueIds& inputs) {
    std::vector<Constant> constants;
    for (const ValueId input : inputs) constants.push_back(graph_.constant(input));
    if (std::ranges::all_of(constants, &Constant::operator bool)) {
      const std::vector<Constant> results = site_.folder.fold(Elementwise{function}, constants);
      if (!results.empty()) return patch_.constant(results[0]);
    }
    return patch_.add(Elementwise{function}, inputs);
  }

  ValueId number(double x) { return patch_.constant(scalar_tensor(site_.dtype(), x)); }

  /// An operand of the mask's node, broadcasting to [B, H, S, T].
  ValueId operand_of(const Mask& mask, std::size_t input) {
    ValueId term = mask.node->input(input);
    while (graph_.producer_as<Expand>(term) != nullptr) term = graph_.producer(term)->input(0);
    if (mask.factor != 1 && is_float(graph_.dtype(term))) term = compute(Function::mul, {term, number(mask.factor)});
    const Shape stack = graph_.extents(mask.node->output());
    const Shape own = with_rank(graph_.extents(term), stack.rank());
    if (stack.rank() == 4 && stack[0] == heads_[0]) return reshaped(term, own);
    if (extent_product(own, 0, own.rank() - 2) == 1) return reshaped(term, {1, 1, own[-2], own[-1]});
    return regroup(term, stack);
  }

  void apply(const Mask& mask) {
    if (applies(mask.node, Function::where)) return select(mask);
    const ValueId term = operand_of(mask, 1 - mask.scores);
    if (uniform_value(graph_.constant(term)) == 0) return;
    added_ = added_ == ValueId::none ? term : compute(Function::add, {added_, term});
  }

  void select(const Mask& mask) {
    const bool keeps_where_true = mask.scores == 1;
    ValueIds inputs(3, operand_of(mask, 0));
    if (uniform_value(graph_.constant(inputs[0])) == (keeps_where_true ? 1 : 0)) return;
    inputs[mask.scores] = added_ == ValueId::none ? number(0) : added_;
    inputs[3 - mask.scores] = operand_of(mask, 3 - mask.scores);
    added_ = compute(Function::where, inputs);
    const ValueId kept = keeps_where_true ? inputs[0] : compute(Function::logical_not, {inputs[0]});
    visible_ = visible_ == ValueId::none ? kept : compute(Function::logical_and, {visible_, kept});
  }

  const Site& site_;
  Graph& graph_;
  const Match& match_;
  Patch patch_;
  Shape heads_;
  /// What the masks so far make of a score of zero, and the scores that none of them has replaced.
  ValueId added_ = ValueId::none;
  ValueId visible_ = ValueId::none;
};

/// Attention kernels hold a query and its result in registers, so longer ones do better as plain products.
constexpr std::int64_t widest_head = 256;

bool fits_attention(const Site& site, const Match& match) {
  const Graph& graph = site.graph;
  const Node& first = *match.nodes.back();
  const Shape& queries = graph.shape(first.input(0));
  const Shape& scores = graph.shape(first.output());
  if (!queries.is_concrete() || !graph.shape(first.input(1)).is_concrete() || queries.count() == 0) return false;
  if (scores.count() == 0 || site.shape().count() == 0 || queries[-1] > widest_head || site.shape()[-1] > widest_head) {
    return false;
  }
  const auto has_own_type = [&](const Mask& mask) {
    const auto is_concrete = [&](ValueId input) { return graph.shape(input).is_concrete(); };
    return graph.dtype(mask.node->output()) == site.dtype() && std::ranges::all_of(mask.node->inputs, is_concrete);
  };
  return graph.dtype(first.output()) == site.dtype() && std::ranges::all_of(match.masks, has_own_type) &&
         site.shape().count() / site.shape()[-1] == scores.count() / scores[-1];
}

}  // namespace

bool recognise_attention(const Site& site) {
  const Node& node = site.node;
  if (!node.op.is<MatMul>() || node.inputs.size() != 2 || site.dtype() == DType::f64) return false;
  std::optional<Match> match = softmax_behind(site.graph, node.input(0));
  if (match) match = follow_scores(site.graph, match->nodes[0]->input(0), *match);
  return match && fits_attention(site, *match) && Rebuilder(site, *match).run();
}

/// V' W', as in YOLO's attention over an image, is the transpose of W V.
bool turn_attention(const Site& site) {
  const Graph& graph = site.graph;
  const Node& node = site.node;
  const Node* turn = node.op.is<MatMul>() && node.inputs.size() == 2 ? private_producer(graph, node.input(1)) : nullptr;
  if (turn == nullptr || !turn->op.is<Transpose>() || site.input_shape().rank() < 2) return false;
  const int rank = site.input_shape(1).rank();
  if (rank < 2 || turn->op.as<Transpose>()->order != matrix_transpose(rank).order) return false;
  // Values that are weights themselves would be turned back again.
  if (softmax_behind(graph, node.input(0))) return false;
  if (site.shape()[-2] > widest_head || !softmax_behind(graph, turn->input(0))) return false;
  Patch patch(site.graph, site.id);
  const ValueId values = patch.add(matrix_transpose(site.input_shape().rank()), {node.input(0)});
  const ValueId product = patch.add(MatMul{}, {turn->input(0), values});
  return patch.commit({patch.add(matrix_transpose(site.shape().rank()), {product})});
}

}  // namespace ferrule
