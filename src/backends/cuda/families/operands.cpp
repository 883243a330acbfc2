#include "backends/cuda/families/operands.hpp"

#include <algorithm>
#include <numeric>

namespace ferrule::cuda {
namespace {

constexpr std::int64_t most_elements = INT32_MAX - (1 << 20);

template <class Visit>
void for_each_operand(const Step& step, const Visit& visit) {
  for (const auto* operands : {&step.inputs, &step.extras, &step.outputs}) {
    for (const Operand& operand : *operands) {
      if (operand.present) visit(operand);
    }
  }
}

Bound bound_to(const std::vector<Operand>& operands, Place::Kind kind, std::size_t index) {
  return {
      {kind, static_cast<std::int64_t>(index)}, operands[index].layout, static_cast<bool>(operands[index].constant)};
}

}  // namespace

bool is_countable(const Step& step) {
  std::int64_t most = 0;
  for_each_operand(step, [&](const Operand& operand) { most = std::max(most, operand.shape().count()); });
  return most <= most_elements;
}

std::optional<Needs> any_layouts(const Step& step) {
  if (!is_countable(step)) return std::nullopt;
  const Shape& shape = step.outputs[0].shape();
  const auto is_image = [&](const Operand& input) {
    const Layout& layout = input.layout;
    return input.present && !input.constant && shape.rank() > 2 && layout.shape.rank() == shape.rank() &&
           shape[1] > 1 && layout.shape[1] > 1 && !has_form(layout, Form::lines) &&
           has_form(layout, Form::pixels, static_cast<std::int64_t>(16 / size_of(layout.dtype)));
  };
  Needs needs{.inputs = std::vector<Need>(step.inputs.size()), .outputs = std::vector<Need>(step.outputs.size())};
  if (std::ranges::any_of(step.inputs, is_image)) needs.outputs[0].preferred = Form::pixels;
  return needs;
}

Need parameter_need(const Step& step, std::size_t input, Form otherwise) {
  return {step.has_input(input) && step.inputs[input].constant ? Form::packed : otherwise};
}

Bound input_of(const Step& step, std::size_t input) { return bound_to(step.inputs, Place::Kind::input, input); }
Bound output_of(const Step& step, std::size_t output) { return bound_to(step.outputs, Place::Kind::output, output); }

Bounds results_of(const Step& step) {
  Bounds results;
  // Most callers add a few inputs.
  results.reserve(step.extras.size() + 4);
  results.push_back(output_of(step, 0));
  for (std::size_t i = 0; i < step.extras.size(); ++i) {
    results.push_back(bound_to(step.extras, Place::Kind::extra, i));
    results.back().layout = broadcast(results.back().layout, results[0].layout.shape);
  }
  return results;
}

Bound packed_as(const Constant& constant, const Layout& layout) {
  const auto pack = [constant, layout] {
    const Tensor packed(layout.dtype, {span_of(layout)});
    copy_elements(constant.tensor().reshaped(layout.shape), strided_view(packed, layout.shape, layout.strides));
    return packed;
  };
  return {Place::packed(join("strided", layout.dtype, layout.shape, layout.strides), {constant}, pack), layout, true};
}

Bound parameter(const Step& step, std::size_t input, const Shape& absent) {
  if (!step.has_input(input)) {
    const Layout one = dense_layout({DType::f32, {}});
    return {packed_as(Constant(scalar_tensor(DType::f32, 0)), one).place, broadcast(one, absent), true};
  }
  const Operand& operand = step.inputs[input];
  if (!operand.constant) return input_of(step, input);
  const DType dtype = is_single(operand.model_dtype) ? DType::f32 : operand.model_dtype;
  return packed_as(operand.constant, dense_layout({dtype, operand.shape()}));
}

Shape axis_range(int first, int last) {
  Shape axes;
  for (int axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

Shape pixel_order(int rank) {
  Shape axes{0};
  for (int axis = 2; axis < rank; ++axis) axes.push_back(axis);
  axes.push_back(1);
  return axes;
}

Shape memory_order(const Layout& layout) {
  const auto distance = [&](std::int64_t number) {
    const auto axis = static_cast<int>(number);
    return layout.shape[axis] == 1 || layout.strides[axis] == 0 ? INT64_MAX : std::abs(layout.strides[axis]);
  };
  Shape order = axis_range(0, layout.shape.rank());
  for (int i = 1; i < order.rank(); ++i) {
    for (int j = i; j > 0 && distance(order[j - 1]) < distance(order[j]); --j) std::swap(order[j - 1], order[j]);
  }
  return order;
}

Bounds coalesced(Bounds tensors, const Shape& axes) {
  std::vector<Layout> layouts;
  layouts.reserve(tensors.size());
  for (const Bound& tensor : tensors) layouts.push_back(transposed(tensor.layout, {axes.begin(), axes.end()}));
  coalesce(layouts);
  for (std::size_t i = 0; i < tensors.size(); ++i) tensors[i].layout = layouts[i];
  return tensors;
}

Bounds with_axes(Bounds tensors, const Bounds& later) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    for (const std::int64_t extent : later[i].layout.shape) tensors[i].layout.shape.push_back(extent);
    for (const std::int64_t stride : later[i].layout.strides) tensors[i].layout.strides.push_back(stride);
  }
  return tensors;
}

Lanes lanes_along(const Layout& layout, int axis, std::int64_t most) {
  return {axis, std::gcd(layout.shape[axis], std::min(most, static_cast<std::int64_t>(16 / size_of(layout.dtype))))};
}

Shape in_packets(Shape shape, Lanes lanes) {
  shape[lanes.axis] /= lanes.count;
  return shape;
}

Lanes pass_channel_space(Recipe& recipe, const Layout& input, const Shape& shape, const Properties& properties,
                         std::int64_t most_lanes) {
  const bool is_image = memory_order(input)[-1] == 1;
  const Lanes lanes = lanes_along(input, 1, is_image ? most_lanes : 1);
  const Shape packets = in_packets(shape, lanes);
  recipe.sweep("SPACE", packets, is_image ? pixel_order(packets.rank()) : axis_range(0, packets.rank()));
  recipe.spread(packets.count(), properties);
  return lanes;
}

Program preceded_by(Function function, const Program& epilogue) {
  const int added = epilogue.inputs;
  Program program{added + 1, {{.operation = {function}, .operands = {0, added}}}};
  for (Instruction instruction : epilogue.instructions) {
    for (int& operand : instruction.operands)
      operand = operand == 0 ? added + 1 : operand < added ? operand : operand + 2;
    program.instructions.push_back(instruction);
  }
  return program;
}

Program led_by(Program program, int first) {
  for (Instruction& instruction : program.instructions) {
    for (int i = 0; !instruction.is_literal && i < arity(instruction.operation.function); ++i) {
      int& operand = instruction.operands[i];
      operand = operand == first ? 0 : operand < first ? operand + 1 : operand;
    }
  }
  return program;
}

bool is_single_program(const Graph& graph, const Node& node) {
  const auto* pointwise = node.op.as<Pointwise>();
  return pointwise != nullptr &&
         std::ranges::all_of(node.inputs, [&](ValueId input) { return is_single(graph.dtype(input)); }) &&
         std::ranges::all_of(pointwise->program.instructions, is_single, &Instruction::dtype);
}

std::optional<CentredCodes> centred_codes(const Graph& graph, ValueId value) {
  const auto* pointwise = graph.producer_as<Pointwise>(value);
  if (pointwise == nullptr || pointwise->program.instructions.size() != 1 || graph.dtype(value) != DType::f32)
    return std::nullopt;
  const auto [function, scale, zero] = pointwise->program.instructions[0].operation;
  const ValueId codes = graph.producer(value)->input(0);
  if (function != Function::dequantize || scale != 1 || !is_integer(graph.dtype(codes))) return std::nullopt;
  return CentredCodes{codes, static_cast<std::int64_t>(zero)};
}

double moving_time(const Step& step, const Properties& properties) {
  constexpr double bytes_per_multiprocessor = 20e3;
  double bytes = 0;
  for_each_operand(step, [&](const Operand& operand) {
    bytes += static_cast<double>(operand.shape().count() * size_of(operand.layout.dtype));
  });
  return 2 + bytes / (bytes_per_multiprocessor * properties.multiprocessors);
}

double issuing_time(double instructions, const Properties& properties) {
  constexpr double instructions_per_multiprocessor = 150e3;
  return instructions / (instructions_per_multiprocessor * properties.multiprocessors);
}

bool is_countable(std::span<const WindowAxis> axes) {
  double taps = 1;
  double furthest = 0;
  for (const WindowAxis& axis : axes) {
    const auto real = [](std::int64_t number) { return std::abs(static_cast<double>(number)); };
    taps *= real(axis.kernel);
    furthest =
        std::max(furthest, (real(axis.input) + real(axis.output) + 16) * real(axis.stride) +
                               real(axis.kernel) * real(axis.dilation) + real(axis.pad_begin) + real(axis.pad_end));
  }
  return std::max(taps, furthest) <= most_elements;
}

void pass_window(Recipe& recipe, std::span<const WindowAxis> axes, bool transposed) {
  const auto each = [&](std::int64_t WindowAxis::* field) {
    Shape values;
    for (const WindowAxis& axis : axes) values.push_back(axis.*field);
    return values;
  };
  std::vector<std::int32_t> fields;
  for (const auto field : {&WindowAxis::input, &WindowAxis::output, &WindowAxis::pad_begin, &WindowAxis::pad_end}) {
    for (const std::int64_t value : each(field)) fields.push_back(static_cast<std::int32_t>(value));
  }
  recipe.pass_all(std::span(fields)).define("SPATIAL", std::ssize(axes)).define("TRANSPOSED", transposed ? 1 : 0);
  recipe.list("KERNEL", each(&WindowAxis::kernel)).list("STRIDE", each(&WindowAxis::stride));
  recipe.list("DILATION", each(&WindowAxis::dilation)).define("TAPS", each(&WindowAxis::kernel).count());
}

}  // namespace ferrule::cuda
