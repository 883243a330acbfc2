#include "ops/movement.hpp"

#include <algorithm>

#include "graph/define_op.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

std::int64_t modulo(std::int64_t value, std::int64_t period) { return (value % period + period) % period; }

/// Which of `extent` elements the position `at`, which may lie outside them, copies.
std::int64_t fold_position(Pad::Mode mode, std::int64_t at, std::int64_t extent) {
  if (mode == Pad::Mode::edge || extent == 1) return std::clamp<std::int64_t>(at, 0, extent - 1);
  if (mode == Pad::Mode::wrap) return modulo(at, extent);
  const std::int64_t repeated = mode == Pad::Mode::symmetric ? 1 : 0;
  const std::int64_t period = 2 * (extent - 1 + repeated);
  const std::int64_t phase = modulo(at, period);
  return phase < extent ? phase : period - repeated - phase;
}

std::int64_t cropped_extent(std::int64_t extent, std::int64_t before, std::int64_t after) {
  return checked_sum(checked_sum(extent, std::min<std::int64_t>(before, 0)), std::min<std::int64_t>(after, 0));
}

std::int64_t padded_extent(Pad::Mode mode, std::int64_t extent, std::int64_t before, std::int64_t after) {
  constexpr std::int64_t most = std::int64_t{1} << 40;
  if (std::min(before, after) < -most || std::max(before, after) > most) {
    fail(ErrorCode::limit_exceeded, join("an axis is padded by ", before, " and ", after), "use smaller pads");
  }
  if (before == 0 && after == 0) return extent;
  if (!is_known(extent)) return unknown_extent;
  const std::int64_t padded = checked_sum(extent, before + after);
  if (padded < 0 || (padded > 0 && mode != Pad::Mode::constant && cropped_extent(extent, before, after) <= 0)) {
    fail(ErrorCode::invalid_shape, join("pads of ", before, " and ", after, " leave nothing of an extent of ", extent),
         "give the network a larger input");
  }
  return padded;
}

std::int64_t checked_index(std::int64_t index, std::int64_t extent) {
  if (index < -extent || index >= extent) {
    fail(ErrorCode::bad_index, join("index ", index, " is out of range for an axis of ", extent),
         extent == 0 ? "an empty axis has no index" : join("indices must be from ", -extent, " to ", extent - 1));
  }
  return index < 0 ? index + extent : index;
}

}  // namespace

void Concat::fields(Fields& field) { field("axis", axis); }

Types Concat::infer(const Facts& in) const {
  Shape shape = in.shape(0);
  const int along = normalise_axis(axis, shape.rank());
  for (std::size_t i = 1; i < in.size(); ++i) {
    in.expect_dtype(i, in.dtype(0), "parts");
    in.expect_rank(i, shape.rank(), "parts");
    const Shape& part = in.shape(i);
    for (int other = 0; other < shape.rank(); ++other) {
      if (other != along && !may_equal(shape[other], part[other])) {
        fail(ErrorCode::invalid_shape,
             join("shapes ", in.shape(0), " and ", part, " cannot be joined along axis ", along),
             "every other extent must be the same; check the shapes of the network's inputs");
      }
      shape[other] = other == along ? extent_sum(shape[other], part[other]) : merge_extents(shape[other], part[other]);
    }
  }
  return {{in.dtype(0), shape}};
}

std::optional<Partial> Concat::propagate(const Facts& in) const {
  if (extent_product(in.shape(0), 0, normalise_axis(axis, in.shape(0).rank())) != 1) return std::nullopt;
  Partial all;
  for (std::size_t i = 0; i < in.size(); ++i) {
    const std::optional<Partial> part = in.partial(i);
    if (!part) return std::nullopt;
    all.insert(all.end(), part->begin(), part->end());
  }
  return all;
}

void Concat::evaluate(const Arguments& in, Results out) const {
  const Strides& strides = out[0].strides();
  const int along = normalise_axis(axis, strides.rank());
  std::int64_t start = 0;
  for (const Tensor& part : in.all()) {
    copy_elements(part, strided_view(out[0], part.shape(), strides, start * strides[along]));
    start += part.shape()[along];
  }
}

