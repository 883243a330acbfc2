// Elementwise programs, and with them every copy between layouts and types.
#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/families/operands.hpp"

namespace ferrule::cuda {
namespace {

/// The output and then the inputs, coalesced in the output's order.
Bounds tensors_of(const Step& step) {
  Bounds tensors;
  tensors.reserve(1 + step.inputs.size());
  tensors.push_back(output_of(step, 0));
  for (std::size_t i = 0; i < step.inputs.size(); ++i) {
    tensors.push_back(input_of(step, i));
    tensors.back().layout = broadcast(tensors.back().layout, tensors[0].layout.shape);
  }
  return coalesced(std::move(tensors), axis_range(0, step.outputs[0].shape().rank()));
}

/// Passes input `head` as INPUT, and the rest as the Result.
void pass_tensors(Recipe& recipe, const Step& step, Bounds tensors, std::size_t head, Lanes read, Lanes written) {
  const Bound input = tensors[head + 1];
  tensors.erase(tensors.begin() + static_cast<std::ptrdiff_t>(head) + 1);
  recipe.view("INPUT", input, read)
      .result(step.op.as<Pointwise>()->program, tensors, written, input.layout.dtype, head);
}

/// Neighbouring threads move along `fastest`. It is made for so many `elements`, and keeps its code at other sizes.
Recipe direct(const Step& step, Bounds tensors, Lanes lanes, int fastest, const Properties& properties,
              std::int64_t elements) {
  const Shape packets = in_packets(tensors[0].layout.shape, lanes);
  Shape order;
  for (const std::int64_t axis : axis_range(0, packets.rank())) {
    if (axis != fastest) order.push_back(axis);
  }
  order.push_back(fastest);
  // Narrow packets need several loads in flight to keep the memory busy.
  const bool is_large = elements / lanes.count > std::int64_t{4096} * properties.multiprocessors;
  const std::int64_t items = !is_large ? 1 : lanes.count < 4 ? 4 : 2;
  Recipe recipe("pointwise.cuh");
  recipe.define("ITEMS", items).sweep("SPACE", packets, order).spread(divide_up(packets.count(), items), properties);
  pass_tensors(recipe, step, std::move(tensors), 0, lanes, lanes);
  return recipe;
}

Recipe tiled(const Step& step, const Bounds& tensors, std::size_t head, int read_axis) {
  constexpr std::int64_t area = 2048;
  Shape tiles = tensors[0].layout.shape;
  const int write_axis = tiles.rank() - 1;
  const auto side = [&](int axis) {
    return std::clamp<std::int64_t>(static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(tiles[axis])), 8, 64);
  };
  const std::int64_t write_tile = side(read_axis) < 32 ? area / side(read_axis) : side(write_axis);
  const std::int64_t read_tile = area / write_tile;
  const auto read_extent = static_cast<std::int32_t>(tiles[read_axis]);
  const auto write_extent = static_cast<std::int32_t>(tiles[write_axis]);
  tiles[read_axis] = divide_up(read_extent, read_tile);
  tiles[write_axis] = divide_up(write_extent, write_tile);
  Recipe recipe("transpose.cuh");
  recipe.define("READ_AXIS", read_axis).define("WRITE_AXIS", write_axis);
  recipe.define("READ_TILE", read_tile).define("WRITE_TILE", write_tile).grid(tiles.count(), 256);
  recipe.sweep("SPACE", tiles, axis_range(0, tiles.rank())).pass(read_extent).pass(write_extent);
  pass_tensors(recipe, step, tensors, head, lanes_along(tensors[head + 1].layout, read_axis),
               lanes_along(tensors[0].layout, write_axis));
  return recipe;
}

/// An input that runs across the output, and the axis along which it does.
struct Crossing {
  std::size_t input = 0;
  int axis = 0;
};

std::optional<Crossing> crossing_of(const Bounds& tensors) {
  const int last = tensors[0].layout.shape.rank() - 1;
  for (std::size_t input = 0; last > 0 && input + 1 < tensors.size(); ++input) {
    const Layout& layout = tensors[input + 1].layout;
    const auto inner = static_cast<int>(memory_order(layout)[-1]);
    if (inner != last && layout.strides[last] != 0 && layout.strides[inner] != 0) return Crossing{input, inner};
  }
  return std::nullopt;
}

enum class Walk : std::uint8_t { direct, across, along, tiled };
constexpr std::array walk_names = {"direct", "across", "along", "tiled"};

/// The likeliest first. Where either side's lines are short, a thread can take a whole one.
std::vector<Walk> walks_for(const Shape& shape, const std::optional<Crossing>& crossing) {
  if (!crossing) return {Walk::direct};
  if (shape[-1] < 8) return {Walk::across};
  if (shape[crossing->axis] < 8) return {Walk::along};
  return {Walk::tiled, Walk::across};
}

std::optional<Recipe> recipe_of(const Step& step, Walk walk, const Properties& properties, std::int64_t elements) {
  Bounds tensors = tensors_of(step);
  const Shape shape = tensors[0].layout.shape;
  const std::optional<Crossing> crossing = crossing_of(tensors);
  if (std::ranges::count(walks_for(shape, crossing), walk) == 0) return std::nullopt;
  const int last = shape.rank() - 1;
  const auto [head, inner] = crossing.value_or(Crossing{0, last});
  if (walk == Walk::tiled) return tiled(step, tensors, head, inner);
  if (walk == Walk::along) return direct(step, std::move(tensors), {inner, shape[inner]}, last, properties, elements);
  Lanes lanes{last};
  for (const Bound& tensor : tensors) lanes.count = std::max(lanes.count, lanes_along(tensor.layout, last).count);
  // A thread that took more 64-bit elements would leave gaps between its neighbours' accesses.
  const auto is_wide = [](const Bound& tensor) { return size_of(tensor.layout.dtype) == 8; };
  if (std::ranges::any_of(tensors, is_wide)) lanes.count = std::gcd(lanes.count, 2);
  if (walk == Walk::across && shape[last] < 8) lanes.count = shape[last];
  return direct(step, std::move(tensors), lanes, inner, properties, elements);
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const Bounds tensors = tensors_of(step);
  std::vector<Candidate> all;
  for (const Walk walk : walks_for(tensors[0].layout.shape, crossing_of(tensors))) {
    const double time = moving_time(step, toolkit.properties()) * (all.empty() ? 1 : 1.2);
    const auto write = [walk, &toolkit, elements = step.outputs[0].shape().count()](const Step& own) {
      return recipe_of(own, walk, toolkit.properties(), elements);
    };
    all.push_back(offer_resizable(walk_names.at(static_cast<std::size_t>(walk)), time, toolkit, step, write));
  }
  return all;
}

Candidate general(const Step& step, const Toolkit& toolkit) {
  const Bounds tensors = tensors_of(step);
  const int last = tensors[0].layout.shape.rank() - 1;
  return offer("general", 0, toolkit, {direct(step, tensors, {last}, last, toolkit.properties(), 0)});
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  return step.op.is<Pointwise>() ? any_layouts(step) : std::nullopt;
}

const bool registered =
    register_family({.needs = needs, .candidates = candidates, .general = general, .name = "pointwise"});

}  // namespace
}  // namespace ferrule::cuda
