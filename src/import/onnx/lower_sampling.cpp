// Operators that read or write an image at computed positions.
#include "base/text.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/recipes.hpp"
#include "ops/convolution.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/sampling.hpp"

namespace ferrule::onnx {
namespace {

/// The number of elements of a list of extents, which is a rank and so cannot change with the inputs' sizes.
int list_rank(Layer& node, std::size_t input, int least, int most) {
  const std::int64_t count = node.graph().shape(node.input(input)).count();
  require(count >= least && count <= most,
          join("input ", input, " must have a fixed length from ", least, " to ", most));
  return static_cast<int>(count);
}

ValueId element(Layer& node, ValueId list, std::int64_t index) { return node.slice(list, 0, index, index + 1); }

ValueIds grid_sample(Layer& node) {
  node.keep_fp32();
  const std::size_t mode =
      node.get_choice("mode", {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"}) % 3;
  const std::size_t outside = node.get_choice("padding_mode", {"zeros", "border", "reflection"});
  return {node.add(GridSample{static_cast<GridSample::Mode>(mode), static_cast<GridSample::Outside>(outside),
                              node.get_flag("align_corners")},
                   node.inputs())};
}

ValueIds affine_grid(Layer& node) {
  node.keep_fp32();
  const ValueId theta = widened(node, node.input(0));
  const int axes = list_rank(node, 1, 4, 5) - 2;
  const ValueId space = node.concat({node.slice(node.input(1), 0, 2, to_the_end), node.integers({1})});
  ValueIds coordinates;
  for (int axis = axes - 1; axis >= 0; --axis) {
    const ValueId extent = node.cast(element(node, space, axis), node.dtype(theta));
    const ValueId twice = scaled(node, node.cast(positions(node, element(node, space, axis)), node.dtype(theta)), 2);
    const ValueId last = node.binary(Function::sub, extent, 1);
    const ValueId span = node.get_flag("align_corners") ? node.binary(Function::max, last, 1) : extent;
    const ValueId unit = quotient(node, difference(node, twice, last), span);
    coordinates.push_back(node.expand(node.unsqueeze(unit, count_up(1, axes + 1 - axis)), space));
  }
  coordinates.push_back(filled(node, node.dtype(theta), 1, space));
  const ValueId points = merge_axes(node, node.concat(coordinates, -1), 0, axes);
  const ValueId moved = node.add(MatMul{}, {points, node.transpose(theta, {0, 2, 1})});
  return {node.cast(replace_axis(node, moved, 1, node.slice(space, 0, 0, axes)), node.dtype(node.input(0)))};
}

ValueIds roi_align(Layer& node) {
  node.keep_fp32();
  const std::size_t coordinates = node.get_choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"},
                                                  node.opset() < 16 ? "output_half_pixel" : "half_pixel");
  const RoiAlign op{.mode = static_cast<RoiAlign::Mode>(node.get_choice("mode", {"avg", "max"})),
                    .height = node.get_integer("output_height", 1),
                    .width = node.get_integer("output_width", 1),
                    .samples = std::max<std::int64_t>(node.get_integer("sampling_ratio", 0), 0),
                    .scale = node.get_real("spatial_scale", 1),
                    .half_pixel = coordinates == 0};
  return {node.add(op, node.inputs())};
}

ValueIds max_roi_pool(Layer& node) {
  node.keep_fp32();
  const Integers size = node.get_integers("pooled_shape");
  require(size.size() == 2, "pooled_shape must be a height and a width");
  const RoiAlign op{RoiAlign::Mode::whole_cells, size[0], size[1], 0, node.get_real("spatial_scale", 1)};
  const ValueId images = node.cast(node.gather(node.input(1), node.integer(0), 1), DType::i64);
  return {node.add(op, {node.input(0), node.slice(node.input(1), 1, 1, 5), images})};
}

/// The node's strides, dilations and pads for each of `count` spatial axes, checked.
Window given_window(Layer& node) {
  Window window = node.get_window();
  require(window.padding == Window::Padding::given, "the operator has no auto_pad");
  return window;
}

ValueId spaced(Layer& node, ValueId count, std::int64_t step) {
  return product(node, positions(node, count), node.integer(step));
}

/// Samples the input at every tap of every window, which leaves a convolution of one element.
ValueIds deformable_convolution(Layer& node) {
  node.ignore({"kernel_shape"});
  node.keep_fp32();
  const ValueId x = widened(node, node.input(0));
  const ValueId weights = node.input(1);
  require(node.rank(x) == 4, "only two spatial axes are supported");
  const std::int64_t groups = get_positive(node, "offset_group", 1);
  const auto by_group = [&](ValueId value) { return merge_axes(node, split_axis(node, value, 1, {groups, -1}), 0, 2); };
  // [N * groups, kernel height, kernel width, 2, output height, output width]
  const ValueId offsets = replace_axis(node, by_group(node.cast(node.input(2), node.dtype(x))), 1,
                                       node.concat({node.shape_of(weights, 2), node.integers({2})}));
  const std::vector<WindowAxis> axes = given_window(node).axes(Shape::filled(4, unknown_extent), Integers(2, 1));
  ValueIds coordinates;
  for (const int axis : {1, 0}) {
    const ValueId shift = node.gather(offsets, node.integer(axis), 3);
    const ValueId taps =
        node.along_axis(spaced(node, node.extent(weights, 2 + axis), axes[axis].dilation), shift, 1 + axis);
    const ValueId starts =
        node.along_axis(spaced(node, node.extent(shift, 3 + axis), axes[axis].stride), shift, 3 + axis);
    const ValueId regular =
        node.cast(sum(node, taps, difference(node, starts, node.integer(axes[axis].pad_begin))), node.dtype(x));
    coordinates.push_back(node.unsqueeze(merge_axes(node, sum(node, regular, shift), 1, 4), {3}));
  }
  ValueId samples = node.cast(node.add(GridSample{.in_elements = true}, {by_group(x), node.concat(coordinates, 3)}),
                              node.dtype(weights));
  if (node.has(4))
    samples = product(node, samples, node.unsqueeze(merge_axes(node, by_group(node.input(4)), 1, 3), {1}));
  const ValueId columns =
      reshape_from(node, samples, {node.extent(x, 0), node.integers({-1}), node.shape_of(offsets, 4)});
  const ValueId filters = node.unsqueeze(merge_axes(node, weights, 1, 4), {2, 3});
  return {node.add(Conv{.groups = node.get_integer("group", 1)}, {columns, filters, node.optional(3)})};
}

ValueIds columns_to_image(Layer& node) {
  return {node.add(Col2Im{given_window(node)}, {node.input(0), node.input(1), node.input(2)})};
}

}  // namespace

OperatorRows sampling_operators() {
  static constexpr auto rows = std::to_array<OperatorRow>({
      {"AffineGrid", affine_grid},
      {"Col2Im", columns_to_image},
      {"DeformConv", deformable_convolution},
      {"GridSample", grid_sample},
      {"MaxRoiPool", max_roi_pool},
      {"RoiAlign", roi_align},
      {"com.microsoft.GridSample", grid_sample},
  });
  return rows;
}

}  // namespace ferrule::onnx
