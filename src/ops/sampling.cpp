#include "ops/sampling.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/define_op.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

using Taps = std::vector<Tap>;

/// Every pair of a tap among the earlier axes and one along the next.
Taps cross(std::span<const Tap> earlier, std::span<const Tap> next, std::int64_t extent) {
  Taps taps;
  taps.reserve(earlier.size() * next.size());
  for (const Tap& a : earlier) {
    for (const Tap& b : next) taps.push_back({a.offset * extent + b.offset, a.weight * b.weight});
  }
  return taps;
}

double reflect(double x, double low, double high) {
  if (high <= low) return low;
  const double folded = std::fmod(std::abs(x - low), 2 * (high - low));
  return low + std::min(folded, 2 * (high - low) - folded);
}

/// Keys's cubic convolution kernel.
double cubic_weight(double distance) {
  constexpr double a = -0.75;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

/// The two taps of each sample.
std::size_t sampled_taps(const RoiAlign& op, const RoiAlign::Side& side, std::int64_t index, std::span<Tap> room) {
  const double start = side.from * op.scale - (op.half_pixel ? 0.5 : 0);
  const double stated = (side.to - side.from) * op.scale;
  const double bin = static_cast<float>(op.half_pixel ? stated : std::max(stated, 1.0)) / static_cast<float>(side.bins);
  const double samples = op.samples > 0 ? static_cast<double>(op.samples) : std::ceil(bin);
  const auto last = static_cast<double>(side.extent - 1);
  if (!std::isfinite(start) || !std::isfinite(bin) || samples < 1) return 0;
  // Samples more than one element outside count as zero, so of a huge region only those near the image are visited.
  const double spacing = bin / samples;
  const double origin = start + static_cast<double>(index) * bin + spacing / 2;
  const double skipped = op.samples > 0 ? 0 : std::clamp(std::floor((-1 - origin) / spacing), 0.0, samples);
  const double count = op.samples > 0 ? samples : std::min(samples - skipped, (last + 3) / spacing + 1);
  std::size_t found = 0;
  for (std::int64_t sample = 0; static_cast<double>(sample) < count; ++sample) {
    const double x = origin + (skipped + static_cast<double>(sample)) * spacing;
    const double inside = std::clamp(x, 0.0, last);
    double share = op.mode == RoiAlign::Mode::average ? 1 / samples : 1;
    if (x < -1 || x > last + 1) share = 0;
    const auto low = static_cast<std::int64_t>(inside);
    const double fraction = inside - static_cast<double>(low);
    room[found++] = {low, (1 - fraction) * share};
    room[found++] = {std::min(low + 1, side.extent - 1), fraction * share};
  }
  return found;
}

std::size_t whole_cell_taps(const RoiAlign& op, const RoiAlign::Side& side, std::int64_t index, std::span<Tap> room) {
  const float start = std::round(static_cast<float>(side.from * op.scale));
  const float bin =
      std::max(std::round(static_cast<float>(side.to * op.scale)) - start + 1, 1.0F) / static_cast<float>(side.bins);
  if (!std::isfinite(start) || !std::isfinite(bin)) return 0;
  const auto inside = [&](double at) {
    return static_cast<std::int64_t>(std::clamp(at + start, 0.0, static_cast<double>(side.extent)));
  };
  const std::int64_t end = inside(std::ceil(static_cast<float>(index + 1) * bin));
  std::size_t found = 0;
  for (std::int64_t at = inside(std::floor(static_cast<float>(index) * bin)); at < end; ++at) room[found++] = {at, 1};
  return found;
}

double combine(const Taps& taps, const double* plane, bool takes_largest) {
  double result = takes_largest && !taps.empty() ? -HUGE_VAL : 0;
  for (const Tap& tap : taps) {
    const double term = tap.weight * plane[tap.offset];
    if (takes_largest && std::isnan(term)) return term;
    result = takes_largest ? std::max(result, term) : result + term;
  }
  return result;
}

}  // namespace

std::span<Tap> GridSample::taps(double position, std::int64_t extent, std::span<Tap, most_taps> room) const {
  const auto last = static_cast<double>(extent - 1);
  const double margin = align_corners ? 0 : 0.5;
  // In float32, as the grid was made, so that a position meant to lie halfway between elements does.
  const auto unit = static_cast<float>(position) + 1;
  double x = align_corners ? unit / 2 * static_cast<float>(last) : (unit * static_cast<float>(extent) - 1) / 2;
  if (in_elements) x = position;
  if (mode == Mode::linear && x >= 0 && x < last) {
    const auto low = static_cast<std::int64_t>(x);
    room[1] = {low + 1, x - static_cast<double>(low)};
    room[0] = {low, 1 - room[1].weight};
    return room.first(2);
  }
  const auto brought_inside = [&](double at) {
    if (outside == Outside::reflection) at = reflect(at, -margin, last + margin);
    return outside == Outside::zeros ? at : std::clamp(at, 0.0, last);
  };
  if (mode != Mode::cubic) x = brought_inside(x);
  std::size_t count = 0;
  const auto add = [&](double at, double weight) {
    at = brought_inside(at);
    if (at >= 0 && at <= last) room[count++] = {static_cast<std::int64_t>(at), weight};
  };
  if (mode == Mode::nearest) {
    add(std::nearbyint(x), 1);
    return room.first(count);
  }
  const int reach = mode == Mode::cubic ? 2 : 1;
  for (int step = 1 - reach; step <= reach; ++step) {
    const double at = std::floor(x) + step;
    add(at, reach == 2 ? cubic_weight(std::abs(at - x)) : 1 - std::abs(at - x));
  }
  return room.first(count);
}

