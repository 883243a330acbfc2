#include "maker.hpp"

#include <algorithm>
#include <cmath>

#include "ferrule/error.hpp"

namespace ferrule::testing {

Id Maker::add(Item item) {
  item.is_strict = is_strict_;
  recipe_.tensors.push_back(std::move(item));
  return static_cast<Id>(recipe_.tensors.size()) - 1;
}

Tensor Maker::uniform(const TensorType& type, double low, double high) {
  require(type.shape.count() <= 4 * most_elements_);
  Reals values(type.shape.count());
  for (double& value : values) value = is_float(type.dtype) ? real(low, high) : std::floor(real(low, high));
  return real_tensor(type, values);
}

Id Maker::input(const Shape& shape, double low, double high) {
  const bool has_batch = shape.rank() > 1 && open_batch_ > 0 && shape[0] == open_batch_;
  return add({Item::Role::input, uniform({dtype_, shape}, low, high), has_batch ? Integers{0} : Integers{}});
}

Id Maker::weights(const Shape& shape, double low, double high) {
  return add({one_in(25) ? Item::Role::input : Item::Role::constant, uniform({dtype_, shape}, low, high)});
}

Id Maker::filters(const Shape& shape, std::int64_t terms) {
  const double bound = std::sqrt(3 / static_cast<double>(std::max<std::int64_t>(terms, 1)));
  return weights(shape, -bound, bound);
}

Id Maker::indices(const Shape& shape, std::int64_t extent) {
  require(extent > 0);
  const auto bound = static_cast<double>(extent);
  return add({one_in(2) ? Item::Role::input : Item::Role::constant, uniform({DType::i64, shape}, -bound, bound)});
}

Ids Maker::several(const std::string& operation, const Ids& inputs, const LayerAttributes& attributes,
                   std::int64_t outputs) {
  Layer layer{operation, inputs, attributes};
  for (Id i = 0; i < outputs; ++i) layer.outputs.push_back(static_cast<Id>(recipe_.tensors.size()) + i);
  std::vector<Tensor> results;
  try {
    results = evaluate_layer(layer, recipe_.tensors, most_elements_);
  } catch (const Exception& exception) {
    if (exception.error().code == ErrorCode::internal) throw;
  }
  require(!results.empty());
  for (const Tensor& result : results) {
    // The square of such a number still fits in FP16. Masks are far below.
    constexpr double largest = 200;
    if (!is_float(result.dtype()) || is_strict_) continue;
    for (const double value : read_reals(result)) require(std::abs(value) <= largest || operation == "Where");
  }
  for (const Tensor& result : results) add({.value = result});
  recipe_.layers.push_back(layer);
  return layer.outputs;
}

int Maker::axis_of(Id x) {
  const int rank = shape(x).rank();
  require(rank > 0);
  // The batch is mostly left alone, so that the network also runs at another.
  const auto axis = static_cast<int>(rank > 1 && !one_in(6) ? between(1, rank - 1) : below(rank));
  return one_in(3) ? axis - rank : axis;
}

std::int64_t Maker::channels() { return one_in(3) ? between(1, 37) : among({4, 8, 8, 16, 16, 24, 32, 32, 48, 64, 72}); }

Shape Maker::part_of(const Shape& whole) {
  Shape part;
  const std::int64_t only = one_in(2) ? among({1, whole.rank() - 1}) : -1;
  for (auto axis = static_cast<int>(below(only >= 0 ? only + 1 : whole.rank() + 1)); axis < whole.rank(); ++axis) {
    part.push_back((only >= 0 ? axis == only : one_in(axis == 0 ? 6 : 2)) ? whole[axis] : 1);
  }
  return part;
}

Id Maker::earlier(const std::function<bool(const Shape&)>& suits) {
  Ids found;
  std::ranges::copy_if(shared_, std::back_inserter(found), [&](Id id) { return suits(shape(id)); });
  return found.empty() ? absent : found[below(std::ssize(found))];
}

Id Maker::share(Id x) {
  if (recipe_.tensors[x].value.dtype() == dtype_) shared_.push_back(x);
  return x;
}

void Maker::add_strict_output(Id (*grow)(Maker&)) {
  is_strict_ = true;
  try {
    recipe_.outputs.push_back(grow(*this));
  } catch (const Unsuitable&) {  // NOLINT(bugprone-empty-catch): what it has added stays, as dead code.
  }
  is_strict_ = false;
}

void Maker::afford(std::int64_t multiplications) const { require(multiplications <= 60 * most_elements_); }

Shape Maker::first_shape() {
  const std::int64_t batch = among({1, 1, 2, 3});
  if (one_in(size_.large_one_in)) {
    most_elements_ *= 25;
    return {batch, among({3, 8, 16}), between(40, 90), between(40, 90)};
  }
  switch (below(12)) {
    case 0:
      return {batch * between(1, 24), channels() * between(1, 4)};
    case 1:
    case 2:
      return {batch, between(1, 70), channels()};
    case 3: {
      Shape any;
      for (std::int64_t rank = below(7); any.rank() < rank;) any.push_back(between(1, 5));
      return any;
    }
    case 4:
      return {batch, between(1, 9), between(1, 6), between(1, 7), between(1, 8)};
    case 5:
    case 6:
      return {batch, among({1, 3, 3, 3, 4}), between(4, 36), between(4, 36)};
    default:
      return {batch, channels(), between(1, 14), between(1, 14)};
  }
}

void Maker::choose_outputs() {
  Ids& outputs = recipe_.outputs;
  outputs.push_back(shared_.back());
  for (const Id id : shared_) {
    if (!recipe_.is_read(id) && !one_in(4)) outputs.push_back(id);
  }
  // Any tensor at all: one inside a pattern, an input, a constant, or an output once more.
  while (one_in(3)) outputs.push_back(static_cast<Id>(below(std::ssize(recipe_.tensors))));
}

/// A motif that adds axes may ask for more than a shape holds.
static Id grow_within_limits(Motif motif, Maker& maker, Id x) {
  try {
    return motif(maker, x);
  } catch (const Exception& exception) {
    require(exception.error().code != ErrorCode::limit_exceeded);
    throw;
  }
}

Recipe Maker::make() {
  dtype_ = one_in(15) ? DType::f16 : one_in(60) ? DType::f64 : DType::f32;
  const Shape first = first_shape();
  if (first.rank() > 1 && one_in(2)) open_batch_ = first[0];
  share(input(first));
  for (int axis = 2; open_batch_ > 0 && axis < first.rank(); ++axis) {
    if (one_in(3)) recipe_.tensors[0].open_axes.push_back(first.rank() == 3 ? 1 : axis);
  }
  for (std::int64_t left = between(2, size_.most_motifs), tries = 0; left > 0 && tries < 8 * size_.most_motifs;
       ++tries) {
    const Id x = one_in(4) ? shared_[below(std::ssize(shared_))] : shared_.back();
    const Motif motif =
        shape(x).rank() == 4 && one_in(3) ? among({window, image_block})
        : open_batch_ > 0 && one_in(5)
            ? with_sizes
            : among({activation, arithmetic, arithmetic, along_axes, product, movement, movement, indexing, window});
    const auto [tensors, layers, shared] = std::array{recipe_.tensors.size(), recipe_.layers.size(), shared_.size()};
    try {
      const Id result = grow_within_limits(motif, *this, x);
      require(shape(result).count() > 0 || one_in(8));
      share(result);
      --left;
    } catch (const Unsuitable&) {
      shared_.resize(shared);
      if (one_in(4)) continue;
      recipe_.tensors.resize(tensors);
      recipe_.layers.resize(layers);
    }
  }
  choose_outputs();
  if (one_in(2)) add_strict_output(extreme);
  return recipe_;
}

}  // namespace ferrule::testing
