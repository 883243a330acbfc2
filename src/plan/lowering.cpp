#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "graph/open_graph.hpp"
#include "ops/movement.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"
#include "passes/match.hpp"
#include "plan/draft.hpp"
#include "plan/fusion.hpp"
#include "plan/literal.hpp"
#include "plan/view_steps.hpp"

namespace ferrule {
namespace {

View extended(View view, const ViewStep& step) {
  view.path.push_back(step);
  return view;
}

Need need_at(const std::vector<Need>& needs, std::size_t index) { return index < needs.size() ? needs[index] : Need{}; }

class Lowering {
 public:
  Lowering(const Graph& graph, const Backend& backend, Precision precision)
      : graph_(graph), backend_(backend), precision_(precision), views_(graph.value_capacity()) {
    draft_.sizes = graph.sizes() ? graph.sizes() : std::make_shared<Sizes>();
  }

  Draft run() {
    for (std::size_t i = 0; i < graph_.inputs().size(); ++i) {
      const ValueId value = graph_.inputs()[i].value;
      define(value, port(Buffer::Kind::input, i, value));
    }
    for (const NodeId id : graph_.order()) {
      const Node& node = graph_[id];
      at_place([&] { return node.place(); }, [&] { lower_node(node); });
    }
    for (std::size_t i = 0; i < graph_.outputs().size(); ++i) {
      const auto& [name, value] = graph_.outputs()[i];
      const View target = port(Buffer::Kind::output, i, value);
      add_copy(view_of(value, true), target, graph_.dtype(value), {.names = {name}, .kind = "output"});
    }
    return std::move(draft_);
  }

 private:
  View add_storage(Storage storage) {
    draft_.storages.push_back(std::move(storage));
    return {.storage = static_cast<int>(draft_.storages.size()) - 1};
  }
  View port(Buffer::Kind kind, std::size_t index, ValueId value) {
    return add_storage({.kind = kind,
                        .root = dense_layout(graph_.type(value)),
                        .extents = graph_.extents(value),
                        .port = static_cast<std::int64_t>(index)});
  }
  /// Memory for a tensor that has the shape of `value`.
  View fresh(ValueId value, const Layout& layout) {
    return add_storage({.root = layout, .extents = graph_.extents(value)});
  }
  View fresh(ValueId value, DType dtype, Form form, std::int64_t alignment) {
    return add_storage({.root = fresh_layout({dtype, graph_.shape(value)}, form, alignment),
                        .extents = graph_.extents(value),
                        .alignment = form == Form::dense ? 1 : alignment});
  }
  void define(ValueId value, View view) { views_[index_of(value)] = {std::move(view)}; }

  Layout layout_of(const View& view) const {
    const std::optional<Layout> layout = draft_.resolve(view);
    if (!layout) fail_invariant("every view can be resolved", __FILE_NAME__, __LINE__);
    return *layout;
  }

  DType storage_of(DType dtype, bool keep_fp32) const {
    if (!is_float(dtype) || dtype == DType::f64 || is_float8(dtype)) return dtype;
    if (precision_ == Precision::bf16 && backend_.traits().stores_bf16 && !keep_fp32) return DType::bf16;
    const bool halves = precision_ == Precision::fp16 && backend_.traits().stores_f16;
    return halves && !keep_fp32 && dtype != DType::bf16 ? DType::f16 : DType::f32;
  }

  /// Small constants cost little in FP32, and often hold scales whose digits matter.
  DType storage_of(const Constant& constant, bool keep_fp32) const {
    constexpr std::int64_t large = 16384;
    return storage_of(constant.type().dtype, keep_fp32 || constant.type().shape.count() < large);
  }

  View constant_view(const Constant& constant, const Layout& layout) {
    return add_storage({.kind = Buffer::Kind::constant, .root = layout, .extents = layout.shape, .constant = constant});
  }

  /// The views of a value that is no constant. A SizeValue is written to memory when it is first read from there.
  std::vector<View>& views_of(ValueId value) {
    std::vector<View>& views = views_[index_of(value)];
    const auto* size_value = graph_.producer_as<SizeValue>(value);
    if (size_value == nullptr || !views.empty()) return views;
    const TensorType& type = graph_.type(value);
    const Layout layout = dense_layout({storage_of(type.dtype, true), type.shape});
    views.push_back(fresh(value, layout));
    DraftStep literal{.step = Step{.op = Literal{}, .origin = Origin{.kind = "sizes"}},
                      .operands = {DraftOperand{View{}, Need{Form::packed}, size_value->elements},
                                   DraftOperand{views.front(), Need{Form::dense}}}};
    literal.step.inputs.push_back(
        {.layout = layout, .model_dtype = type.dtype, .constant = size_value->example, .present = true});
    literal.step.outputs.push_back({.model_dtype = type.dtype, .present = true});
    add_step(std::move(literal));
    return views;
  }

