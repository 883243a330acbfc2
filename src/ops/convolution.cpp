#include "ops/convolution.hpp"

#include <algorithm>

#include "graph/define_op.hpp"
#include "ops/shared.hpp"
#include "ops/window_settings.hpp"

namespace ferrule {
namespace {

/// The references work on this many window positions at a time.
constexpr std::int64_t tile = 128;

std::span<const std::int64_t> kernel_of(const Shape& weights) {
  return {weights.begin() + std::min(weights.rank(), 2), weights.end()};
}

void check_operands(const Facts& in, std::int64_t groups) {
  in.expect_float(0, "input");
  in.expect_rank_at_least(0, 3, "input");
  in.expect_dtype(1, in.dtype(0), "weights");
  in.expect_rank(0, std::max(in.shape(1).rank(), 3), "input");
  in.expect_rank(1, in.shape(0).rank(), "weights");
  const std::int64_t filters = in.shape(1)[0];
  if (groups < 1 || (is_known(filters) && filters % groups != 0)) {
    fail(ErrorCode::invalid_model, join("weights of shape ", in.shape(1), " cannot form ", groups, " groups"),
         "the number of groups must be positive and divide the weights' first extent");
  }
}

Types result_type(const Facts& in, std::int64_t channels, const std::vector<WindowAxis>& axes) {
  expect_bias(in, 2, channels);
  Shape shape{in.shape(0)[0], channels};
  for (const WindowAxis& axis : axes) shape.push_back(axis.output);
  return {{in.dtype(0), shape}};
}

/// [taps, count]: for the outputs from `first` on, where in an input plane each tap reads, or -1 in the padding.
Integers tap_offsets(const std::vector<WindowAxis>& axes, std::int64_t taps, std::int64_t first, std::int64_t count) {
  Integers offsets;
  offsets.reserve(taps * count);
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    for (std::int64_t output = first; output < first + count; ++output) {
      std::int64_t offset = 0;
      std::int64_t pitch = 1;
      std::int64_t k = tap;
      std::int64_t o = output;
      for (auto axis = axes.rbegin(); axis != axes.rend() && offset >= 0; ++axis) {
        const std::int64_t at = o % axis->output * axis->stride - axis->pad_begin + k % axis->kernel * axis->dilation;
        offset = at >= 0 && at < axis->input ? offset + at * pitch : -1;
        pitch *= axis->input;
        k /= axis->kernel;
        o /= axis->output;
      }
      offsets.push_back(offset);
    }
  }
  return offsets;
}

std::int64_t plane_size(const Tensor& tensor) { return extent_product(tensor.shape(), 2, tensor.shape().rank()); }

/// The output's elements before any product is added.
Reals start_from_bias(const Tensor& bias, const Shape& output) {
  if (!bias) return Reals(output.count());
  Shape channels = Shape::filled(output.rank(), 1);
  channels[1] = output[1];
  return read_reals(broadcast_view(bias.reshaped(channels), output));
}

}  // namespace

std::vector<WindowAxis> Conv::axes(const Shape& input, const Shape& weights) const {
  return window.axes(input, kernel_of(weights));
}

void Conv::fields(Fields& field) {
  window.fields(field);
  field("groups", groups);
}

Types Conv::infer(const Facts& in) const {
  expect_at_most_inputs(in, 3);
  check_operands(in, groups);
  const std::int64_t channels = extent_product(in.shape(1)[1], groups);
  if (!may_equal(in.shape(0)[1], channels)) {
    fail(ErrorCode::invalid_shape, join("the input has ", in.shape(0)[1], " channels, and the weights take ", channels),
         "the channels are axis 1; check the layout and the shapes of the network's inputs");
  }
  return result_type(in, in.shape(1)[0], axes(in.shape(0), in.shape(1)));
}

