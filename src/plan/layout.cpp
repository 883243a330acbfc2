#include "plan/layout.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"

namespace ferrule {
namespace {

/// Axis numbers from the outermost to the innermost. Shape serves as a list that needs no allocation.
using Order = Shape;

Order ending_with(int innermost, int rank) {
  Order order;
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != innermost) order.push_back(axis);
  }
  if (rank > 0) order.push_back(innermost);
  return order;
}

Order order_of(Form form, int rank) { return ending_with(form == Form::pixels && rank > 2 ? 1 : rank - 1, rank); }

/// The axes as they lie in memory. Broadcast ones come first, as nothing is gained by walking them innermost.
Order memory_order(const Layout& layout) {
  Order order = order_of(Form::dense, layout.shape.rank());
  const auto key = [&](std::int64_t axis) {
    const std::int64_t stride = std::abs(layout.strides[static_cast<int>(axis)]);
    return stride == 0 ? INT64_MAX : stride;
  };
  for (int i = 1; i < order.rank(); ++i) {
    for (int j = i; j > 0 && key(order[j - 1]) < key(order[j]); --j) std::swap(order[j - 1], order[j]);
  }
  return order;
}

Layout layout_in_order(const TensorType& type, const Order& order, std::int64_t alignment) {
  Layout layout{.dtype = type.dtype, .shape = type.shape, .strides = type.shape};
  std::int64_t stride = 1;
  for (int i = order.rank() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(order[i]);
    layout.strides[axis] = stride;
    stride = checked_product(stride, std::max<std::int64_t>(type.shape[axis], 1));
    if (i == order.rank() - 1) stride = checked_product(divide_up(stride, alignment), alignment);
  }
  return layout;
}

/// The one pitch that the outer axes of `order` follow: 0 if there is a single row, nothing if there is none.
std::optional<std::int64_t> single_pitch(const Layout& layout, const Order& order) {
  std::int64_t pitch = 0;
  std::int64_t rows = 1;
  for (int i = order.rank() - 2; i >= 0; --i) {
    const auto axis = static_cast<int>(order[i]);
    if (layout.shape[axis] == 1) continue;
    if (rows == 1) pitch = layout.strides[axis];
    if (pitch < layout.shape[static_cast<int>(order[-1])] || layout.strides[axis] != pitch * rows) return std::nullopt;
    rows *= layout.shape[axis];
  }
  return pitch;
}

/// The axis of `shape`, other than the first, along which a reshape puts the neighbours in the memory of `source`.
std::optional<int> axis_of_neighbours(const Layout& source, const Shape& shape) {
  const int inner = innermost_axis(source);
  const std::int64_t step = extent_product(source.shape, inner + 1, source.shape.rank());
  for (int axis = 1; inner >= 0 && axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && extent_product(shape, axis + 1, shape.rank()) == step) return axis;
  }
  return std::nullopt;
}

}  // namespace

Layout dense_layout(const TensorType& type) { return fresh_layout(type, Form::dense); }

Layout fresh_layout(const TensorType& type, Form form, std::int64_t alignment) {
  return layout_in_order(type, order_of(form, type.shape.rank()), form == Form::dense ? 1 : alignment);
}

Layout layout_like(const TensorType& type, const Layout& model) {
  // The strides of axes of extent 1 mean nothing, so the two common orders are recognised without them.
  if (has_form(model, Form::rows) && (has_form(model, Form::dense) || model.shape[-1] > 1)) return dense_layout(type);
  if (has_form(model, Form::pixels)) return fresh_layout(type, Form::pixels);
  return layout_in_order(type, memory_order(model), 1);
}

Layout resized(const Layout& layout, const Shape& shape, std::int64_t alignment) {
  if (shape == layout.shape) return layout;
  // An axis of extent 1 has the stride of the one outside it.
  const auto key = [&](std::int64_t axis) {
    return std::pair(layout.strides[static_cast<int>(axis)], layout.shape[static_cast<int>(axis)] > 1);
  };
  Order order = order_of(Form::dense, shape.rank());
  for (int i = 1; i < order.rank(); ++i) {
    for (int j = i; j > 0 && key(order[j - 1]) < key(order[j]); --j) std::swap(order[j - 1], order[j]);
  }
  return layout_in_order({layout.dtype, shape}, order, alignment);
}

Layout layout_for_reshape(const Layout& source, const Shape& shape) {
  const TensorType type{source.dtype, shape};
  // A channel shuffle of an image leaves it an image, which is best kept channels-last.
  const Layout image = fresh_layout(type, Form::pixels);
  const bool is_image = shape.rank() == 4 && source.shape.rank() > 4 && !has_form(source, Form::lines);
  if (is_image && reshaped(image, source.shape)) return image;
  const std::optional<int> axis = axis_of_neighbours(source, shape);
  if (!axis) return dense_layout(type);
  const Layout turned = layout_in_order(type, ending_with(*axis, shape.rank()), 1);
  return reshaped(turned, source.shape) ? turned : dense_layout(type);
}

