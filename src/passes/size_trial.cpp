#include "passes/size_trial.hpp"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "ops/detection.hpp"
#include "ops/movement.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"
#include "ops/select.hpp"
#include "passes/match.hpp"

// NOLINTBEGIN(misc-no-recursion): subgraphs nest to a bounded depth.

namespace ferrule {
namespace {

bool is_same_list(const Constant& a, const Constant& b) {
  return a && b && !is_float(a.type().dtype) && a.type().shape.count() <= longest_partial && a.id() == b.id();
}

bool finds_positions(const Op& op) {
  return op.is<ArgReduce>() || op.is<TopK>() || op.is<NonZero>() || op.is<NonMaxSuppression>() || op.is<ArgMaxPool>();
}

/// An axis that is as long as an input's at both sizes is taken to be that axis.
void inherit_margins(const Twins& input, Twins& result) {
  for (int axis = 0; axis < result.shape().rank(); ++axis) {
    for (int source = 0; result.changes(axis) && source < input.shape().rank(); ++source) {
      if (input.changes(source) && input.shape()[source] == result.shape()[axis] &&
          input.other.type.shape[source] == result.other.type.shape[axis]) {
        result.margins[axis] = input.margins[source];
      }
    }
  }
}

void follow_concat(const std::vector<const Twins*>& parts, int axis, Twins& result) {
  std::int64_t inner = 0;
  for (const Twins* part : parts)
    inner = std::gcd(inner, part->changes(axis) ? part->margins[axis].inner : part->shape()[axis]);
  result.margins[axis] = {1, inner};
}

/// Completes what is known of a result beyond its facts.
void follow(const Op& op, const std::vector<const Twins*>& inputs, Twins& result) {
  result.is_derived = !is_same_list(result.declared.constant, result.other.constant);
  const bool carries_positions = op.is<Elementwise>() || op.is<Cast>();
  for (const Twins* input : inputs) {
    if (input == nullptr) continue;
    inherit_margins(*input, result);
    result.holds_data |= input->holds_data && !op.is<ShapeOf>();
    result.holds_positions |= input->holds_positions && (carries_positions || input == inputs[0]);
  }
  const Twins& data = inputs[0] != nullptr ? *inputs[0] : result;
  if (finds_positions(op)) result.holds_positions = data.changes() && is_integer(result.declared.type.dtype);
  if (!result.shape().is_concrete() || !data.shape().is_concrete() || result.shape().count() == 0) return;
  if (only_reshapes(op) && result.changes()) follow_reshape(data, result);
  if (const auto* concat = op.as<Concat>()) {
    const int axis = normalise_axis(concat->axis, result.shape().rank());
    if (result.changes(axis)) follow_concat(inputs, axis, result);
  }
  if (const auto* reduce = op.as<Reduce>(); reduce != nullptr && reduce->mode == Reduce::Mode::sum) {
    const std::int64_t terms = data.shape().count() / result.shape().count();
    if (data.other.type.shape.count() != terms * result.other.type.shape.count()) result.terms = terms;
  }
}

std::vector<Fact> facts_of(const std::vector<Twins>& inputs, Fact Twins::* size) {
  std::vector<Fact> facts;
  facts.reserve(inputs.size());
  for (const Twins& input : inputs) facts.push_back(input.*size);
  return facts;
}

/// What the trials of a graph and of its subgraphs share.
struct Findings {
  const Error& refusal;
  bool is_given = false;
  Folder folder{Folder::Purpose::plan};
  std::set<std::int64_t> input_extents;
  std::set<std::int64_t> extents;

  [[noreturn]] void refuse(std::string place, std::string_view how) const {
    Error error = refusal;
    error.message += join(", as it ", how);
    error.places.push_back(std::move(place));
    throw Exception(error);
  }
};

void note_extents(const Twins& value, std::set<std::int64_t>& extents) {
  for (int axis = 0; axis < value.shape().rank(); ++axis) {
    if (value.changes(axis) && value.shape()[axis] > 1) extents.insert(value.shape()[axis]);
  }
}

class Trial {
 public:
  Trial(const Graph& graph, const std::vector<Twins>& inputs, Findings& findings)
      : graph_(graph),
        findings_(findings),
        declared_(graph, facts_of(inputs, &Twins::declared), findings.folder),
        other_(graph, facts_of(inputs, &Twins::other), findings.folder) {
    for (std::size_t i = 0; i < inputs.size(); ++i) values_[graph.inputs()[i].value] = inputs[i];
  }

  /// False if the graph does not take one of the sizes.
  bool run() {
    return std::ranges::all_of(graph_.order(), [&](NodeId id) { return visit(graph_[id]); });
  }