void GridSample::fields(Fields& field) {
  field("mode", mode, {"linear", "nearest", "cubic"});
  field("outside", outside, {"zeros", "border", "reflection"});
  field("align_corners", align_corners);
  field("in_elements", in_elements);
}

Types GridSample::infer(const Facts& in) const {
  expect_at_most_inputs(in, 2);
  in.expect_rank_at_least(0, 3, "input");
  in.expect_float(1, "grid");
  const int rank = in.shape(0).rank();
  in.expect_rank(1, rank, "grid");
  expect_same_extent(in.shape(1)[-1], rank - 2, "number of coordinates in the grid and of spatial axes");
  Shape shape{expect_same_extent(in.shape(0)[0], in.shape(1)[0], "batch sizes"), in.shape(0)[1]};
  for (int axis = 1; axis + 1 < rank; ++axis) shape.push_back(in.shape(1)[axis]);
  return {{in.dtype(0), shape}};
}

void GridSample::evaluate(const Arguments& in, Results out) const {
  if (in[0].count() == 0) return;
  const Shape& shape = in[0].shape();
  const Reals x = read_reals(in[0]);
  const Reals grid = read_reals(in[1]);
  const int axes = shape.rank() - 2;
  const std::int64_t plane = extent_product(shape, 2, shape.rank());
  const std::int64_t points = extent_product(out[0].shape(), 2, shape.rank());
  Reals y(out[0].count());
  for (std::int64_t point = 0; point < shape[0] * points; ++point) {
    Taps crossed{{0, 1}};
    std::array<Tap, most_taps> room{};
    for (int axis = 0; axis < axes; ++axis) {
      crossed = cross(crossed, taps(grid[point * axes + axes - 1 - axis], shape[2 + axis], room), shape[2 + axis]);
    }
    for (std::int64_t channel = 0; channel < shape[1]; ++channel) {
      const std::int64_t row = point / points * shape[1] + channel;
      y[row * points + point % points] = combine(crossed, &x[row * plane], false);
    }
  }
  write_reals(y, out[0]);
}

FERRULE_DEFINE_OP(GridSample)

std::span<Tap> RoiAlign::taps(const Side& side, std::int64_t bin, std::span<Tap> room) const {
  return room.first((mode == Mode::whole_cells ? whole_cell_taps : sampled_taps)(*this, side, bin, room));
}

void RoiAlign::check_images(std::span<const std::int64_t> images, std::int64_t batch) {
  for (std::size_t i = 0; i < images.size(); ++i) {
    if (images[i] >= 0 && images[i] < batch) continue;
    fail(ErrorCode::bad_index, join("region ", i, " is in image ", images[i], " of a batch of ", batch),
         "check the values of the network's inputs");
  }
}

void RoiAlign::fields(Fields& field) {
  field("mode", mode, {"average", "max", "whole_cells"});
  field("height", height);
  field("width", width);
  field("samples", samples);
  field("scale", scale);
  field("half_pixel", half_pixel);
}

Types RoiAlign::infer(const Facts& in) const {
  expect_at_most_inputs(in, 3);
  in.expect_float(0, "input");
  in.expect_rank(0, 4, "input");
  in.expect_float(1, "regions");
  in.expect_rank(1, 2, "regions");
  expect_same_extent(in.shape(1)[1], 4, "number of coordinates of a region and the number required");
  in.expect_integer(2, "regions' images");
  in.expect_rank(2, 1, "regions' images");
  constexpr std::int64_t most_samples = 256;
  if (height < 1 || width < 1 || samples < 0 || samples > most_samples) {
    fail(ErrorCode::invalid_model, join("regions are pooled to ", height, "x", width, " with ", samples, " samples"),
         join("both sides must be positive, and the samples from 0 to ", most_samples));
  }
  const std::int64_t regions =
      expect_same_extent(in.shape(1)[0], in.shape(2)[0], "numbers of regions and of their images");
  return {{in.dtype(0), {regions, in.shape(0)[1], height, width}}};
}

void RoiAlign::evaluate(const Arguments& in, Results out) const {
  const Shape& shape = in[0].shape();
  const Reals x = read_reals(in[0]);
  const Reals regions = read_reals(in[1]);
  const Integers images = read_integers(in[2]);
  check_images(images, shape[0]);
  if (x.empty()) return;
  Taps rows(most_taps(shape[2]));
  Taps columns(most_taps(shape[3]));
  Reals y(out[0].count());
  for (std::int64_t i = 0; i < std::ssize(images); ++i) {
    const Side down{regions[4 * i + 1], regions[4 * i + 3], height, shape[2]};
    const Side across{regions[4 * i], regions[4 * i + 2], width, shape[3]};
    for (std::int64_t bin = 0; bin < height * width; ++bin) {
      const Taps crossed = cross(taps(down, bin / width, rows), taps(across, bin % width, columns), shape[3]);
      for (std::int64_t channel = 0; channel < shape[1]; ++channel) {
        const double* plane = &x[(images[i] * shape[1] + channel) * shape[2] * shape[3]];
        y[(i * shape[1] + channel) * height * width + bin] = combine(crossed, plane, mode != Mode::average);
      }
    }
  }
  write_reals(y, out[0]);
}

FERRULE_DEFINE_OP(RoiAlign)

}  // namespace ferrule