Shape shape_for_copy(const Layout& source, const Shape& shape) {
  const std::optional<int> axis = axis_of_neighbours(source, shape);
  if (!axis || source.shape.rank() == Shape::max_rank) return source.shape;
  const int inner = innermost_axis(source);
  const std::int64_t part = shape[*axis];
  if (source.shape[inner] <= part || source.shape[inner] % part != 0) return source.shape;
  Integers extents(source.shape.begin(), source.shape.end());
  extents[inner] /= part;
  extents.insert(extents.begin() + inner + 1, part);
  return Shape(extents);
}

int innermost_axis(const Layout& layout) {
  int inner = -1;
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    if (layout.shape[axis] == 1 || layout.strides[axis] == 0) continue;
    if (inner < 0 || std::abs(layout.strides[axis]) < std::abs(layout.strides[inner])) inner = axis;
  }
  return inner;
}

bool has_form(const Layout& layout, Form form, std::int64_t alignment) {
  if (form == Form::packed || layout.shape.count() == 0) return true;
  if (layout.offset % alignment != 0) return false;
  if (form == Form::strided || layout.shape.rank() == 0) return true;
  const Order order = order_of(form, layout.shape.rank());
  const auto inner = static_cast<int>(order[-1]);
  if (layout.shape[inner] != 1 && layout.strides[inner] != 1) return false;
  if (form == Form::lines) {
    for (int axis = 0; axis < inner; ++axis) {
      if (layout.shape[axis] != 1 && layout.strides[axis] % alignment != 0) return false;
    }
    return true;
  }
  const std::optional<std::int64_t> pitch = single_pitch(layout, order);
  if (!pitch) return false;
  return form == Form::dense ? *pitch == 0 || *pitch == layout.shape[inner] : *pitch % alignment == 0;
}

bool satisfies(const Layout& layout, const Need& need) {
  return (!need.dtype || *need.dtype == layout.dtype) && has_form(layout, need.form, need.alignment);
}

std::int64_t pitch_of(const Layout& layout, Form form, std::int64_t alignment) {
  if (layout.shape.rank() == 0) return alignment;
  const Order order = order_of(form, layout.shape.rank());
  const std::optional<std::int64_t> pitch = single_pitch(layout, order);
  if (!pitch) fail_invariant("the layout has a single pitch", __FILE_NAME__, __LINE__);
  return *pitch != 0 ? *pitch : round_up(layout.shape[static_cast<int>(order[-1])], alignment);
}

std::int64_t span_of(const Layout& layout) {
  if (layout.shape.count() == 0) return 0;
  std::int64_t last = layout.offset;
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    last = checked_sum(last, checked_product(layout.shape[axis] - 1, std::max<std::int64_t>(layout.strides[axis], 0)));
  }
  return last + 1;
}

Layout transposed(const Layout& layout, std::span<const std::int64_t> order) {
  Layout result{.dtype = layout.dtype, .offset = layout.offset};
  for (const std::int64_t axis : order) {
    result.shape.push_back(layout.shape[static_cast<int>(axis)]);
    result.strides.push_back(layout.strides[static_cast<int>(axis)]);
  }
  return result;
}

Layout broadcast(const Layout& layout, const Shape& shape) {
  Layout result{layout.dtype, shape, Shape::filled(shape.rank(), 0), layout.offset};
  for (int back = 1; back <= layout.shape.rank(); ++back) {
    if (layout.shape[-back] == shape[-back]) result.strides[-back] = layout.strides[-back];
  }
  return result;
}

std::optional<Layout> reshaped(const Layout& layout, const Shape& shape) {
  Layout result{layout.dtype, shape, dense_strides(shape), layout.offset};
  if (shape.count() <= 1) return result;
  // From the innermost axis out, each new axis is cut from a run of old axes that is evenly strided.
  int old_axis = layout.shape.rank() - 1;
  std::int64_t left = 1;
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    for (; left % shape[axis] != 0; --old_axis) {
      if (layout.shape[old_axis] == 1) continue;
      if (left == 1) stride = layout.strides[old_axis];
      if (layout.strides[old_axis] != stride * left) return std::nullopt;
      left *= layout.shape[old_axis];
    }
    result.strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return result;
}

void coalesce(std::span<Layout> layouts) {
  const std::vector<Layout> before(layouts.begin(), layouts.end());
  for (Layout& layout : layouts) layout.shape = layout.strides = {1};
  for (const std::int64_t number : memory_order(before[0])) {
    const auto axis = static_cast<int>(number);
    const std::int64_t extent = before[0].shape[axis];
    if (extent == 1) continue;
    bool merges = true;
    for (std::size_t i = 0; i < layouts.size() && layouts[0].shape[-1] != 1; ++i) {
      merges = merges && layouts[i].strides[-1] == before[i].strides[axis] * extent;
    }
    for (std::size_t i = 0; i < layouts.size(); ++i) {
      if (!merges) {
        layouts[i].shape.push_back(1);
        layouts[i].strides.push_back(0);
      }
      layouts[i].shape[-1] *= extent;
      layouts[i].strides[-1] = before[i].strides[axis];
    }
  }
}

Tensor view_of(const Layout& layout, void* address, Memory memory) {
  return Tensor::wrap(address, {layout.dtype, layout.shape}, {.memory = memory, .strides = layout.strides});
}

}  // namespace ferrule