void Conv::evaluate(const Arguments& in, Results out) const {
  Reals y = start_from_bias(in[2], out[0].shape());
  if (in[0].count() == 0) return write_reals(y, out[0]);
  const Reals x = read_reals(in[0]);
  const Reals w = read_reals(in[1]);
  const std::vector<WindowAxis> sliding = axes(in[0].shape(), in[1].shape());
  const std::int64_t filters = in[1].shape()[0] / groups;
  const std::int64_t channels = in[1].shape()[1];
  const std::int64_t taps = plane_size(in[1]);
  const std::int64_t depth = channels * taps;
  const std::int64_t pixels = plane_size(in[0]);
  const std::int64_t outputs = plane_size(out[0]);
  Reals patches(depth * std::min(tile, outputs));
  for (std::int64_t first = 0; first < outputs; first += tile) {
    const std::int64_t count = std::min(tile, outputs - first);
    const Integers offsets = tap_offsets(sliding, taps, first, count);
    for (std::int64_t part = 0; part < in[0].shape()[0] * groups; ++part) {  // one group of one image
      double* cell = patches.data();
      for (std::int64_t c = 0; c < channels; ++c) {
        const double* plane = &x[(part * channels + c) * pixels];
        for (const std::int64_t offset : offsets) *cell++ = offset < 0 ? 0 : plane[offset];
      }
      add_product({&w[part % groups * filters * depth], depth}, {patches.data(), count},
                  {&y[part * filters * outputs + first], outputs}, filters, depth, count);
    }
  }
  write_reals(y, out[0]);
}

FERRULE_DEFINE_OP(Conv)

std::vector<WindowAxis> ConvTranspose::axes(const Shape& input, const Shape& weights, const Integers& wanted) const {
  std::vector<WindowAxis> result = declared_axes(window, input, kernel_of(weights));
  const auto count = static_cast<int>(result.size());
  const bool derives_pads = !wanted.empty() || window.padding != Window::Padding::given;
  for (int i = 0; i < count; ++i) {
    WindowAxis& axis = result[i];
    const std::int64_t extra = window_setting(output_padding, i, count, 0, "output paddings");
    if (derives_pads) {
      axis.output = wanted.empty() ? extent_product(axis.input, axis.stride)
                                   : window_setting(wanted, i, count, 0, "output extents");
      axis.pad_begin = axis.pad_end = unknown_extent;
    }
    if (!is_known(axis.input) || !is_known(axis.kernel)) continue;
    const std::int64_t full = checked_sum(checked_product(axis.input - 1, axis.stride), reach_of(axis) + extra);
    if (derives_pads) {
      share_padding(axis, full - axis.output, window.padding == Window::Padding::same_upper);
      continue;
    }
    axis.output = full - axis.pad_begin - axis.pad_end;
    if (axis.output < 0) {
      fail(ErrorCode::invalid_shape,
           join("pads of ", axis.pad_begin, " and ", axis.pad_end, " remove more than the output's extent of ", full),
           "give the network a larger input");
    }
  }
  return result;
}

void ConvTranspose::fields(Fields& field) {
  window.fields(field);
  field("groups", groups);
  field("output_padding", output_padding);
}

Types ConvTranspose::infer(const Facts& in) const {
  expect_at_most_inputs(in, 4);
  check_operands(in, groups);
  expect_same_extent(in.shape(0)[1], in.shape(1)[0], "channels of the input and of the weights");
  const std::int64_t channels = extent_product(in.shape(1)[1], groups);
  if (!in.has(3)) return result_type(in, channels, axes(in.shape(0), in.shape(1), {}));
  list_length(in, 3, "output extents");
  if (const auto wanted = in.integers(3)) return result_type(in, channels, axes(in.shape(0), in.shape(1), *wanted));
  return result_type(in, channels, declared_axes(window, in.shape(0), kernel_of(in.shape(1))));
}

