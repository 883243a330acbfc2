// An exporter that is given one batch size writes it into shapes, indices and constants. So the graph is copied for
// the declared batch and the new one side by side, and each tensor must come out as its twin stretched along one axis.
#include "passes/batch.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "ops/attention.hpp"
#include "ops/convolution.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/pool.hpp"
#include "ops/quantise.hpp"
#include "ops/recurrence.hpp"
#include "ops/reshape.hpp"
#include "ops/resize.hpp"
#include "ops/sequence.hpp"
#include "ops/views.hpp"
#include "passes/match.hpp"
#include "passes/new_sizes.hpp"

namespace ferrule {
namespace {

/// Where a tensor has the batch: its `axis` runs over [outer, batch, whatever remains].
struct Place {
  int axis = -1;
  std::int64_t outer = 1;

  explicit operator bool() const { return axis >= 0; }
  friend bool operator==(const Place&, const Place&) = default;
};

bool broadcasts(const Op& op) {
  return op.is<Elementwise>() || op.is<MatMul>() || op.is<LayerNorm>() || op.is<Attention>();
}

/// Thrown where the supposed batch turns out to be the steps of a sequence.
struct IsTime {};

struct NewRows {
  std::int64_t declared = 0;
  std::int64_t batch = 0;
  /// Of the graph's first input that has the batch.
  int axis = 0;
  Folder& folder;
};

/// An input of a subgraph, at the declared batch and at the new one.
struct Passed {
  Fact twin;
  Fact fact;
  Place place;
};

// NOLINTBEGIN(misc-no-recursion): subgraphs nest to a bounded depth.

class Rebatcher {
 public:
  /// Unless it `mends`, a node that would need other constants is refused.
  Rebatcher(const Graph& graph, Copier& twin, Copier& copier, const NewRows& rows, bool mends)
      : graph_(graph),
        twin_(twin),
        copier_(copier),
        declared_(rows.declared),
        batch_(rows.batch),
        axis_(rows.axis),
        folder_(rows.folder),
        mends_(mends),
        places_(graph.value_capacity()) {}

  void mark_input(ValueId value, Place where) { places_[index_of(value)] = where; }

  void copy(const Node& node) {
    twin_.copy(node);
    follow(node);
  }

 private:
  /// Copies a node that the twin has.
  void follow(const Node& node) {
    if (node.op.is<ShapeOf>() || std::ranges::none_of(node.inputs, [&](ValueId input) { return bool{place(input)}; })) {
      return copier_.copy(node);
    }
    if (only_reshapes(node.op) && place(node.input(0))) return copy_reshape(node);
    if (node.op.is<Recurrence>() && place(node.input(0)).axis == 0 && declared_ > 1) throw IsTime{};
    if (mixes_rows(node)) refuse(node, "works across the batch axis");
    at_place([&] { return node.place(); }, [&] { check_subgraphs(node); });
    try {
      copier_.define(node, copier_.add(node, node.op, mended_inputs(node)));
    } catch (const Exception& exception) {
      if (exception.error().code != ErrorCode::invalid_shape) throw;
      refuse(node, join("does not fit another (", exception.error().message, ")"));
    }
    for (const ValueId output : node.outputs) places_[index_of(output)] = place_of_result(node, output);
  }

  Place place(ValueId value) const { return value == ValueId::none ? Place{} : places_[index_of(value)]; }
  const Shape& twin_shape(ValueId value) const { return twin_.result().shape(twin_[value]); }
  const Shape& new_shape(ValueId value) const { return copier_.result().shape(copier_[value]); }

  [[noreturn]] void refuse(const Node& node, std::string_view how) const {
    if (axis_ != 0) {
      throw Exception({ErrorCode::invalid_shape,
                       join("an input's axis ", axis_, " cannot be ", batch_,
                            " long, even as a batch: this node fixes it at ", declared_, ", as it ", how),
                       {node.place()},
                       "give the declared extent, or export the model with that axis dynamic"});
    }
    throw Exception(
        {ErrorCode::invalid_shape,
         join("a batch of ", batch_, " cannot run: this node fixes the batch at ", declared_, ", as it ", how),
         {node.place()},
         join("run batches of ", declared_, ", or export the model with a dynamic batch axis")});
  }

  Shape stretched(Shape shape, int axis) const {
    shape[axis] = checked_product(shape[axis] / declared_, batch_);
    return shape;
  }