  View view_of(ValueId value, bool keep_fp32) {
    const Constant& constant = graph_.constant(value);
    if (!constant) return views_of(value).front();
    return constant_view(constant, dense_layout({storage_of(constant, keep_fp32), constant.type().shape}));
  }

  void add_step(DraftStep step) {
    const auto index = static_cast<int>(draft_.steps.size());
    for (std::size_t i = 0; i < step.operands.size(); ++i) {
      const View& view = step.operands[i].view;
      if (view.storage < 0) continue;
      step.step.operand(i).layout = layout_of(view);
      std::vector<int>& writers = draft_.storages[view.storage].writers;
      if (step.writes(i)) {
        writers.push_back(index);
      } else {
        step.step.after.insert(step.step.after.end(), writers.begin(), writers.end());
      }
    }
    draft_.steps.push_back(std::move(step));
  }

  void add_copy(const View& source, const View& target, DType model_dtype, Origin origin) {
    const Layout layout = layout_of(source);
    if (layout.shape.count() == 0) return;
    DraftStep copy{.step = Step{.op = Pointwise{}, .precision = precision_, .origin = std::move(origin)},
                   .operands = {{source}, {target}},
                   .is_copy = true};
    copy.step.inputs.push_back({.layout = layout, .model_dtype = model_dtype, .present = true});
    copy.step.outputs.push_back({.layout = layout_of(target), .model_dtype = model_dtype, .present = true});
    copy.is_reference = !backend_.needs(copy.step);
    add_step(std::move(copy));
  }

  bool complies(const Layout& layout, const Need& need) const {
    return satisfies(layout, need) && (need.dtype || is_storable(layout.dtype, backend_.traits()));
  }

  /// A view of `value` that meets `need`: one that exists, or else a copy, which later readers share.
  View view_for(ValueId value, const Need& need, const Node& reader) {
    const TensorType& type = graph_.type(value);
    if (const Constant& constant = graph_.constant(value)) {
      if (need.form == Form::packed) return {};
      const DType dtype = need.dtype.value_or(storage_of(constant, reader.keep_fp32));
      const Form form = need.form == Form::strided ? Form::dense : need.form;
      return constant_view(constant, fresh_layout({dtype, type.shape}, form, need.alignment));
    }
    if (need.form == Form::packed) {
      FERRULE_ASSERT(graph_.producer_as<SizeValue>(value) != nullptr);
      return {};
    }
    std::vector<View>& views = views_of(value);
    const Layout original = layout_of(views.front());
    for (const View& view : views) {
      const Layout layout = layout_of(view);
      const bool as_exact = need.dtype || layout.dtype == original.dtype || layout.dtype == DType::f32;
      if (as_exact && complies(layout, need)) return view;
    }
    const bool storable = is_storable(original.dtype, backend_.traits());
    const TensorType stored{need.dtype.value_or(storable ? original.dtype : DType::f32), type.shape};
    const View copy = need.form == Form::strided ? fresh(value, layout_like(stored, original))
                                                 : fresh(value, stored.dtype, need.form, need.alignment);
    add_copy(views.front(), copy, type.dtype, {.names = reader.origin.names, .kind = "layout"});
    views.push_back(copy);
    return copy;
  }

  Operand propose(ValueId value, const Node& node) const {
    if (value == ValueId::none) return {};
    const ValueInfo& info = graph_[value];
    Operand operand{.model_dtype = info.type.dtype, .constant = info.constant, .present = true, .name = info.name};
    if (info.constant) {
      operand.layout = dense_layout({storage_of(info.constant, node.keep_fp32), info.type.shape});
    } else if (const std::vector<View>& views = views_[index_of(value)]; !views.empty()) {
      operand.layout = layout_of(views.front());
      if (!is_storable(operand.layout.dtype, backend_.traits())) operand.layout.dtype = DType::f32;
    } else {
      const bool is_size = graph_.producer_as<SizeValue>(value) != nullptr;
      operand.layout = dense_layout({storage_of(info.type.dtype, node.keep_fp32 || is_size), info.type.shape});
    }
    return operand;
  }