void ConvTranspose::evaluate(const Arguments& in, Results out) const {
  Reals y = start_from_bias(in[2], out[0].shape());
  if (in[0].count() == 0) return write_reals(y, out[0]);
  // Each input goes to where a convolution the other way would have read it from.
  std::vector<WindowAxis> reversed = axes(in[0].shape(), in[1].shape(), in[3] ? read_integers(in[3]) : Integers{});
  for (WindowAxis& axis : reversed) std::swap(axis.input, axis.output);
  const std::int64_t channels = in[1].shape()[0] / groups;
  const std::int64_t filters = in[1].shape()[1];
  const std::int64_t taps = plane_size(in[1]);
  const std::int64_t rows = filters * taps;
  const std::int64_t pixels = plane_size(in[0]);
  const std::int64_t outputs = plane_size(out[0]);
  const Reals x = read_reals(in[0]);
  const Reals w = read_reals(permuted_view(in[1].reshaped({groups, channels, rows}), Integers{0, 2, 1}));
  for (std::int64_t first = 0; first < pixels; first += tile) {
    const std::int64_t count = std::min(tile, pixels - first);
    const Integers offsets = tap_offsets(reversed, taps, first, count);
    for (std::int64_t part = 0; part < in[0].shape()[0] * groups; ++part) {
      Reals patches(rows * count);
      add_product({&w[part % groups * rows * channels], channels}, {&x[part * channels * pixels + first], pixels},
                  {patches.data(), count}, rows, channels, count);
      const double* cell = patches.data();
      for (std::int64_t k = 0; k < filters; ++k) {
        double* plane = &y[(part * filters + k) * outputs];
        for (const std::int64_t offset : offsets) {
          if (offset >= 0) plane[offset] += *cell;
          ++cell;
        }
      }
    }
  }
  write_reals(y, out[0]);
}

FERRULE_DEFINE_OP(ConvTranspose)

std::vector<WindowAxis> Col2Im::axes(const Integers& image, const Integers& block) const {
  Shape shape{1, 1};
  for (const std::int64_t extent : image) shape.push_back(extent);
  std::vector<WindowAxis> all = window.axes(shape, block);
  for (WindowAxis& axis : all) std::swap(axis.input, axis.output);
  return all;
}

void Col2Im::fields(Fields& field) { window.fields(field); }

Types Col2Im::infer(const Facts& in) const {
  expect_at_most_inputs(in, 3);
  in.expect_float(0, "input");
  in.expect_rank(0, 3, "input");
  const std::int64_t rank =
      expect_same_extent(list_length(in, 1, "image's extents"), list_length(in, 2, "block's extents"),
                         "ranks of the image and of a block");
  if (!is_known(rank)) return {{in.dtype(0), Shape::unranked()}};
  const std::optional<Integers> image = in.integers(1);
  const std::optional<Integers> block = in.integers(2);
  const auto is_below_one = [](const std::optional<Integers>& list) { return list && std::ranges::min(*list) < 1; };
  if (rank < 1 || rank > Shape::max_rank - 2 || is_below_one(image) || is_below_one(block)) {
    fail(ErrorCode::invalid_shape, "the extents of the image or of a block are out of range",
         join("each must be from 1 to ", Shape::max_rank - 2, " positive numbers"));
  }
  Shape shape = Shape::filled(static_cast<int>(rank) + 2, unknown_extent);
  shape[0] = in.shape(0)[0];
  for (int axis = 0; image && axis < rank; ++axis) shape[axis + 2] = (*image)[axis];
  if (block && is_known(in.shape(0)[1])) {
    const std::int64_t taps = Shape(*block).count();
    shape[1] = in.shape(0)[1] / taps;
    expect_same_extent(in.shape(0)[1], shape[1] * taps, "input's second extent and that of whole blocks");
  }
  if (image && block) {
    std::int64_t windows = 1;
    for (const WindowAxis& axis : axes(*image, *block)) windows = extent_product(windows, axis.input);
    expect_same_extent(in.shape(0)[2], windows, "numbers of blocks and of windows");
  }
  return {{in.dtype(0), shape}};
}

void Col2Im::evaluate(const Arguments& in, Results out) const {
  const Integers block = read_integers(in[2]);
  std::vector<WindowAxis> reversed = axes(read_integers(in[1]), block);
  for (WindowAxis& axis : reversed) std::swap(axis.input, axis.output);
  const Reals x = read_reals(in[0]);
  const std::int64_t pixels = plane_size(out[0]);
  const Integers offsets = x.empty() ? Integers() : tap_offsets(reversed, Shape(block).count(), 0, in[0].shape()[2]);
  Reals y(out[0].count());
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (const std::int64_t offset = offsets[i % offsets.size()]; offset >= 0)
      y[i / offsets.size() * pixels + offset] += x[i];
  }
  write_reals(y, out[0]);
}

FERRULE_DEFINE_OP(Col2Im)

}  // namespace ferrule