  /// Anchors and grids that a model hands to its caller meet no other tensor.
  void check_outputs() {
    for (const Port& output : graph_.outputs()) {
      const Twins& value = twins(output.value);
      const auto is_sized = [&](std::int64_t extent) { return findings_.extents.contains(extent); };
      if (!value.is_fixed() || std::ranges::none_of(value.shape(), is_sized)) continue;
      findings_.refuse(join("at output ", quote(output.name)), join("is a constant of the shape ", value.shape()));
    }
  }

 private:
  Twins& twins(ValueId value) {
    const auto [entry, is_new] = values_.try_emplace(value);
    if (is_new) {
      entry->second.declared = declared_.result()[declared_[value]];
      entry->second.other = other_.result()[other_[value]];
    }
    return entry->second;
  }

  /// The error, if the node does not take its inputs.
  static std::optional<Error> copy(Copier& copier, const Node& node) {
    try {
      copier.copy(node);
    } catch (const Exception& exception) {
      if (exception.error().code == ErrorCode::internal) throw;
      return exception.error();
    }
    return std::nullopt;
  }

  bool visit(const Node& node) {
    std::vector<const Twins*> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(input != ValueId::none ? &twins(input) : nullptr);
    const bool is_derived =
        std::ranges::any_of(inputs, [](const Twins* in) { return in != nullptr && in->is_derived; });
    if (copy(declared_, node)) return false;
    if (is_derived) at_place([&] { return node.place(); }, [&] { visit_subgraphs(node, inputs); });
    if (const std::optional<Error> error = copy(other_, node)) {
      const auto is_table = [](const Twins* in) { return in != nullptr && !in->is_derived && in->shape().count() > 1; };
      const bool has_subgraph = node.op.is<If>() || node.op.is<Loop>();
      if (error->code != ErrorCode::invalid_shape || has_subgraph || std::ranges::none_of(inputs, is_table))
        return false;
      findings_.refuse(node.place(), "has an operand that fits no other size");
    }
    if (!is_derived) return true;
    for (const ValueId output : node.outputs) {
      follow(node.op, inputs, twins(output));
      note_extents(twins(output), findings_.extents);
    }
    const std::string how =
        baked_size({node.op, node.origin, inputs, twins(node.output()), findings_.input_extents, findings_.extents});
    // DetectNet's stated grid cuts off only a taller image.
    if (!how.empty() && node.op.is<ClusterBoxes>() && !findings_.is_given) return false;
    if (!how.empty()) findings_.refuse(node.place(), how);
    return true;
  }

  void visit_subgraphs(const Node& node, const std::vector<const Twins*>& inputs) {
    const auto* choice = node.op.as<If>();
    const auto* loop = node.op.as<Loop>();
    if (choice == nullptr && loop == nullptr) return;
    std::vector<Twins> passed;
    for (std::size_t i = 0; loop != nullptr && i < 2; ++i) {
      const Fact counter{.type = {i == 0 ? DType::i64 : DType::boolean, {}}};
      passed.push_back({counter, counter});
    }
    for (std::size_t i = loop != nullptr ? 2 : 1; i < inputs.size(); ++i) passed.push_back(*inputs[i]);
    if (loop != nullptr) {
      // A carried value is a constant only on the first trip.
      for (Twins& state : std::span(passed).subspan(2, loop->carried)) {
        state.declared = {.type = state.declared.type};
        state.other = {.type = state.other.type};
        state.is_derived = state.holds_data = true;
      }
      Trial(*loop->body, passed, findings_).run();
      return;
    }
    const std::optional<double> taken = uniform_value(inputs[0]->other.constant);
    for (const bool side : {true, false}) {
      if (!taken || (*taken != 0) == side) Trial(choice->branch(side), passed, findings_).run();
    }
  }

  const Graph& graph_;
  Findings& findings_;
  Copier declared_;
  Copier other_;
  std::unordered_map<ValueId, Twins> values_;
};

}  // namespace

bool Twins::changes(int axis) const {
  const Shape& then = other.type.shape;
  return shape().rank() == then.rank() && is_known(shape()[axis]) && is_known(then[axis]) &&
         shape()[axis] != then[axis];
}

bool Twins::changes() const {
  for (int axis = 0; axis < shape().rank(); ++axis) {
    if (changes(axis)) return true;
  }
  return false;
}

bool try_sizes(const Graph& graph, const Types& declared, const Types& other, bool is_given, const Error& refusal) {
  Findings findings{refusal, is_given};
  std::vector<Twins> inputs;
  for (std::size_t i = 0; i < declared.size(); ++i) {
    inputs.push_back({{.type = declared[i]}, {.type = other[i]}, declared[i] != other[i], true});
    note_extents(inputs.back(), findings.input_extents);
  }
  findings.extents = findings.input_extents;
  Trial trial(graph, inputs, findings);
  if (!trial.run()) return false;
  trial.check_outputs();
  return true;
}

}  // namespace ferrule

// NOLINTEND(misc-no-recursion)
