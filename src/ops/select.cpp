#include "ops/select.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "base/hash.hpp"
#include "graph/define_op.hpp"
#include "ops/pool.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

/// Integers that order as the elements do, with NaN last and both zeros equal.
Integers order_keys(const Tensor& tensor) {
  constexpr std::int64_t top = std::numeric_limits<std::int64_t>::max();
  if (!is_float(tensor.dtype())) {
    Integers keys = read_integers(tensor);
    if (tensor.dtype() != DType::u64) return keys;
    for (std::int64_t& key : keys) key ^= ~top;
    return keys;
  }
  Integers keys;
  keys.reserve(tensor.count());
  for (const double value : read_reals(tensor)) {
    const std::int64_t size = std::bit_cast<std::int64_t>(value) & top;
    const std::int64_t key = value < 0 ? -size : size;
    keys.push_back(std::isnan(value) ? top : key);
  }
  return keys;
}

Integers first_integers(std::int64_t count) {
  Integers values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

/// The position in `plane` of the largest element that the window of `output` covers, or 0 if it covers none.
std::int64_t best_in_window(const std::vector<WindowAxis>& axes, const Shape& output, const double* plane) {
  // Only the taps inside the input are visited, however large the window is.
  Shape first = output;
  Shape taps = output;
  for (int i = 0; i < output.rank(); ++i) {
    const WindowAxis& axis = axes[i];
    const std::int64_t start = output[i] * axis.stride - axis.pad_begin;
    const std::int64_t skipped = divide_up(std::max<std::int64_t>(-start, 0), axis.dilation);
    first[i] = start + skipped * axis.dilation;
    taps[i] =
        std::min(axis.kernel - skipped, divide_up(std::max<std::int64_t>(axis.input - first[i], 0), axis.dilation));
    if (taps[i] <= 0) return 0;
  }
  std::int64_t best = -1;
  Shape tap = Shape::filled(output.rank(), 0);
  for (bool more = true; more; more = advance(tap, taps)) {
    std::int64_t at = 0;
    for (int i = 0; i < output.rank(); ++i) at = at * axes[i].input + first[i] + tap[i] * axes[i].dilation;
    if (best < 0 || plane[at] > plane[best] || (std::isnan(plane[at]) && !std::isnan(plane[best]))) best = at;
  }
  return best;
}

}  // namespace

void TopK::fields(Fields& field) {
  field("axis", axis);
  field("largest", largest);
}

Types TopK::infer(const Facts& in) const {
  expect_at_most_inputs(in, 2);
  expect_same_extent(list_length(in, 1, "k"), 1, "number of values in k and the number allowed");
  Shape shape = in.shape(0);
  if (shape.has_rank()) {
    const int along = normalise_axis(axis, shape.rank());
    const std::optional<Integers> k = in.integers(1);
    if (k && (k->front() < 0 || (is_known(shape[along]) && k->front() > shape[along]))) {
      fail(ErrorCode::invalid_shape,
           join("the best ", k->front(), " cannot be taken along axis ", along, " of ", shape),
           "k must be from 0 to that extent; give the network a larger input");
    }
    shape[along] = k ? k->front() : unknown_extent;
  }
  return {{in.dtype(0), shape}, {DType::i64, shape}};
}

void TopK::evaluate(const Arguments& in, Results out) const {
  const int along = normalise_axis(axis, in[0].shape().rank());
  const Tensor rows = with_axis_last(in[0], along).as(in[0].dtype());
  const Integers keys = order_keys(rows);
  const std::int64_t length = in[0].shape()[along];
  const std::int64_t k = out[0].shape()[along];
  Integers indices;
  Integers sources;
  for (std::int64_t first = 0; first < std::ssize(keys); first += length) {
    Integers order = first_integers(length);
    const std::int64_t* row = &keys[first];
    std::partial_sort(order.begin(), order.begin() + k, order.end(), [&](std::int64_t a, std::int64_t b) {
      return row[a] == row[b] ? a < b : (row[a] > row[b]) == largest;
    });
    for (std::int64_t i = 0; i < k; ++i) {
      indices.push_back(order[i]);
      sources.push_back(first + order[i]);
    }
  }
  const Tensor values = with_axis_last(out[0], along);
  copy_elements(take_along(rows.reshaped({rows.count()}), 0, sources).reshaped(values.shape()), values);
  write_integers(indices, with_axis_last(out[1], along));
}

FERRULE_DEFINE_OP(TopK)

Types CountNonZero::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  return {{DType::i64, {1}}};
}

void CountNonZero::evaluate(const Arguments& in, Results out) const {
  out[0] = integer_tensor({std::ranges::count_if(read_integers(in[0].as(DType::boolean)), std::identity())});
}

