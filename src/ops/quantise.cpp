#include "ops/quantise.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/define_op.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

void check_parameters(const Facts& in, const Granularity& granularity, DType codes) {
  expect_at_most_inputs(in, 3);
  in.expect_float(1, "scale");
  const int bits = traits_of(codes).bits;
  if (!is_float8(codes) && !(is_integer(codes) && bits <= 32)) {
    fail(ErrorCode::invalid_type, join("codes cannot be ", codes), "use FP8, or integers of up to 32 bits");
  }
  if (in.has(2)) in.expect_dtype(2, codes, "zero point");
  const Shape& data = in.shape(0);
  const Shape& scales = in.shape(1);
  if (!scales.has_rank()) return;
  if (in.has(2) && in.shape(2).has_rank() && !std::ranges::equal(in.shape(2), scales, may_equal)) {
    fail(ErrorCode::invalid_shape, join("the scale has the shape ", scales, ", and the zero point ", in.shape(2)),
         "they must have one shape");
  }
  if (scales.rank() == 0 || !data.has_rank()) return;
  const int axis = normalise_axis(granularity.axis, data.rank());
  Shape wanted{data[axis]};
  if (granularity.block > 0) {
    wanted = data;
    wanted[axis] = is_known(data[axis]) ? divide_up(data[axis], granularity.block) : unknown_extent;
  }
  if (std::ranges::equal(wanted, scales, may_equal)) return;
  fail(ErrorCode::invalid_shape, join("scales of the shape ", scales, " do not fit axis ", axis, " of ", data),
       join("give one scale, or the shape ", wanted));
}

/// Calls `apply(x, scale, zero)` on each element as a T, a line at a time so that the parameters are not expanded.
template <class T, class Apply>
Tensor map_elements(const Tensor& data, const Tensor& scale, const Tensor& zero, DType to, const Apply& apply) {
  const Tensor result = uninitialised_tensor({to, data.shape()});
  if (result.count() == 0) return result;
  Shape shape = data.shape().rank() > 0 ? data.shape() : Shape{1};
  const Tensor source = data.as(data.dtype());
  const Tensor scales = broadcast_view(scale.as(dtype_of<T>()), shape);
  const Tensor zeros = broadcast_view(zero ? zero.as(dtype_of<T>()) : Tensor(dtype_of<T>(), {}), shape);
  std::int64_t length = 1;
  std::int64_t scale_step = scales.strides()[-1];
  std::int64_t zero_step = zeros.strides()[-1];
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (length == 1) std::tie(scale_step, zero_step) = std::pair(scales.strides()[axis], zeros.strides()[axis]);
    if (scales.strides()[axis] != scale_step * length || zeros.strides()[axis] != zero_step * length) break;
    length *= std::exchange(shape[axis], 1);
  }
  std::vector<T> line(length);
  Shape index = Shape::filled(shape.rank(), 0);
  std::int64_t done = 0;
  do {
    const T* line_scales = static_cast<const T*>(scales.data()) + offset_of(index, scales.strides());
    const T* line_zeros = static_cast<const T*>(zeros.data()) + offset_of(index, zeros.strides());
    convert_elements(static_cast<const char*>(source.data()) + done * size_of(data.dtype()), data.dtype(), line.data(),
                     dtype_of<T>(), length);
    for (std::int64_t i = 0; i < length; ++i)
      line[i] = apply(line[i], line_scales[i * scale_step], line_zeros[i * zero_step]);
    convert_elements(line.data(), dtype_of<T>(), static_cast<char*>(result.data()) + done * size_of(to), to, length);
    done += length;
  } while (advance(index, shape));
  return result;
}

}  // namespace

Tensor quantised(const Tensor& reals, const Tensor& scale, const Tensor& zero, DType to) {
  const bool rounds = is_integer(to);
  return map_elements<float>(reals, scale, zero, to, [rounds](float x, float step, float offset) {
    if (!rounds) return offset != 0 ? x / step + offset : x / step;
    return std::rint(x / step) + offset;
  });
}

Tensor dequantised(const Tensor& codes, const Tensor& scale, const Tensor& zero, DType to) {
  return map_elements<double>(codes, scale, zero, to,
                              [](double x, double step, double offset) { return (x - offset) * step; });
}

void Granularity::fields(Fields& field) {
  field("axis", axis);
  field("block", block);
}

Tensor Granularity::spread(const Tensor& parameter, const Shape& shape) const {
  if (!parameter || parameter.shape().rank() == 0) return parameter;
  const int along = normalise_axis(axis, shape.rank());
  if (block <= 0) {
    Shape column = Shape::filled(shape.rank(), 1);
    column[along] = shape[along];
    return parameter.reshaped(column);
  }
  Integers sources(shape[along]);
  for (std::int64_t i = 0; i < std::ssize(sources); ++i) sources[i] = i / block;
  return take_along(parameter, along, sources);
}

void Quantize::fields(Fields& field) {
  field("to", to);
  granularity.fields(field);
}

Types Quantize::infer(const Facts& in) const {
  in.expect_float(0, "input");
  check_parameters(in, granularity, to);
  return {{to, in.shape(0)}};
}

void Quantize::evaluate(const Arguments& in, Results out) const {
  const Shape& shape = in[0].shape();
  out[0] = quantised(in[0], granularity.spread(in[1], shape), granularity.spread(in[2], shape), to);
}

FERRULE_DEFINE_OP(Quantize)

void Dequantize::fields(Fields& field) {
  granularity.fields(field);
  field("to", to);
  field("lets_input_round", lets_input_round);
}

Types Dequantize::infer(const Facts& in) const {
  check_parameters(in, granularity, in.dtype(0));
  if (!is_float(to) || is_float8(to))
    fail(ErrorCode::invalid_type, join("codes cannot be dequantised to ", to), "use float32, float16 or bfloat16");
  return {{to, in.shape(0)}};
}

void Dequantize::evaluate(const Arguments& in, Results out) const {
  const Shape& shape = in[0].shape();
  out[0] = dequantised(in[0], granularity.spread(in[1], shape), granularity.spread(in[2], shape), to);
}

FERRULE_DEFINE_OP(Dequantize)

Types DynamicQuantize::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  in.expect_dtype(0, DType::f32, "input");
  return {{DType::u8, in.shape(0)}, {DType::f32, {}}, {DType::u8, {}}};
}

void DynamicQuantize::evaluate(const Arguments& in, Results out) const {
  float low = 0;
  float high = 0;
  for (const float x : in[0].values<const float>()) {
    low = x < low || std::isnan(x) ? x : low;
    high = x > high || std::isnan(x) ? x : high;
  }
  out[1] = scalar_tensor(DType::f32, high == low ? 1 : (high - low) / 255);
  out[2] = quantised(scalar_tensor(DType::f32, -low), out[1], {}, DType::u8);
  out[0] = quantised(in[0], out[1], out[2], DType::u8);
}

FERRULE_DEFINE_OP(DynamicQuantize)

}  // namespace ferrule
