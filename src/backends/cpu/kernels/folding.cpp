#include "backends/cpu/kernels/folding.hpp"

#include "base/hash.hpp"
#include "base/text.hpp"
#include "ops/views.hpp"

namespace ferrule::cpu {
namespace {

/// [N, C, H, W] as [N, s * s * C, H / s, W / s] takes these steps, for images and filters alike.
Shape cells_shape(const Shape& shape, Index s) { return {shape[0], shape[1], shape[2] / s, s, shape[3] / s, s}; }
Integers cells_order() { return {0, 3, 5, 1, 2, 4}; }
Shape folded_shape(const Shape& shape, Index s) { return {shape[0], shape[1] * s * s, shape[2] / s, shape[3] / s}; }

/// Deferred, so that a kernel which finds them packed does not read them.
Constant folded_filters(const Constant& filters, const Shape& padded, Index stride) {
  const TensorType type{filters.type().dtype, folded_shape(padded, stride)};
  return Constant::deferred(type, hash_text(join("folded", padded, stride), filters.id()), [=] {
    const Tensor whole(type.dtype, padded);
    copy_elements(filters.tensor(), strided_view(whole, filters.type().shape, whole.strides()));
    const Tensor cells = permuted_view(whole.reshaped(cells_shape(padded, stride)), cells_order());
    return cells.as(type.dtype).reshaped(type.shape);
  });
}

Layout padded_layout(const Step& original, const Step& folded) {
  const Index s = axes_of(original)[0].stride;
  const Shape& shape = folded.inputs[0].shape();
  return layout_like({DType::f32, {shape[0], shape[1] / s / s, shape[2] * s, shape[3] * s}}, original.inputs[0].layout);
}

Shape pads_of(const Step& step) {
  const std::vector<WindowAxis> axes = axes_of(step);
  return {0, 0, axes[0].pad_begin, axes[1].pad_begin};
}

Copy folding_copy(const Routines& simd, const Layout& padded, const Layout& folded) {
  const Index s = padded.shape[2] / folded.shape[2];
  const Layout cells = transposed(reshaped(padded, cells_shape(padded.shape, s)).value(), cells_order());
  return {simd, cells, reshaped(folded, cells.shape).value()};
}

}  // namespace

std::optional<Step> folded_step(const Step& step, const Routines& simd) {
  const std::vector<WindowAxis> axes = axes_of(step);
  const Index stride = axes[0].stride;
  const Index taps = divide_up(axes[0].kernel, stride);
  const Shape& filters = step.inputs[1].shape();
  const bool suits = std::ranges::all_of(axes, [&](const WindowAxis& axis) {
    return axis.stride == stride && axis.kernel == axes[0].kernel && axis.dilation == 1 &&
           axis.pad_begin < axis.kernel && axis.pad_end < axis.kernel;
  });
  if (!suits || stride == 1 || taps < 3 || taps > 5 || filters[0] < 32 || filters[1] < 3) return std::nullopt;

  const Index channels = std::max(filters[1], divide_up(simd.lanes, stride * stride));
  const Shape image{step.inputs[0].shape()[0], channels * stride * stride, axes[0].output + taps - 1,
                    axes[1].output + taps - 1};
  Step folded = step;
  folded.op = Conv{};
  folded.inputs[0].layout = fresh_layout({DType::f32, image}, Form::pixels);
  Operand& weights = folded.inputs[1];
  weights.constant = folded_filters(weights.constant, {filters[0], channels, taps * stride, taps * stride}, stride);
  weights.layout = dense_layout(weights.constant.type());
  return folded;
}

Folding::Folding(const Step& original, const Step& folded, const Routines& simd)
    : padded_(padded_layout(original, folded)),
      pad_(simd, original.inputs[0].layout, padded_, pads_of(original)),
      fold_(folding_copy(simd, padded_, folded.inputs[0].layout)) {}

void Folding::run(const float* input, float* padded, float* folded, ThreadPool& pool) const {
  const float zero = 0;
  pad_.run(input, &zero, padded, pool);
  fold_.run(padded, folded, pool);
}

}  // namespace ferrule::cpu
