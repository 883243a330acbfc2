// What no product has taken becomes constants and elementwise programs.
#include "plan/quantised_steps.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "graph/open_graph.hpp"
#include "ops/movement.hpp"
#include "ops/reduce.hpp"
#include "passes/codes.hpp"
#include "plan/quantised.hpp"

namespace ferrule {
namespace {

bool recodes(const Op& op) { return op.is<Quantize>() || op.is<Dequantize>(); }

/// Writes a node as ordinary operators, in FP32.
class Expansion {
 public:
  Expansion(Graph& graph, NodeId id, Folder& folder)
      : graph_(pinned(graph, id)), node_(graph[id]), folder_(folder), patch_(graph, id) {}

  void quantize(const Quantize& op) {
    const ValueId x = as(node_.input(0), DType::f32);
    patch_.commit({codes(x, parameter(1, op.granularity), parameter(2, op.granularity), op.to)});
  }

  void dequantize(const Dequantize& op) {
    ValueId x = as(node_.input(0), DType::f32);
    if (const ValueId zero = parameter(2, op.granularity); zero != ValueId::none) x = binary(Function::sub, x, zero);
    patch_.commit({as(binary(Function::mul, x, parameter(1, op.granularity)), op.to)});
  }

  void quantize_dynamically() {
    const ValueId x = node_.input(0);
    Integers axes(graph_.shape(x).rank());
    for (std::int64_t axis = 0; axis < std::ssize(axes); ++axis) axes[axis] = axis;
    const auto end = [&](Reduce::Mode mode, Function function) {
      return binary(function, axes.empty() ? x : patch_.add(Reduce{mode, axes, false}, {x}), number(0));
    };
    const ValueId low = end(Reduce::Mode::min, Function::min);
    const ValueId range = binary(Function::sub, end(Reduce::Mode::max, Function::max), low);
    const ValueId scale =
        patch_.add(Elementwise{Function::where},
                   {binary(Function::equal, range, number(0)), number(1), binary(Function::div, range, number(255))});
    const ValueId zero = codes(patch_.add(Elementwise{Function::neg}, {low}), scale, ValueId::none, DType::u8);
    patch_.commit({codes(x, scale, as(zero, DType::f32), DType::u8), scale, zero});
  }

 private:
  static Graph& pinned(Graph& graph, NodeId id) {
    graph.set_keep_fp32(id, true);
    return graph;
  }
  ValueId number(double value) { return patch_.constant(scalar_tensor(DType::f32, value)); }
  ValueId binary(Function function, ValueId a, ValueId b) { return patch_.add(Elementwise{function}, {a, b}); }

  ValueId as(ValueId value, DType dtype) {
    if (graph_.dtype(value) == dtype) return value;
    const Constant& constant = graph_.constant(value);
    return constant ? patch_.constant(folder_.apply(Cast{dtype}, {constant})) : patch_.add(Cast{dtype}, {value});
  }

  /// A scale or a zero point as floats that broadcast to the data.
  ValueId parameter(std::size_t input, const Granularity& granularity) {
    if (node_.input(input) == ValueId::none) return ValueId::none;
    const ValueId value = as(node_.input(input), DType::f32);
    if (graph_.shape(value).rank() == 0) return value;
    const Shape& shape = graph_.shape(node_.input(0));
    const int axis = normalise_axis(granularity.axis, shape.rank());
    if (granularity.block <= 0) {
      Shape column = Shape::filled(shape.rank(), 1);
      column[axis] = graph_.extents(value)[0];
      const Constant& constant = graph_.constant(value);
      return constant ? patch_.constant(folder_.reshape(constant, column)) : add_reshape(patch_, value, column);
    }
    fix_extents(graph_, node_.input(0));
    Integers blocks(shape[axis]);
    for (std::int64_t i = 0; i < shape[axis]; ++i) blocks[i] = i / granularity.block;
    return patch_.add(Gather{axis}, {value, patch_.constant(integer_tensor(blocks))});
  }

  ValueId codes(ValueId x, ValueId scale, ValueId zero, DType to) {
    x = binary(Function::div, x, scale);
    if (is_integer(to)) x = patch_.add(Elementwise{Function::round}, {x});
    if (zero != ValueId::none) x = binary(Function::add, x, zero);
    return as(patch_.add(Elementwise{Function::clamp, traits_of(to).lowest, traits_of(to).highest}, {x}), to);
  }