  /// The axis along which `shape` is its twin stretched, or -1.
  int stretched_axis(const Shape& twin, const Shape& shape) const {
    for (int axis = 0; axis < twin.rank() && twin.is_concrete(); ++axis) {
      if (twin[axis] % declared_ == 0 && stretched(twin, axis) == shape) return axis;
    }
    return -1;
  }

  Place place_of_result(const Node& node, ValueId output) const {
    const Shape& twin = twin_shape(output);
    if (twin.count() == 0) return {};
    if (!twin.is_concrete()) refuse(node, "gives a number of results that depends on all the rows together");
    Place result{stretched_axis(twin, new_shape(output)), 0};
    for (const ValueId input : node.inputs) {
      const Place own = place(input);
      if (!result || !own) continue;
      // The new batch may by chance equal an extent that it is broadcast against.
      const bool is_aligned = twin_shape(input).rank() - own.axis == twin.rank() - result.axis;
      if (broadcasts(node.op) && !is_aligned) refuse(node, "would pair the rows wrongly");
      if (twin_shape(input)[own.axis] != twin[result.axis]) continue;
      if (result.outer != 0 && result.outer != own.outer) refuse(node, "would pair the rows wrongly");
      result.outer = own.outer;
    }
    if (result.outer == 0) refuse(node, join("would give ", new_shape(output), " in the place of ", twin));
    return result;
  }

  /// The axis of input 0 along which the node combines or moves elements, or -1.
  int working_axis(const Node& node) const {
    const int rank = twin_shape(node.input(0)).rank();
    if (node.op.is<Cumulative>()) {
      const std::optional<Integers> axis = integers_of(twin_.result(), twin_[node.input(1)]);
      return axis && !axis->empty() ? normalise_axis(axis->front(), rank) : place(node.input(0)).axis;
    }
    for (const Attribute& attribute : node.op.attributes()) {
      const auto* axis = std::get_if<std::int64_t>(&attribute.data);
      if (axis != nullptr && attribute.name == "axis") return static_cast<int>(*axis < 0 ? *axis + rank : *axis);
    }
    return -1;
  }

  bool reverses(const Node& slice, int axis) const {
    const auto list = [&](std::size_t i) {
      return integers_of(twin_.result(), twin_[slice.input(i)]).value_or(Integers{});
    };
    const Integers axes = list(3);
    const Integers steps = list(4);
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const int rank = twin_shape(slice.input(0)).rank();
      if (steps[i] < 0 && (i < axes.size() ? normalise_axis(axes[i], rank) : static_cast<int>(i)) == axis) return true;
    }
    return false;
  }

  /// What the shapes of the results cannot show.
  bool mixes_rows(const Node& node) const {
    const Op& op = node.op;
    if (op.is<Concat>()) {
      return std::ranges::any_of(node.inputs, [&](ValueId part) { return place(part).axis == working_axis(node); });
    }
    const int axis = place(node.input(0)).axis;
    if (axis < 0) return false;
    if (op.is<Attention>()) return place(node.input(1)).axis > 1;
    if ((op.is<Quantize>() || op.is<Dequantize>()) && twin_shape(node.input(1)).rank() == 0) return false;
    // A convolution itself refuses other channels.
    if (op.is<Conv>() || op.is<ConvTranspose>()) return axis > 1;
    if (op.is<Pool>() || op.is<LocalResponseNorm>()) return axis != 0;
    if (op.is<Recurrence>()) return axis != 1;
    if (op.is<LayerNorm>()) return axis >= working_axis(node);
    if (op.is<Slice>()) return reverses(node, axis);
    if (op.is<ScatterND>()) return axis < twin_shape(node.input(1))[-1];
    if (const auto* gather = op.as<GatherND>()) {
      return axis >= gather->batch_axes && axis < gather->batch_axes + twin_shape(node.input(1))[-1];
    }
    return axis == working_axis(node) || (op.is<ScatterElements>() && !place(node.input(1)));
  }

  Passed passed(ValueId value) const {
    return {twin_.result()[twin_[value]], copier_.result()[copier_[value]], place(value)};
  }

