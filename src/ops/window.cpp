#include "ops/window.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "ops/window_settings.hpp"

namespace ferrule {
namespace {

void slide_same(WindowAxis& axis, bool odd_pad_last) {
  axis.output = divide_up(axis.input, axis.stride);
  const std::int64_t needed = checked_sum((axis.output - 1) * axis.stride, reach_of(axis)) - axis.input;
  share_padding(axis, std::max<std::int64_t>(needed, 0), odd_pad_last);
}

void slide_given(WindowAxis& axis, bool rounds_up, bool drops_last) {
  const std::int64_t padded = checked_sum(axis.input, axis.pad_begin + axis.pad_end);
  const std::int64_t room = checked_sum(padded - reach_of(axis), rounds_up ? axis.stride - 1 : 0);
  if (room < 0) {
    fail(ErrorCode::invalid_shape,
         join("a window that spans ", reach_of(axis), " does not fit in an extent of ", axis.input,
              padded > axis.input ? join(" padded to ", padded) : ""),
         "give the network a larger input");
  }
  axis.output = room / axis.stride + 1;
  if (drops_last && (axis.output - 1) * axis.stride >= axis.input + axis.pad_begin) --axis.output;
}

}  // namespace

std::int64_t window_setting(std::span<const std::int64_t> list, int axis, int count, std::int64_t least,
                            std::string_view role) {
  if (list.empty()) return least;
  if (std::ssize(list) != count) {
    fail(ErrorCode::invalid_shape, join("there are ", list.size(), " ", role, " for ", count, " spatial axes"),
         "give one for each axis after the batch and the channels, and check the input's number of axes");
  }
  constexpr std::int64_t most = 1 << 30;
  if (list[axis] < least || list[axis] > most) {
    fail(ErrorCode::invalid_model, join("the ", role, " include ", list[axis]),
         join("each must be from ", least, " to ", most));
  }
  return list[axis];
}

std::vector<WindowAxis> declared_axes(const Window& window, const Shape& input, std::span<const std::int64_t> kernel) {
  const int count = input.rank() - 2;
  if (count < 1 || std::ssize(kernel) != count) {
    fail(ErrorCode::invalid_shape, join("a window of ", kernel.size(), " axes cannot slide over the shape ", input),
         "the input must have a batch axis, a channel axis, and then one axis for each of the window's");
  }
  std::vector<WindowAxis> axes;
  axes.reserve(count);
  for (int i = 0; i < count; ++i) {
    axes.push_back({.input = input[i + 2],
                    .output = unknown_extent,
                    .kernel = is_known(kernel[i]) ? window_setting(kernel, i, count, 1, "kernel extents") : kernel[i],
                    .stride = window_setting(window.strides, i, count, 1, "strides"),
                    .dilation = window_setting(window.dilations, i, count, 1, "dilations"),
                    .pad_begin = window_setting(window.pads_begin, i, count, 0, "pads"),
                    .pad_end = window_setting(window.pads_end, i, count, 0, "pads")});
  }
  return axes;
}

void Window::fields(Fields& field) {
  field("strides", strides);
  field("dilations", dilations);
  field("pads_begin", pads_begin);
  field("pads_end", pads_end);
  field("padding", padding, {"given", "same_upper", "same_lower"});
  field("rounding", rounding, {"down", "up", "up_caffe"});
}

std::vector<WindowAxis> Window::axes(const Shape& input, std::span<const std::int64_t> kernel) const {
  std::vector<WindowAxis> result = declared_axes(*this, input, kernel);
  const bool is_padded =
      std::ranges::any_of(result, [](const WindowAxis& axis) { return axis.pad_begin + axis.pad_end > 0; });
  for (WindowAxis& axis : result) {
    if (!is_known(axis.input) || !is_known(axis.kernel)) {
      if (padding != Padding::given) axis.pad_begin = axis.pad_end = unknown_extent;
    } else if (padding != Padding::given) {
      slide_same(axis, padding == Padding::same_upper);
    } else {
      slide_given(axis, rounding != Rounding::down,
                  rounding == Rounding::up || (rounding == Rounding::up_caffe && is_padded));
    }
  }
  return result;
}

}  // namespace ferrule
