// FP16 ends at 65504 and holds whole numbers only up to 2048. This finds the nodes for which that matters.
#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/arithmetic.hpp"
#include "base/half.hpp"
#include "ops/attention.hpp"
#include "ops/detection.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/reshape.hpp"
#include "ops/select.hpp"
#include "ops/sequence.hpp"
#include "ops/views.hpp"
#include "passes/codes.hpp"
#include "passes/passes.hpp"
#include "passes/rules.hpp"

namespace ferrule {
namespace {

/// Why a node is pinned, and what a value carries to its readers. Of two, the later counts.
enum class Hazard : std::uint8_t { none, box, index, offset, total, wide };

constexpr std::array<std::string_view, 6> reasons = {
    "",
    "box arithmetic",
    "index arithmetic",
    "values that may be large beside their spread before a normalisation",
    "sums, squares and epsilons that FP16 cannot hold",
    "constants beyond the range of FP16"};

constexpr double least_normal_f16 = 0x1p-14;

bool applies_any(const Node& node, std::initializer_list<Function> functions) {
  return std::ranges::any_of(functions, [&](Function function) { return applies(&node, function); });
}

bool only_moves(const Op& op) {
  return only_reshapes(op) || op.is<Transpose>() || op.is<Slice>() || op.is<Split>() || op.is<Expand>() ||
         op.is<Concat>() || op.is<Pad>() || op.is<Gather>() || op.is<GatherElements>() || op.is<GatherND>() ||
         op.is<ScatterElements>() || op.is<ScatterND>();
}

bool is_pointwise(const Op& op) { return op.is<Elementwise>() || op.is<Cast>() || only_moves(op); }

/// Whether the node's results are of ordinary size, whatever it reads.
bool tames(const Node& node) {
  if (node.op.is<Softmax>() || node.op.is<LayerNorm>()) return true;
  const auto* op = node.op.as<Elementwise>();
  if (applies(&node, Function::clamp)) return std::max(std::abs(op->alpha), std::abs(op->beta)) <= largest_f16;
  return applies_any(node, {Function::sigmoid, Function::hard_sigmoid, Function::tanh, Function::erf, Function::sin,
                            Function::cos, Function::sign, Function::log});
}

/// A sum of a few branches is no larger than the same written with Add.
bool is_short_sum(const Reduce& reduce, const Shape& shape) {
  constexpr std::int64_t most_terms = 4;
  if (reduce.mode != Reduce::Mode::sum || reduce.axes.size() != 1 || !shape.has_rank()) return false;
  const std::int64_t terms = shape[normalise_axis(reduce.axes[0], shape.rank())];
  return terms >= 0 && terms <= most_terms;
}

/// Whether FP16 must not round what the node reads at that input.
Hazard demand_of(const Graph& graph, const Node& node, std::size_t input) {
  const Op& op = node.op;
  if (input == 0 && (op.is<MulticlassNms>() || op.is<NonMaxSuppression>() || op.is<PaddedNms>())) return Hazard::box;
  // Sampling operators take their coordinates as input 1.
  if (input == 1 && (op.name() == "GridSample" || op.name().starts_with("Roi"))) return Hazard::box;
  if (input == 1 && (op.is<Quantize>() || op.is<Dequantize>())) return Hazard::index;
  const bool truncates = op.is<Cast>() && is_integer(graph.dtype(node.output()));
  const bool rounds = applies_any(node, {Function::floor, Function::ceil, Function::round, Function::floor_div});
  return truncates || rounds || op.is_shape_input(input) ? Hazard::index : Hazard::none;
}

class Pinner {
 public:
  Pinner(const Graph& graph, bool is_specialised)
      : graph_(graph),
        is_specialised_(is_specialised),
        order_(graph.order()),
        pins_(graph.node_capacity()),
        carried_(graph.value_capacity()),
        is_fixed_(graph.node_capacity()),
        is_raw_(graph.node_capacity()) {
    for (const NodeId id : order_) follow_forwards(id);
    follow_backwards();
    pin_decoded_outputs();
  }

  const std::vector<NodeId>& order() const { return order_; }
  Hazard operator[](NodeId id) const { return pins_[index_of(id)]; }