  /// The layout of the largest computed operand that has this rank and repeats no element.
  static Layout layout_among(const TensorType& type, const std::vector<Operand>& operands) {
    const Layout* model = nullptr;
    for (const Operand& operand : operands) {
      const Layout& layout = operand.layout;
      if (!operand.present || operand.constant || layout.shape.rank() != type.shape.rank()) continue;
      bool repeats = false;
      for (int axis = 0; axis < type.shape.rank(); ++axis)
        repeats = repeats || (layout.strides[axis] == 0 && layout.shape[axis] > 1);
      if (!repeats && (model == nullptr || layout.shape.count() > model->shape.count())) model = &layout;
    }
    return model != nullptr ? layout_like(type, *model) : dense_layout(type);
  }

  /// For an output that may lie as it likes.
  static Layout free_layout(const TensorType& type, const Step& step) {
    const auto* reduce = step.op.as<Reduce>();
    if (reduce == nullptr || reduce->keep_axes) return layout_among(type, step.inputs);
    Operand rest = step.inputs[0];
    const std::vector<bool> reduced = reduce->reduced(rest.shape().rank());
    Integers kept;
    for (int axis = 0; axis < std::ssize(reduced); ++axis) {
      if (!reduced[axis]) kept.push_back(axis);
    }
    rest.layout = transposed(rest.layout, kept);
    return layout_among(type, {rest});
  }

  static Needs reference_needs(const Step& step) {
    const auto needs_of = [](const std::vector<Operand>& operands) {
      std::vector<Need> needs;
      for (const Operand& operand : operands) {
        needs.push_back({.form = operand.constant ? Form::packed : Form::dense, .dtype = operand.model_dtype});
      }
      return needs;
    };
    return {needs_of(step.inputs), needs_of(step.extras), needs_of(step.outputs)};
  }

  void lower_kernel(const Node& node) {
    const Parts parts = parts_of(node);
    DraftStep draft{.step = Step{.op = parts.head,
                                 .epilogue = parts.epilogue,
                                 .precision = parts.head_keeps_fp32 ? Precision::fp32 : precision_,
                                 .origin = node.origin}};
    Step& step = draft.step;
    for (const ValueId value : parts.inputs) step.inputs.push_back(propose(value, node));
    // Kernels read what decides a shape when they are made.
    std::vector<Partial> elements(node.inputs.size());
    for (std::size_t i = 0; i < parts.inputs.size(); ++i) {
      const auto* size_value = step.op.is_shape_input(i) ? graph_.producer_as<SizeValue>(parts.inputs[i]) : nullptr;
      if (size_value != nullptr)
        std::tie(elements[i], step.inputs[i].constant) = std::tie(size_value->elements, size_value->example);
    }
    for (const ValueId value : parts.extras) step.extras.push_back(propose(value, node));
    for (const ValueId value : node.outputs) step.outputs.push_back(propose(value, node));

    const auto is_empty = [&](ValueId value) { return value != ValueId::none && graph_.shape(value).count() == 0; };
    const bool has_empty = std::ranges::any_of(node.inputs, is_empty) || std::ranges::any_of(node.outputs, is_empty);
    const std::optional<Needs> offered = has_empty ? std::nullopt : backend_.needs(step);
    draft.is_reference = !offered;
    const Needs needs = offered ? *offered : reference_needs(step);

    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const bool is_extra = i >= parts.inputs.size();
      const Need need = is_extra ? need_at(needs.extras, i - parts.inputs.size()) : need_at(needs.inputs, i);
      const View view = node.inputs[i] == ValueId::none ? View{} : view_for(node.inputs[i], need, node);
      if (view.storage >= 0) step.operand(i).layout = layout_of(view);
      draft.operands.push_back({view, need, std::move(elements[i])});
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const Need need = need_at(needs.outputs, i);
      const TensorType type{need.dtype.value_or(step.outputs[i].layout.dtype), step.outputs[i].shape()};
      const Form form = need.preferred.value_or(need.form);
      // Whole 16-byte groups let a kernel that takes any layout use its quickest way of storing.
      const auto group =
          static_cast<std::int64_t>(backend_.traits().memory == Memory::host ? 1 : 16 / size_of(type.dtype));
      const std::int64_t alignment = need.preferred ? std::max(need.alignment, group) : need.alignment;
      const View view = form == Form::strided ? fresh(node.outputs[i], free_layout(type, step))
                                              : fresh(node.outputs[i], type.dtype, form, alignment);
      define(node.outputs[i], view);
      draft.operands.push_back({view, need});
    }
    add_step(std::move(draft));
  }

