// Conditions become If, and loops Loop, unless there is a way to do without.
#include "ops/control.hpp"

#include <algorithm>

#include "import/tensorflow/frame.hpp"
#include "ops/placeholder.hpp"

namespace ferrule::tensorflow {
namespace {

/// Adds `op`, or a Placeholder if some of its subgraphs or inputs could not be lowered.
ValueIds add_unless_faulty(Builder& b, const Op& op, ValueIds inputs, const ValueIds& faults, std::size_t outputs) {
  const bool is_blocked = std::ranges::any_of(inputs, [&](ValueId input) { return b.is_placeholder(input); });
  if (faults.empty() && !is_blocked) return b.add_all(op, std::move(inputs));
  inputs.insert(inputs.end(), faults.begin(), faults.end());
  return b.add_all(Placeholder{.reason = Placeholder::Reason::blocked, .outputs = static_cast<std::int64_t>(outputs)},
                   inputs);
}

/// Lowers one side of some merges on `sheet`.
ValueIds lower_side(Scope& scope, Sheet& sheet, std::span<const std::size_t> merges, bool side) {
  const Structure& structure = scope.structure();
  const int depth = structure.region(structure[merges.front()].region).depth;
  std::size_t region = no_node;
  Edges edges;
  for (const std::size_t merge : merges) {
    edges.push_back(structure.input({merge}, side ? 1 : 0));
    const std::size_t own = structure[edges.back().node].region;
    if (structure.region(own).depth > depth) region = own;
  }
  return Scope(scope, sheet, region).demand(edges);
}

ValueIds lower_condition(Scope& scope, std::span<const std::size_t> merges) {
  Builder& b = scope.builder();
  const ValueId predicate = scope.value(scope.structure().input({merges.front()}, 2));
  if (const Tensor known = b.known(predicate); known.count() == 1) {
    return lower_side(scope, scope.sheet(), merges, read_reals(known)[0] != 0);
  }
  Sheet if_true(&scope.sheet());
  Sheet if_false(&scope.sheet());
  const ValueIds true_values = lower_side(scope, if_true, merges, true);
  // Both branches take the same inputs.
  for (const ValueId value : if_true.captured()) if_false.capture(value);
  const ValueIds false_values = lower_side(scope, if_false, merges, false);
  for (const ValueId value : if_false.captured()) if_true.capture(value);
  if (std::ranges::any_of(true_values, [&](ValueId value) { return if_true.list(value); })) {
    refuse_feature("a list of tensors as the result of a condition");
  }
  ValueIds inputs = if_true.captured();
  inputs.insert(inputs.begin(), b.cast(predicate, DType::boolean));
  ValueIds faults;
  const If op{if_true.close(true_values, faults), if_false.close(false_values, faults)};
  return add_unless_faulty(b, op, inputs, faults, merges.size());
}

/// Builds one Loop.
class LoopLowering {
 public:
  LoopLowering(Frame& frame, const Edges& wanted)
      : frame_(frame),
        structure_(frame.outer().structure()),
        outside_(frame.outer().sheet()),
        body_(&outside_),
        trip_(frame.outer(), body_, frame.region()) {
    Graph& graph = body_.builder().graph();
    graph.add_input("trip", {DType::i64, {}});
    goes_on_ = graph.add_input("condition", {DType::boolean, {}});
    for (const std::size_t node : frame.live_variables(wanted)) declare(node);
  }

  /// The last value of each variable, by its site.
  std::map<std::size_t, ValueId> run() {
    lower_body();
    Builder& b = outside_.builder();
    const bool is_counted = frame_.trips() != ValueId::none;
    const Edge condition = structure_.region(frame_.region()).condition;
    ValueIds inputs{frame_.trips(), is_counted ? ValueId::none : frame_.first_trip().demand({condition})[0]};
    ValueIds outputs{is_counted ? goes_on_ : next_condition(condition)};
    for (const Variable& variable : variables_) {
      if (variable.form == Form::stacked) continue;
      inputs.push_back(variable.first);
      outputs.push_back(variable.next);
    }
    const std::int64_t carried = std::ssize(inputs) - 2;
    for (const Variable& variable : variables_) {
      if (variable.form == Form::stacked) outputs.insert(outputs.end(), {variable.next, variable.index});
    }
    inputs.insert(inputs.end(), body_.captured().begin(), body_.captured().end());
    ValueIds faults;
    const Loop op{body_.close(outputs, faults), carried};
    const ValueIds results = add_unless_faulty(b, op, inputs, faults, outputs.size() - 1);
    return last_values(results, static_cast<std::size_t>(carried));
  }