 private:
  bool is_real(ValueId value) const { return value != ValueId::none && is_float(graph_.dtype(value)); }

  /// Whether input shapes alone decide the value, which makes it a constant of each plan.
  bool is_fixed(ValueId value) const {
    return value == ValueId::none || graph_.constant(value) ||
           (graph_.producer(value) != nullptr && is_fixed_[index_of(graph_[value].producer)]);
  }

  /// Whether the value is the caller's own numbers, which no layer has yet brought to a known scale.
  bool is_raw(ValueId value) const {
    if (!is_real(value) || graph_.constant(value)) return false;
    return graph_.producer(value) == nullptr || is_raw_[index_of(graph_[value].producer)];
  }

  void pin(NodeId id, Hazard why) {
    if (id != NodeId::none && !is_fixed_[index_of(id)]) pins_[index_of(id)] = std::max(pins_[index_of(id)], why);
  }

  /// The largest finite magnitude in a constant, or 0 if it is not to be read.
  double magnitude_of(ValueId value) {
    const Constant& constant = graph_.constant(value);
    if (!constant || !is_real(value)) return 0;
    if (constant.type().shape.count() == 1) {
      const double number = std::abs(scalar_of(graph_, value).value_or(0));
      return std::isfinite(number) ? number : 0;
    }
    if (is_specialised_ && (constant.is_deferred() || constant.type().shape.count() > Folder::trifle)) return 0;
    const auto [entry, is_new] = magnitudes_.try_emplace(value, 0);
    const Tensor floats = is_new ? constant.tensor().as(DType::f32) : Tensor(DType::f32, {0});
    for (const float x : floats.values<const float>()) {
      if (std::abs(x) > entry->second && std::isfinite(x)) entry->second = std::abs(x);
    }
    return entry->second;
  }

  Hazard hazard_of_constants(const Node& node) {
    if (is_product(node.op) && is_specialised_) return Hazard::none;
    Hazard hazard = Hazard::none;
    const bool is_epsilon = applies(&node, Function::add);
    for (const ValueId input : node.inputs) {
      const double magnitude = magnitude_of(input);
      if (magnitude > largest_f16) return Hazard::wide;
      if (is_epsilon && magnitude > 0 && magnitude < least_normal_f16 && graph_.shape(input).count() == 1) {
        hazard = Hazard::total;
      }
    }
    const double floor = applies(&node, Function::clamp) ? node.op.as<Elementwise>()->alpha : 0;
    return floor > 0 && floor < least_normal_f16 ? Hazard::total : hazard;
  }

  /// What the node itself gives rise to.
  Hazard hazard_of(const Node& node) {
    if (const Hazard hazard = hazard_of_constants(node); hazard != Hazard::none) return hazard;
    if (!is_real(node.output())) return Hazard::none;
    if (node.op.is<Range>()) return Hazard::index;
    if (node.op.is<Cast>() && is_integer(graph_.dtype(node.input(0))) && size_of(graph_.dtype(node.input(0))) > 1) {
      return Hazard::index;
    }
    const auto* reduce = node.op.as<Reduce>();
    if (reduce == nullptr) return node.op.is<Cumulative>() ? Hazard::total : Hazard::none;
    if (reduce->mode == Reduce::Mode::max || reduce->mode == Reduce::Mode::min) return Hazard::none;
    const bool stays_small = reduce->mode == Reduce::Mode::mean || is_short_sum(*reduce, graph_.extents(node.input(0)));
    return pin_terms(node.input(0)) || !stays_small ? Hazard::total : Hazard::none;
  }

  /// Pins the powers that a reduction adds up, with the subtraction of a mean before them.
  bool pin_terms(ValueId terms) {
    const Node* node = graph_.producer(terms);
    if (node == nullptr) return false;
    const bool is_square = applies(node, Function::mul) && node->input(0) == node->input(1);
    if (!is_square && !applies_any(*node, {Function::pow, Function::exp})) return false;
    pin(graph_[terms].producer, Hazard::total);
    if (const Node* centring = producer_of(graph_, node->input(0), Function::sub)) {
      pin(graph_[node->input(0)].producer, Hazard::total);
      if (graph_.producer_as<Reduce>(centring->input(1)) != nullptr)
        pin(graph_[centring->input(1)].producer, Hazard::total);
    }
    return true;
  }