  void lower_reshape(const Node& node) {
    const Shape& shape = graph_.shape(node.output());
    const View source = view_of(node.input(0), node.keep_fp32);
    const View direct = extended(source, {ViewStep::Kind::reshape, graph_.extents(node.output())});
    if (draft_.resolve(direct)) return define(node.output(), direct);
    const ViewStep cut = cut_step(graph_, node.input(0), shape_for_copy(layout_of(source), shape));
    const View copy = fresh(node.output(), layout_for_reshape(layout_of(extended(source, cut)), shape));
    add_copy(extended(source, cut), extended(copy, cut), graph_.dtype(node.output()), node.origin);
    define(node.output(), copy);
  }

  void lower_concat(const Node& node, const Concat& concat) {
    const TensorType& type = graph_.type(node.output());
    const int axis = normalise_axis(concat.axis, type.shape.rank());
    std::vector<Operand> parts;
    bool keep_fp32 = node.keep_fp32;
    for (const ValueId input : node.inputs) {
      parts.push_back(propose(input, node));
      keep_fp32 = keep_fp32 || (graph_.producer(input) != nullptr && graph_.producer(input)->keep_fp32);
    }
    const View whole = fresh(node.output(), layout_among({storage_of(type.dtype, keep_fp32), type.shape}, parts));
    const std::vector<ViewStep> places = part_steps(graph_, node.inputs, axis);
    for (std::size_t i = 0; i < places.size(); ++i)
      add_copy(view_of(node.inputs[i], keep_fp32), extended(whole, places[i]), type.dtype, node.origin);
    define(node.output(), whole);
  }

  void derive(const Node& node, std::size_t output, const ViewStep& step) {
    define(node.outputs[output], extended(view_of(node.input(0), node.keep_fp32), step));
  }

  /// A path is walked at every use, so a very long one is cut by a copy.
  void shorten_path(const Node& node) {
    constexpr std::size_t longest = 24;
    if (node.input(0) == ValueId::none || views_[index_of(node.input(0))].empty()) return;
    const View source = views_[index_of(node.input(0))].front();
    if (source.path.size() < longest) return;
    const View copy = fresh(node.input(0), dense_layout({layout_of(source).dtype, graph_.shape(node.input(0))}));
    add_copy(source, copy, graph_.dtype(node.input(0)), node.origin);
    define(node.input(0), copy);
  }

  void lower_node(const Node& node) {
    for (const ValueId output : node.outputs) FERRULE_ASSERT(graph_.shape(output).is_concrete());
    if (node.op.is<SizeValue>()) return;
    shorten_path(node);
    if (std::ranges::all_of(node.outputs, [&](ValueId output) { return graph_.shape(output).count() == 0; })) {
      for (const ValueId output : node.outputs) define(output, fresh(output, propose(output, node).layout));
    } else if (only_reshapes(node.op)) {
      lower_reshape(node);
    } else if (const auto* concat = node.op.as<Concat>()) {
      lower_concat(node, *concat);
    } else if (const auto* transpose = node.op.as<Transpose>()) {
      Shape order;
      for (const std::int64_t axis : transpose->order)
        order.push_back(normalise_axis(axis, static_cast<int>(transpose->order.size())));
      derive(node, 0, {ViewStep::Kind::transpose, order});
    } else if (node.op.is<Expand>()) {
      derive(node, 0, {ViewStep::Kind::expand, graph_.extents(node.output())});
    } else if (const std::optional<ViewStep> slice = slice_step(graph_, node)) {
      derive(node, 0, *slice);
    } else if (const auto* split = node.op.as<Split>()) {
      const int axis = normalise_axis(split->axis, graph_.shape(node.output()).rank());
      const std::vector<ViewStep> places = part_steps(graph_, node.outputs, axis);
      for (std::size_t i = 0; i < places.size(); ++i) derive(node, i, places[i]);
    } else {
      lower_kernel(node);
    }
  }

  const Graph& graph_;
  const Backend& backend_;
  Precision precision_;
  Draft draft_;
  /// For each value, the view it was made in and then its copies in other layouts.
  std::vector<std::vector<View>> views_;
};

}  // namespace

Draft lower(const Graph& graph, const Backend& backend, Precision precision) {
  return Lowering(graph, backend, precision).run();
}

}  // namespace ferrule