  /// A subgraph stays as it is written, so it must keep the rows apart by itself. Gives its outputs, or nothing if it
  /// does not take these inputs even at the declared batch, as a branch that is not taken need not.
  std::vector<Passed> check_subgraph(const Graph& graph, const std::vector<Passed>& inputs) const {
    std::vector<Fact> twin_facts;
    std::vector<Fact> facts;
    for (const Passed& input : inputs) {
      twin_facts.push_back(input.twin);
      facts.push_back(input.fact);
    }
    Copier twin(graph, twin_facts, folder_);
    Copier copier(graph, facts, folder_);
    Rebatcher inner(graph, twin, copier, {declared_, batch_, axis_, folder_}, false);
    for (std::size_t i = 0; i < inputs.size(); ++i) inner.mark_input(graph.inputs()[i].value, inputs[i].place);
    for (const NodeId id : graph.order()) {
      try {
        twin.copy(graph[id]);
      } catch (const Exception& exception) {
        if (exception.error().code != ErrorCode::invalid_shape && exception.error().code != ErrorCode::bad_index) throw;
        return {};
      }
      inner.follow(graph[id]);
    }
    std::vector<Passed> outputs;
    for (const Port& output : graph.outputs()) outputs.push_back(inner.passed(output.value));
    return outputs;
  }

  /// A state that all rows share at first may hold the batch after a trip, and pass it to another after the next.
  void check_loop(const Node& node, const Loop& loop) const {
    if (place(node.input(0)) || place(node.input(1))) refuse(node, "makes as many trips for every row");
    const Fact trip{.type = {DType::i64, {}}};
    const Fact condition{.type = {DType::boolean, {}}};
    std::vector<Passed> inputs{{trip, trip, {}}, {condition, condition, {}}};
    for (std::size_t i = 2; i < node.inputs.size(); ++i) inputs.push_back(passed(node.inputs[i]));
    const std::span states = std::span(inputs).subspan(2, loop.carried);
    for (bool has_spread = true; has_spread;) {
      for (Passed& state : states) state = {{.type = state.twin.type}, {.type = state.fact.type}, state.place};
      const std::vector<Passed> outputs = check_subgraph(*loop.body, inputs);
      has_spread = false;
      for (std::size_t i = 0; i < states.size() && !outputs.empty(); ++i) {
        const Passed& next = outputs[1 + i];
        if (states[i].place && next.place && states[i].place != next.place) refuse(node, "would pair the rows wrongly");
        if (states[i].place || !next.place) continue;
        states[i] = next;
        has_spread = true;
      }
    }
  }

  void check_subgraphs(const Node& node) const {
    if (const auto* loop = node.op.as<Loop>()) return check_loop(node, *loop);
    const auto* choice = node.op.as<If>();
    if (choice == nullptr) return;
    std::vector<Passed> captures;
    for (std::size_t i = 1; i < node.inputs.size(); ++i) captures.push_back(passed(node.inputs[i]));
    const std::optional<double> taken = scalar_of(copier_.result(), copier_[node.input(0)]);
    for (const bool side : {true, false}) {
      if (!taken || (*taken != 0) == side) check_subgraph(choice->branch(side), captures);
    }
  }

  /// A part that all rows share, such as a class token, is repeated for each.
  void share_parts(const Node& node, ValueIds& parts) {
    const int axis = place(*std::ranges::find_if(node.inputs, [&](ValueId part) { return bool{place(part)}; })).axis;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Shape& shape = new_shape(node.inputs[i]);
      if (place(node.inputs[i]) || declared_ != 1 || !shape.is_concrete() || shape[axis] != 1) continue;
      parts[i] = copier_.add(node, Expand{}, {parts[i], copier_.constant(shape_tensor(stretched(shape, axis)))})[0];
    }
  }

  /// Target extents that repeat the declared batch take the new one.
  void resize_batch(const Node& node, const Resize& resize, ValueIds& inputs) {
    const int axis = place(node.input(0)).axis;
    const Shape& twin = twin_shape(node.input(0));
    std::optional<Integers> sizes = integers_of(copier_.result(), inputs[1]);
    if (axis < 0 || !sizes || !is_integer(graph_.dtype(node.input(1))) || resize.aspect != Resize::Aspect::stretch)
      return;
    for (std::size_t i = 0; i < sizes->size(); ++i) {
      const int own = resize.axes.empty() ? static_cast<int>(i) : normalise_axis(resize.axes[i], twin.rank());
      if (own == axis && (*sizes)[i] == twin[axis]) (*sizes)[i] = new_shape(node.input(0))[axis];
    }
    inputs[1] = copier_.constant(integer_tensor(*sizes));
  }

  ValueIds mended_inputs(const Node& node) {
    ValueIds inputs = copier_.inputs_of(node);
    if (!mends_) return inputs;
    if (node.op.is<Concat>()) share_parts(node, inputs);
    if (const auto* resize = node.op.as<Resize>()) resize_batch(node, *resize, inputs);
    return inputs;
  }