  /// What reaches the node from its inputs. Whole numbers stop mattering once they meet ordinary activations.
  Hazard inherited(const Node& node) const {
    Hazard hazard = Hazard::none;
    bool meets_ordinary = false;
    for (const ValueId input : node.inputs) {
      if (!is_real(input)) continue;
      const Hazard carried = carried_[index_of(input)];
      if (is_fixed(input) && carried != Hazard::wide) continue;
      hazard = std::max(hazard, carried);
      meets_ordinary = meets_ordinary || carried == Hazard::none;
    }
    return hazard == Hazard::index && meets_ordinary ? Hazard::none : hazard;
  }

  bool passes_on(const Node& node, Hazard hazard) const {
    if (tames(node)) return false;
    if (hazard == Hazard::wide) return !applies(&node, Function::div) || !graph_.constant(node.input(1));
    if (hazard == Hazard::index) return is_pointwise(node.op) || node.op.is<Range>() || is_outer_product(node);
    // A total is of ordinary size again once it is divided or its root is taken, and an epsilon has done its work.
    const bool is_own = node.op.is<Reduce>() || node.op.is<Cumulative>();
    if (is_own || only_moves(node.op)) return true;
    const auto is_ordinary = [&](ValueId input) {
      return is_real(input) && !is_fixed(input) && carried_[index_of(input)] == Hazard::none;
    };
    if (applies_any(node, {Function::div, Function::sqrt, Function::rsqrt, Function::pow})) return false;
    return is_pointwise(node.op) &&
           std::ranges::count_if(node.inputs, is_ordinary) <= (inherited(node) == Hazard::none ? 1 : 0);
  }

  /// As of positions and frequencies, whose product is an angle.
  bool is_outer_product(const Node& node) const {
    const Shape& left = graph_.shape(node.input(0));
    return node.op.is<MatMul>() && left.rank() > 0 && left[-1] == 1;
  }

  /// Rounding values near 300 to FP16 would leave little of the differences that a normalisation magnifies.
  void pin_offset(NodeId id, const Node& norm) {
    constexpr double large = 100;
    const Node* source = graph_.producer(norm.input(0));
    if (source == nullptr) return;
    const std::optional<ConstantStep> step = constant_step(graph_, source);
    const ValueId offset = step && !step->scales() ? step->constant : source->input(2);
    if ((!step && !is_product(source->op)) || magnitude_of(offset) < large) return;
    pin(graph_[norm.input(0)].producer, Hazard::offset);
    pin(id, Hazard::offset);
  }

  void follow_forwards(NodeId id) {
    const Node& node = graph_[id];
    const bool folds =
        node.op.is<ShapeOf>() || std::ranges::all_of(node.inputs, [&](ValueId v) { return is_fixed(v); });
    is_fixed_[index_of(id)] = folds && !is_specialised_;
    is_raw_[index_of(id)] = !folds && is_pointwise(node.op) && std::ranges::all_of(node.inputs, [&](ValueId input) {
      return is_fixed(input) || is_raw(input);
    });
    // Attention adds its mask to scores that it holds in FP32 anyway.
    if (node.op.is<ShapeOf>() || node.op.is<Attention>()) return;
    if (node.op.is<LayerNorm>()) pin_offset(id, node);
    const Hazard own = hazard_of(node);
    const Hazard hazard = std::max(own, inherited(node));
    if (hazard == Hazard::none) return;
    pin(id, hazard);
    if (passes_on(node, hazard)) {
      for (const ValueId output : node.outputs) carried_[index_of(output)] = hazard;
    } else if (own == Hazard::wide && applies(&node, Function::div)) {
      pin(graph_[node.input(0)].producer, hazard);  // what needs so large a divisor is large
    }
  }

