// What the families of strided kernels work out about a step's operands.
#pragma once

#include "backends/cuda/families/recipe.hpp"
#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "ops/window.hpp"

namespace ferrule::cuda {

/// Whether kernels compute on it in FP32.
constexpr bool is_single(DType dtype) { return is_float(dtype) && dtype != DType::f64 && !is_float8(dtype); }
/// Whether 32-bit numbers can count the elements of every operand, with room for whole tiles.
bool is_countable(const Step& step);

/// A Family's `takes_epilogue` for these operators.
template <class... Ops>
bool takes_epilogue_on(const Graph& graph, const Node& node) {
  return (node.op.is<Ops>() || ...) && is_single(graph.dtype(node.output()));
}

/// Takes any layouts. If an input is an image with aligned pixels, the output prefers to be one too.
std::optional<Needs> any_layouts(const Step& step);
/// For an operand that `parameter` reads.
Need parameter_need(const Step& step, std::size_t input, Form otherwise = Form::strided);

Bound input_of(const Step& step, std::size_t input);
Bound output_of(const Step& step, std::size_t output);
/// Output 0 and then the extras, stretched to its shape.
Bounds results_of(const Step& step);
/// A constant, packed as `layout` says, which has as many elements.
Bound packed_as(const Constant& constant, const Layout& layout);
/// A small input: packed densely if it is a constant, and zeros of the shape `absent` if it is left out.
Bound parameter(const Step& step, std::size_t input, const Shape& absent);

/// 0, 1, and so on, from `first` up to `last`.
Shape axis_range(int first, int last);
/// The axes of [N, C, spatial...], with the channels last.
Shape pixel_order(int rank);
/// The axes from the outermost in memory to the innermost. Those that do not move come first.
Shape memory_order(const Layout& layout);
/// Merges the `axes` of tensors of one shape as `coalesce` does, and drops the others.
Bounds coalesced(Bounds tensors, const Shape& axes);
/// Gives each tensor the axes of its counterpart in `later` after its own.
Bounds with_axes(Bounds tensors, const Bounds& later);

/// The most lanes that are worth taking along `axis`: up to 16 bytes, and no more than `most`.
Lanes lanes_along(const Layout& layout, int axis, std::int64_t most = 8);
/// `shape`, counting packets along the lanes' axis.
Shape in_packets(Shape shape, Lanes lanes);

/// Sets the grid and passes a SPACE over `shape` in packets of channels, in which neighbouring threads read
/// neighbouring memory of `input`.
Lanes pass_channel_space(Recipe& recipe, const Layout& input, const Shape& shape, const Properties& properties,
                         std::int64_t most_lanes = 16);

/// `epilogue` after `function` of its head and of a new last input.
Program preceded_by(Function function, const Program& epilogue);
/// `program` with its input `first` ahead of the others.
Program led_by(Program program, int first);
/// Whether the node is a Pointwise whose inputs and instructions are all `is_single`.
bool is_single_program(const Graph& graph, const Node& node);

/// Integer codes less their zero point, which is how an average reads a quantised tensor.
struct CentredCodes {
  ValueId codes = ValueId::none;
  std::int64_t zero_point = 0;
};
/// Nothing unless `value` is made so.
std::optional<CentredCodes> centred_codes(const Graph& graph, ValueId value);

/// Microseconds for a kernel that moves the step's operands once.
double moving_time(const Step& step, const Properties& properties);
/// Microseconds that the device takes to issue this many instructions, summed over all threads.
double issuing_time(double instructions, const Properties& properties);

/// Whether a window's positions fit in 32 bits.
bool is_countable(std::span<const WindowAxis> axes);
/// Passes the Window of kernels/window.cuh, and defines TAPS.
void pass_window(Recipe& recipe, std::span<const WindowAxis> axes, bool transposed = false);

}  // namespace ferrule::cuda