  /// Where a reshape may leave the batch, the likeliest first. With a batch of 1 there is often a choice.
  std::vector<Place> places_after_reshape(const Node& node) const {
    const Place before = place(node.input(0));
    const Shape& target = twin_shape(node.output());
    const std::int64_t ahead = extent_product(twin_shape(node.input(0)), 0, before.axis) * before.outer;
    std::vector<Place> found;
    for (int axis = 0; axis < target.rank() && target.count() > 0; ++axis) {
      const std::int64_t prefix = extent_product(target, 0, axis);
      if (ahead % prefix == 0 && target[axis] % (ahead / prefix * declared_) == 0)
        found.push_back({axis, ahead / prefix});
    }
    std::ranges::stable_sort(found, {}, [&](const Place& choice) {
      return std::tuple(target[choice.axis] != declared_, choice.axis == target.rank() - 1, choice.outer);
    });
    return found;
  }

  /// The axis that the node as written stretches, or -1.
  int natural_axis(const Node& node) {
    try {
      const ValueId result = copier_.add(node, node.op, copier_.inputs_of(node))[0];
      return stretched_axis(twin_shape(node.output()), copier_.result().shape(result));
    } catch (const Exception& exception) {
      if (exception.error().code != ErrorCode::invalid_shape) throw;
      return -1;
    }
  }

  void copy_reshape(const Node& node) {
    const Shape& target = twin_shape(node.output());
    const std::vector<Place> choices = places_after_reshape(node);
    if (choices.empty()) refuse(node, join("reshapes it away, to ", target));
    const auto natural = std::ranges::find(choices, natural_axis(node), &Place::axis);
    // A -1 among constant extents soaks up the batch by accident, unless no axis is better suited to hold it.
    const bool is_accident =
        node.op.is<Reshape>() && graph_.constant(node.input(1)) && target[choices[0].axis] == declared_;
    const Place chosen = natural != choices.end() && !is_accident ? *natural : choices[0];
    if (!mends_ && (natural == choices.end() || chosen != *natural)) refuse(node, join("reshapes to ", target));
    if (natural == choices.end() && chosen.axis == target.rank() - 1 && target[-1] != declared_) {
      refuse(node, join("reshapes it away, to ", target));
    }
    const ValueId extents = copier_.constant(shape_tensor(stretched(target, chosen.axis)));
    copier_.define(node, copier_.add(node, Reshape{}, {copier_[node.input(0)], extents}));
    places_[index_of(node.output())] = chosen;
  }

  const Graph& graph_;
  Copier& twin_;
  Copier& copier_;
  std::int64_t declared_;
  std::int64_t batch_;
  int axis_;
  Folder& folder_;
  bool mends_;
  std::vector<Place> places_;
};

// NOLINTEND(misc-no-recursion)

}  // namespace

bool copy_for_new_batch(const Graph& graph, std::span<const Fact> inputs, Folder& folder, Copier& copier) {
  Types types;
  for (const Fact& input : inputs) types.push_back(input.type);
  std::vector<ChangedAxis> batches = changed_axes(graph, types);
  std::erase_if(batches, [](const ChangedAxis& change) { return !change.is_batch; });
  if (batches.empty()) return false;
  std::vector<Fact> declared(inputs.begin(), inputs.end());
  for (const ChangedAxis& batch : batches) {
    declared[batch.input] = {.type = types[batch.input]};
    declared[batch.input].type.shape[batch.axis] = batch.declared;
  }
  Copier twin(graph, declared, folder);
  Rebatcher rebatcher(graph, twin, copier, {batches[0].declared, batches[0].given, batches[0].axis, folder}, true);
  for (const ChangedAxis& batch : batches) rebatcher.mark_input(graph.inputs()[batch.input].value, {batch.axis});
  try {
    for (const NodeId id : graph.order()) rebatcher.copy(graph[id]);
  } catch (const IsTime&) {
    check_without_batch(graph, types);
    return false;
  }
  return true;
}

void check_rows_apart(const Graph& graph, const Types& inputs) {
  std::vector<Fact> facts;
  for (const TensorType& type : inputs) facts.push_back({.type = type});
  Folder folder(Folder::Purpose::plan);
  Copier copier(graph, facts, folder);
  if (copy_for_new_batch(graph, facts, folder, copier)) return;
  fail(ErrorCode::invalid_shape, "axis 0 holds the steps of a sequence", "put the batch first");
}

}  // namespace ferrule