 private:
  /// How a variable goes round the loop.
  enum class Form : std::uint8_t {
    tensor,
    list,     ///< as its stacked elements
    joined,   ///< as all that has been written, joined along the first axis
    stacked,  ///< not at all: the Loop stacks each trip's value and index
  };
  struct Variable {
    std::size_t node = 0;
    Form form = Form::tensor;
    Edge write;
    /// Outside the body.
    ValueId first = ValueId::none;
    /// Inside it.
    ValueId current = ValueId::none;
    ValueId next = ValueId::none;
    ValueId index = ValueId::none;
  };

  bool is_only_joined(std::size_t node) const {
    bool is_joined = false;
    for (const std::size_t exit : structure_[node].readers) {
      if (structure_[exit].role != Site::Role::exit) continue;
      for (const std::size_t reader : structure_[exit].readers) {
        is_joined = structure_.op({reader}) == "TensorArrayConcatV3" || structure_.op({reader}) == "TensorListConcatV2";
        if (!is_joined) return false;
      }
    }
    return is_joined;
  }

  void declare(std::size_t node) {
    Variable variable{.node = node, .write = frame_.only_write(node), .first = frame_.initial(node)};
    Builder& b = outside_.builder();
    const List* list = outside_.list(variable.first);
    TensorType type = b.graph().type(variable.first);
    if (variable.write) {
      const bool is_joined = is_only_joined(node) && frame_.is_counter(structure_.input(variable.write, 1));
      variable.form = is_joined ? Form::joined : Form::stacked;
      type = {list->element.dtype, Shape::unranked()};
    } else if (list != nullptr) {
      variable.form = Form::list;
      variable.first = list_elements(b, *list);
      type = b.graph().type(variable.first);
    }
    // Extents may change from trip to trip, but the length of a shape gives a rank.
    if (type.shape.has_rank() && !(is_integer(type.dtype) && type.shape.rank() == 1 && type.shape[0] > 0)) {
      type.shape = Shape::filled(type.shape.rank(), unknown_extent);
    }
    if (variable.form != Form::stacked) {
      variable.current = body_.builder().graph().add_input(join("carried ", node), type);
    }
    if (b.is_placeholder(variable.first)) {
      variable.current = body_.builder().add(Placeholder{.reason = Placeholder::Reason::blocked}, {variable.current});
    }
    variables_.push_back(variable);
  }

  void bind(Scope& scope, const Variable& variable, ValueId value) {
    if (variable.form == Form::tensor) scope.bind(variable.node, {value});
    if (variable.form != Form::list) return;
    const List& first = *outside_.list(frame_.initial(variable.node));
    const ValueId size = body_.builder().extent(value, 0);
    scope.bind(variable.node,
               {body_.add_list({.elements = value, .size = size, .element = first.element, .grows = first.grows})});
  }

  void lower_body() {
    Edges edges;
    for (const Variable& variable : variables_) {
      bind(trip_, variable, variable.current);
      if (variable.write) edges.push_back(structure_.input(variable.write, 1));
      edges.push_back(variable.write ? structure_.input(variable.write, 2) : structure_.input({variable.node}, 1));
    }
    const ValueIds values = trip_.demand(edges);
    auto value = values.begin();
    Builder& b = body_.builder();
    for (Variable& variable : variables_) {
      if (variable.write) variable.index = *value++;
      variable.next = *value++;
      if (const List* list = body_.list(variable.next)) variable.next = list_elements(b, *list);
      if (variable.form != Form::joined || b.is_placeholder(variable.next)) continue;
      variable.first = nothing_joined(variable);
      variable.next = b.concat({variable.current, variable.next});
    }
  }

  ValueId nothing_joined(const Variable& variable) {
    TensorType type = outside_.list(frame_.initial(variable.node))->element;
    const auto is_usable = [](const Shape& shape) {
      return shape.rank() > 0 && std::all_of(shape.begin() + 1, shape.end(), is_known);
    };
    if (!is_usable(type.shape)) type.shape = body_.builder().graph().shape(variable.next);
    if (!is_usable(type.shape)) refuse_feature("joining a list whose elements' shape is unknown");
    type.shape[0] = 0;
    return outside_.builder().constant(Tensor(type));
  }

  ValueId next_condition(Edge condition) {
    Scope next(frame_.outer(), body_, frame_.region());
    for (const Variable& variable : variables_) bind(next, variable, variable.next);
    return next.demand({condition})[0];
  }