FERRULE_DEFINE_OP(CountNonZero)

Types NonZero::infer(const Facts& in) const {
  expect_at_most_inputs(in, 2);
  std::int64_t count = unknown_extent;
  if (in.has(1)) {
    expect_same_extent(list_length(in, 1, "count"), 1, "number of values in the count and the number allowed");
    if (const std::optional<Integers> stated = in.integers(1)) count = std::max<std::int64_t>(stated->front(), 0);
  }
  return {{DType::i64, {in.shape(0).has_rank() ? in.shape(0).rank() : unknown_extent, count}}};
}

void NonZero::evaluate(const Arguments& in, Results out) const {
  const Shape& shape = in[0].shape();
  Integers found;
  std::int64_t count = 0;
  Shape index = Shape::filled(shape.rank(), 0);
  for (const std::int64_t is_set : read_integers(in[0].as(DType::boolean))) {
    if (is_set != 0) found.insert(found.end(), index.begin(), index.end());
    count += is_set != 0 ? 1 : 0;
    advance(index, shape);
  }
  if (in[1]) count = out[0].shape()[1];
  out[0] = Tensor(DType::i64, {shape.rank(), count});
  found.resize(out[0].count());
  write_integers(found, with_axis_last(out[0], 0));
}

FERRULE_DEFINE_OP(NonZero)

void Unique::fields(Fields& field) { field("sorted", sorted); }

Types Unique::infer(const Facts& in) const {
  expect_at_most_inputs(in, 1);
  in.expect_rank_at_least(0, 1, "input");
  const TensorType list{DType::i64, {unknown_extent}};
  return {list, {DType::i64, {in.shape(0).has_rank() ? in.shape(0)[0] : unknown_extent}}, list};
}

void Unique::evaluate(const Arguments& in, Results out) const {
  const Integers keys = order_keys(in[0]);
  const std::int64_t width = extent_product(in[0].shape(), 1, in[0].shape().rank());
  const auto slice = [&](std::int64_t i) { return std::span(keys).subspan(i * width, width); };
  Integers firsts;
  Integers first_of(in[0].shape()[0]);
  // This is also what a GPU's engine runs, and a standard map would take most of the time.
  Integers table(std::bit_ceil(2 * first_of.size()), -1);
  for (std::int64_t i = 0; i < std::ssize(first_of); ++i) {
    const std::size_t last = table.size() - 1;
    std::size_t slot = hash_bytes(slice(i).data(), slice(i).size_bytes()) & last;
    while (table[slot] >= 0 && std::ranges::mismatch(slice(table[slot]), slice(i)).in2 != slice(i).end())
      slot = (slot + 1) & last;
    if (table[slot] < 0) firsts.push_back(table[slot] = i);
    first_of[i] = table[slot];
  }
  if (sorted) std::ranges::sort(firsts, std::ranges::lexicographical_compare, slice);
  Integers which(first_of.size());
  Integers counts(firsts.size());
  for (std::int64_t i = 0; i < std::ssize(firsts); ++i) which[firsts[i]] = i;
  for (std::size_t i = 0; i < which.size(); ++i) {
    which[i] = which[first_of[i]];
    ++counts[which[i]];
  }
  out[0] = integer_tensor(firsts);
  out[1] = integer_tensor(which);
  out[2] = integer_tensor(counts);
}

FERRULE_DEFINE_OP(Unique)

void ArgMaxPool::fields(Fields& field) {
  field("kernel", kernel);
  window.fields(field);
}

Types ArgMaxPool::infer(const Facts& in) const {
  if (!in.shape(0).has_rank()) return {{DType::i64, Shape::unranked()}};
  return {{DType::i64, Pool{.kernel = kernel, .window = window}.infer(in)[0].shape}};
}

void ArgMaxPool::evaluate(const Arguments& in, Results out) const {
  if (in[0].count() == 0) return;
  const std::vector<WindowAxis> axes = window.axes(in[0].shape(), kernel);
  const Reals x = read_reals(in[0]);
  const Shape outputs(std::span(out[0].shape().begin() + 2, out[0].shape().end()));
  const std::int64_t plane_size = extent_product(in[0].shape(), 2, in[0].shape().rank());
  const double* plane = x.data();
  Shape output = Shape::filled(outputs.rank(), 0);
  for (std::int64_t& best : out[0].values<std::int64_t>()) {
    best = best_in_window(axes, output, plane);
    if (!advance(output, outputs)) plane += plane_size;
  }
}

FERRULE_DEFINE_OP(ArgMaxPool)

}  // namespace ferrule