FERRULE_DEFINE_OP(Concat)

Integers Pad::sources(std::int64_t extent, std::int64_t before, std::int64_t after) const {
  Integers result(padded_extent(mode, extent, before, after));
  // Cropping comes first, so what it removes is never mirrored back in.
  const std::int64_t skipped = std::max<std::int64_t>(-before, 0);
  const std::int64_t kept = cropped_extent(extent, before, after);
  for (std::int64_t i = 0; i < std::ssize(result); ++i) {
    const std::int64_t at = i - before;
    if (mode == Mode::constant) {
      result[i] = at >= 0 && at < extent ? at : -1;
    } else {
      result[i] = skipped + fold_position(mode, at - skipped, kept);
    }
  }
  return result;
}

void Pad::fields(Fields& field) { field("mode", mode, {"constant", "reflect", "symmetric", "edge", "wrap"}); }

Types Pad::infer(const Facts& in) const {
  expect_at_most_inputs(in, 3);
  Shape shape = in.shape(0);
  const int rank = shape.rank();
  expect_same_extent(list_length(in, 1, "pads"), std::int64_t{2} * rank, "number of pads and twice the number of axes");
  if (in.has(2)) {
    in.expect_dtype(2, in.dtype(0), "fill value");
    expect_same_extent(in.shape(2).count(), 1, "number of fill values and the number allowed");
  }
  const Partial pads = in.partial(1).value_or(Partial(std::size_t{2} * rank));
  for (int i = 0; i < rank; ++i) {
    const bool known = pads[i].known && pads[rank + i].known;
    shape[i] = known ? padded_extent(mode, shape[i], pads[i].value, pads[rank + i].value) : unknown_extent;
  }
  return {{in.dtype(0), shape}};
}

void Pad::evaluate(const Arguments& in, Results out) const {
  const Integers pads = read_integers(in[1]);
  const int rank = in[0].shape().rank();
  Tensor padded = in[0];
  for (int i = 0; i < rank; ++i) {
    if (pads[i] == 0 && pads[rank + i] == 0) continue;
    padded = take_along(padded, i, sources(padded.shape()[i], pads[i], pads[rank + i]), in[2]);
  }
  copy_elements(padded, out[0]);
}

FERRULE_DEFINE_OP(Pad)

void Gather::fields(Fields& field) { field("axis", axis); }

Types Gather::infer(const Facts& in) const {
  expect_at_most_inputs(in, 2);
  in.expect_integer(1, "indices");
  const Shape& data = in.shape(0);
  const int along = normalise_axis(axis, data.rank());
  if (data[along] == 0 && in.shape(1).count() > 0) checked_index(0, 0);
  Shape shape(std::span(data.begin(), along));
  for (const std::int64_t extent : in.shape(1)) shape.push_back(extent);
  for (int i = along + 1; i < data.rank(); ++i) shape.push_back(data[i]);
  return {{in.dtype(0), shape}};
}

std::optional<Partial> Gather::propagate(const Facts& in) const {
  if (in.shape(0).rank() != 1) return std::nullopt;
  const std::optional<Partial> data = in.partial(0);
  const std::optional<Integers> indices = in.integers(1);
  if (!data || !indices) return std::nullopt;
  Partial result;
  for (const std::int64_t index : *indices) result.push_back((*data)[checked_index(index, std::ssize(*data))]);
  return result;
}

void Gather::evaluate(const Arguments& in, Results out) const {
  const int along = normalise_axis(axis, in[0].shape().rank());
  Integers indices = read_integers(in[1]);
  for (std::int64_t& index : indices) index = checked_index(index, in[0].shape()[along]);
  copy_elements(take_along(in[0], along, indices).reshaped(out[0].shape()), out[0]);
}

FERRULE_DEFINE_OP(Gather)

}  // namespace ferrule