  std::map<std::size_t, ValueId> last_values(const ValueIds& results, std::size_t first_stack) {
    std::map<std::size_t, ValueId> last;
    std::size_t carried = 0;
    std::size_t stack = first_stack;
    for (const Variable& variable : variables_) {
      const ValueId value = results[variable.form == Form::stacked ? stack++ : carried++];
      const ValueId indices = variable.form == Form::stacked ? results[stack++] : ValueId::none;
      const bool is_list = variable.form != Form::tensor && !outside_.builder().is_placeholder(value);
      last[variable.node] = is_list ? outside_.add_list(last_list(variable, value, indices)) : value;
    }
    return last;
  }

  List last_list(const Variable& variable, ValueId value, ValueId indices) {
    List list = *outside_.list(frame_.initial(variable.node));
    if (variable.form != Form::stacked) {
      (variable.form == Form::joined ? list.joined : list.elements) = value;
      return list;
    }
    Builder& b = outside_.builder();
    const Edge index = structure_.input(variable.write, 1);
    if (frame_.is_counter(index)) return frame_.filled_list(variable.node, value);
    if (!frame_.is_uniform(index)) return scatter_into(b, list, indices, value);
    return scatter_into(b, list, b.slice(indices, 0, -1, to_the_end), b.slice(value, 0, -1, to_the_end));
  }

  Frame& frame_;
  const Structure& structure_;
  Sheet& outside_;
  Sheet body_;
  Scope trip_;
  ValueId goes_on_ = ValueId::none;
  std::vector<Variable> variables_;
};

/// The last values of those of `wanted` that are lists whose elements can all be computed at once.
std::map<std::size_t, ValueId> batched_lists(Frame& frame, const Edges& wanted) {
  if (frame.trips() == ValueId::none) return {};
  const Structure& structure = frame.outer().structure();
  std::vector<std::size_t> variables;
  Edges written;
  for (const Edge variable : wanted) {
    const Edge write = frame.only_write(variable.node);
    if (!write || !frame.is_counter(structure.input(write, 1))) continue;
    variables.push_back(variable.node);
    written.push_back(structure.input(write, 2));
  }
  const ValueIds batches = batch_trips(frame, written);
  std::map<std::size_t, ValueId> last;
  for (std::size_t i = 0; i < batches.size(); ++i) {
    if (batches[i] == ValueId::none) continue;
    const bool is_faulty = frame.outer().builder().is_placeholder(batches[i]);
    last[variables[i]] =
        is_faulty ? batches[i] : frame.outer().sheet().add_list(frame.filled_list(variables[i], batches[i]));
  }
  return last;
}

}  // namespace

ValueIds lower_merges(Scope& scope, std::span<const std::size_t> merges) {
  const auto has_side = [&](std::size_t merge, std::size_t side) {
    return bool{scope.structure().input({merge}, side)};
  };
  const auto has_both = [&](std::size_t merge) { return has_side(merge, 0) && has_side(merge, 1); };
  std::vector<std::size_t> whole;
  std::ranges::copy_if(merges, std::back_inserter(whole), has_both);
  const ValueIds chosen = whole.empty() ? ValueIds() : lower_condition(scope, whole);
  auto next = chosen.begin();
  ValueIds values;
  // Where a tool has cut one side away, the other is the one to take.
  for (const std::size_t& merge : merges) {
    values.push_back(has_both(merge) ? *next++ : lower_side(scope, scope.sheet(), {&merge, 1}, has_side(merge, 1))[0]);
  }
  return values;
}

ValueIds lower_exits(Scope& scope, std::span<const std::size_t> exits) {
  const Structure& structure = scope.structure();
  const auto changes = [&](std::size_t exit) {
    const std::size_t source = structure[structure.input({exit}, 0).node].region;
    return structure.region(source).depth > structure.region(structure[exit].region).depth;
  };
  Edges wanted;
  for (const std::size_t exit : exits) {
    if (!changes(exit)) continue;
    wanted.push_back(structure.input({exit}, 0));
    require(structure[wanted.back().node].role == Site::Role::variable, "an exit must end one of its loop's variables");
  }
  std::map<std::size_t, ValueId> last;
  if (!wanted.empty()) {
    Frame frame(scope, wanted);
    last = batched_lists(frame, wanted);
    std::erase_if(wanted, [&](Edge variable) { return last.contains(variable.node); });
    if (!wanted.empty()) last.merge(LoopLowering(frame, wanted).run());
  }
  ValueIds values;
  for (const std::size_t exit : exits) {
    const Edge source = structure.input({exit}, 0);
    values.push_back(changes(exit) ? last.at(source.node) : scope.value(source));
  }
  return values;
}

}  // namespace ferrule::tensorflow
