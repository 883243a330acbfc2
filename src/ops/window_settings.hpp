// The parts of working out a window that ordinary and transposed windows share.
#pragma once

#include "ops/window.hpp"

namespace ferrule {

/// Element `axis` of a list of `count` settings, each at least `least`, which an empty list also stands for.
std::int64_t window_setting(std::span<const std::int64_t> list, int axis, int count, std::int64_t least,
                            std::string_view role);
/// The validated settings of every axis, with outputs unknown.
std::vector<WindowAxis> declared_axes(const Window& window, const Shape& input, std::span<const std::int64_t> kernel);

/// The distance from a window's first cell to just past its last.
inline std::int64_t reach_of(const WindowAxis& axis) { return (axis.kernel - 1) * axis.dilation + 1; }

/// A negative total extends the far end.
inline void share_padding(WindowAxis& axis, std::int64_t total, bool odd_pad_last) {
  const std::int64_t half = odd_pad_last ? total / 2 : total - total / 2;
  axis.pad_begin = total < 0 ? 0 : half;
  axis.pad_end = total - axis.pad_begin;
}

}  // namespace ferrule