  /// Coordinates and future indices stay exact from the last layer that makes them.
  void follow_backwards() {
    std::vector<Hazard> demanded(graph_.value_capacity());
    for (auto id = order_.rbegin(); id != order_.rend(); ++id) {
      const Node& node = graph_[*id];
      Hazard passed = Hazard::none;
      for (const ValueId output : node.outputs) passed = std::max(passed, demanded[index_of(output)]);
      if (!is_pointwise(node.op)) passed = Hazard::none;
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (!is_real(node.inputs[i]) || is_fixed(node.inputs[i])) continue;
        const bool magnifies = i == 0 && node.op.is<LayerNorm>() && is_raw(node.input(0));
        const Hazard demand = magnifies ? Hazard::offset : std::max(passed, demand_of(graph_, node, i));
        demanded[index_of(node.inputs[i])] = std::max(demanded[index_of(node.inputs[i])], demand);
        pin(*id, demand);
      }
      pin(*id, passed);
    }
  }

  /// A detector that decodes its own boxes ends in arithmetic with a grid or anchors, and gives pixels.
  void pin_decoded_outputs() {
    std::vector<bool> in_tail(graph_.node_capacity());
    const auto stays_in_tail = [&](ValueId value) {
      return std::ranges::all_of(graph_[value].readers, [&](NodeId reader) {
        return in_tail[index_of(reader)] || graph_[reader].op.is<ShapeOf>();
      });
    };
    for (auto id = order_.rbegin(); id != order_.rend(); ++id) {
      in_tail[index_of(*id)] = is_pointwise(graph_[*id].op) && std::ranges::all_of(graph_[*id].outputs, stays_in_tail);
    }
    for (const NodeId id : order_) {
      const Node& node = graph_[id];
      const auto is_coordinate = [&](ValueId input) {
        if (!is_real(input)) return false;
        if (is_fixed(input)) return node.op.is<Elementwise>() && graph_.shape(input).count() != 1;
        return graph_.producer(input) != nullptr && (*this)[graph_[input].producer] == Hazard::box;
      };
      if (in_tail[index_of(id)] && std::ranges::any_of(node.inputs, is_coordinate)) pin(id, Hazard::box);
    }
  }

  const Graph& graph_;
  /// Then all that could fold has done so, and there is no time to read weights.
  bool is_specialised_;
  std::vector<NodeId> order_;
  std::vector<Hazard> pins_;
  std::vector<Hazard> carried_;
  std::vector<bool> is_fixed_;
  std::vector<bool> is_raw_;
  std::unordered_map<ValueId, float> magnitudes_;
};

}  // namespace

std::vector<Pinned> pin_for_fp16(Graph& graph) {
  const Pinner pins(graph, false);
  std::vector<Pinned> groups(reasons.size());
  std::set<std::string> seen;
  for (const NodeId id : pins.order()) {
    if (pins[id] == Hazard::none) continue;
    graph.set_keep_fp32(id, true);
    const auto index = static_cast<std::size_t>(pins[id]);
    groups[index].reason = reasons[index];
    const Origin& origin = graph[id].origin;
    std::string label = origin.names.empty() ? std::string(graph[id].op.name()) : origin.label();
    if (seen.insert(label).second) groups[index].layers.push_back(std::move(label));
  }
  std::erase_if(groups, [](const Pinned& group) { return group.layers.empty(); });
  return groups;
}

void pin_specialised(Graph& graph) {
  const Pinner pins(graph, true);
  for (const NodeId id : pins.order()) {
    const Node& node = graph[id];
    // Moving a pinned node's result must not round it.
    const auto is_pinned = [&](ValueId input) {
      const Node* source = graph.producer(input);
      return source != nullptr && source->keep_fp32 && is_float(graph.dtype(input));
    };
    // In FP16 a mask's minus infinity could not be told from a huge number, which leaves a masked row other than zero.
    const bool makes_mask = applies(&node, Function::where) && std::ranges::any_of(node.inputs, [&](ValueId input) {
                              return std::isinf(scalar_of(graph, input).value_or(0));
                            });
    if (pins[id] != Hazard::none || makes_mask ||
        (only_moves(node.op) && std::ranges::any_of(node.inputs, is_pinned))) {
      graph.set_keep_fp32(id, true);
    }
  }
}

}  // namespace ferrule