  Graph& graph_;
  const Node& node_;
  Folder& folder_;
  Patch patch_;
};

/// `divides` is for a Quantize whose input may lie exactly between two codes, as pixels do.
void make_program(Graph& graph, NodeId id, const Encoding& encoding, bool scale_is_operand, bool divides) {
  const Node& node = graph[id];
  const bool encodes = node.op.is<Quantize>();
  const Function function = encodes ? Function::quantize : Function::dequantize;
  const DType dtype = graph.dtype(node.output());
  Patch patch(graph, id);
  if (encoding.scale == 1 || (!scale_is_operand && (divides || !encodes))) {
    const Instruction only{.operation = {function, encoding.scale, encoding.zero}, .dtype = dtype};
    patch.commit({patch.add(Pointwise{Program{1, {only}}}, {node.input(0)})});
    return;
  }
  const Elementwise recode{function, 1, encoding.zero};
  Program program{2, {{.operation = recode}, {.operation = {Function::mul}, .operands = {2, 1}, .dtype = dtype}}};
  if (encodes) {
    program.instructions = {{.operation = {divides ? Function::div : Function::mul}, .operands = {0, 1}},
                            {.operation = recode, .operands = {2}, .dtype = dtype}};
  }
  const float factor = encodes && !divides ? 1 / encoding.scale : encoding.scale;
  ValueIds inputs{node.input(0)};
  if (scale_is_operand) {
    inputs.push_back(patch.constant(scalar_tensor(DType::f32, factor)));
  } else {
    program.inputs = 1;
    program.instructions.insert(program.instructions.begin(), {.is_literal = true, .operation = {.alpha = factor}});
  }
  patch.commit({patch.add(Pointwise{program}, inputs)});
}

/// Gives an elementwise node Dequantize nodes of its own, which then join its program, so that it reads codes.
void repeat_dequantizers(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!node.op.is<Elementwise>() && !node.op.is<Quantize>() && !node.op.is<Cast>()) return;
  ValueIds inputs = node.inputs;
  Patch patch(graph, id);
  for (ValueId& input : inputs) {
    const Node* source = dequantiser_of(graph, input);
    if (encoding_of(graph, source) && graph.use_count(input) > 1) input = patch.add(source->op, source->inputs);
  }
  if (inputs != node.inputs) patch.commit({patch.add(node.op, inputs)});
}

void fold_constant(Graph& graph, NodeId id, Folder& folder) {
  std::vector<Constant> constants;
  for (const ValueId input : graph[id].inputs) {
    if (!constants.emplace_back(graph.constant(input))) return;
  }
  Patch patch(graph, id);
  patch.commit({patch.constant(folder.apply(graph[id].op, constants))});
}

}  // namespace

void fold_quantisation(Graph& graph, const Backend& backend) {
  const auto is_quantised = [&](NodeId id) { return recodes(graph[id].op) || graph[id].op.is<DynamicQuantize>(); };
  if (std::ranges::none_of(graph.order(), is_quantised)) return;
  spread_codes(graph, backend);
  form_quantised_products(graph, backend);
  Folder folder(Folder::Purpose::plan);
  for (const NodeId id : graph.order()) {
    if (recodes(graph[id].op)) fold_constant(graph, id, folder);
  }
  fold_scales(graph);
  for (const NodeId id : graph.order()) {
    if (graph.is_alive(id)) repeat_dequantizers(graph, id);
  }
  const Backend::Traits& traits = backend.traits();
  const std::vector<bool> follows_product = follow_products(graph);
  for (const NodeId id : graph.order()) {
    const Op op = graph[id].op;
    if (const std::optional<Encoding> encoding = encoding_of(graph, &graph[id]);
        encoding && traits.quantises_in_programs) {
      make_program(graph, id, *encoding, traits.compiles, !follows_product[index_of(id)]);
    } else if (const auto* quantize = op.as<Quantize>()) {
      Expansion(graph, id, folder).quantize(*quantize);
    } else if (const auto* dequantize = op.as<Dequantize>()) {
      Expansion(graph, id, folder).dequantize(*dequantize);
    } else if (op.is<DynamicQuantize>()) {
      graph.set_keep_fp32(id, true);
      if (!backend.takes_quantised(graph, graph[id])) Expansion(graph, id, folder).quantize_dynamically();
    }
  }
  graph.remove_dead_code();
}

}  // namespace ferrule
