// How a plan's tensors lie in memory, and what kernels may ask of that.
#pragma once

#include <optional>
#include <span>

#include "ferrule/tensor.hpp"

namespace ferrule {

/// Strides may be zero (a broadcast) or negative (a reversed slice). That of an axis of extent 1 means nothing.
struct Layout {
  /// As stored, which for floats may differ from the model's type.
  DType dtype = DType::f32;
  Shape shape;
  Strides strides;
  /// Elements from the start of the buffer. Kernels get addresses with it already added, and use it only to
  /// reason about alignment: on a GPU a buffer starts at a multiple of 16 bytes.
  std::int64_t offset = 0;

  friend bool operator==(const Layout&, const Layout&) = default;
};

enum class Form : std::uint8_t {
  strided,  ///< anything
  lines,    ///< neighbours along the last axis are neighbours in memory
  rows,     ///< lines that follow one another at a single pitch: a matrix [all other axes, last axis]
  pixels,   ///< channels last: a matrix [N * spatial..., C] at a single pitch
  dense,    ///< row-major with no gaps
  packed,   ///< a constant that the kernel reads when it is made; it gets no address
};

/// What a kernel asks of one operand. The planner inserts a copy where a tensor does not comply.
struct Need {
  Form form = Form::strided;
  /// The offset and the outer strides are multiples of this many elements. What lies in a pitch's gap belongs to
  /// another tensor: never write it, and never let it reach a result.
  std::int64_t alignment = 1;
  /// The storage type, if the kernel takes only one.
  std::optional<DType> dtype;
  /// The form to give an output where the planner is free to choose. Without one it follows the inputs.
  std::optional<Form> preferred;
};

Layout dense_layout(const TensorType& type);
/// A layout of a whole buffer in `form`, its pitch rounded up to `alignment`.
Layout fresh_layout(const TensorType& type, Form form, std::int64_t alignment = 1);
/// A layout with no gaps whose axes lie in the same order as those of `model`, which has the same rank.
Layout layout_like(const TensorType& type, const Layout& model);
/// For a layout of a whole buffer: that of `shape`, with the axes in the same order and the pitch rounded up to
/// `alignment`.
Layout resized(const Layout& layout, const Shape& shape, std::int64_t alignment);
/// The source's shape, with its innermost axis cut in two if a reshape to `shape` cuts it there.
Shape shape_for_copy(const Layout& source, const Shape& shape);
/// Where to copy `source` so that it has `shape`, when strides cannot give it that.
Layout layout_for_reshape(const Layout& source, const Shape& shape);

/// The axis along which neighbours are nearest in memory, or -1 if there is only one element.
int innermost_axis(const Layout& layout);
bool has_form(const Layout& layout, Form form, std::int64_t alignment = 1);
bool satisfies(const Layout& layout, const Need& need);
/// Elements from one row to the next, for a layout that has the form `rows` or `pixels`. With a single row it is
/// the row's length rounded up to `alignment`.
std::int64_t pitch_of(const Layout& layout, Form form, std::int64_t alignment = 1);
/// Elements from the buffer's start to the end of the last element.
std::int64_t span_of(const Layout& layout);

Layout transposed(const Layout& layout, std::span<const std::int64_t> order);
/// Stretched by NumPy's rule, with strides of zero.
Layout broadcast(const Layout& layout, const Shape& shape);
/// The same elements in the same order under another shape, if strides can express that.
std::optional<Layout> reshaped(const Layout& layout, const Shape& shape);

/// Prepares layouts of one shape for a loop over it: axes are ordered as they lie in the first layout's memory,
/// those of extent 1 go, and neighbours merge where every layout allows. At least one axis remains.
void coalesce(std::span<Layout> layouts);

/// A tensor over `address`, which is that of the first element.
Tensor view_of(const Layout& layout, void* address, Memory memory = Memory::host);

}  // namespace ferrule
