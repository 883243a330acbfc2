// Gather, GatherElements and GatherND.
#include <numeric>

#include "backends/cuda/families/operands.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"

namespace ferrule::cuda {
namespace {

/// Both operands, seen along the output's axes, as kernels/gather.cuh wants them.
struct Addressing {
  Strides data;
  Strides indices;
  /// The data's axes that an index addresses.
  int first = 0;
  int count = 1;
};

/// `count` axes of the data from `first` on give way to the indices' axes [shared, `index_axes`).
Addressing replacing(const Layout& data, const Layout& indices, int first, int count, int shared, int index_axes) {
  Addressing found{.first = first, .count = count};
  const auto add = [&](std::int64_t data_stride, std::int64_t index_stride) {
    found.data.push_back(data_stride);
    found.indices.push_back(index_stride);
  };
  for (int axis = 0; axis < first; ++axis) add(data.strides[axis], axis < shared ? indices.strides[axis] : 0);
  for (int axis = shared; axis < index_axes; ++axis) add(0, indices.strides[axis]);
  for (int axis = first + count; axis < data.shape.rank(); ++axis) add(data.strides[axis], 0);
  return found;
}

Addressing addressing_of(const Step& step) {
  const Layout& data = step.inputs[0].layout;
  const Layout& indices = step.inputs[1].layout;
  if (const auto* slices = step.op.as<Gather>()) {
    return replacing(data, indices, normalise_axis(slices->axis, data.shape.rank()), 1, 0, indices.shape.rank());
  }
  if (const auto* tuples = step.op.as<GatherND>()) {
    const auto batch = static_cast<int>(tuples->batch_axes);
    return replacing(data, indices, batch, static_cast<int>(indices.shape[-1]), batch, indices.shape.rank() - 1);
  }
  Addressing found{data.strides, indices.strides,
                   normalise_axis(step.op.as<GatherElements>()->axis, data.shape.rank())};
  found.data[found.first] = 0;
  return found;
}

Recipe recipe_of(const Step& step, const Properties& properties) {
  const Addressing addressing = addressing_of(step);
  const Layout& source = step.inputs[0].layout;
  Bounds tensors = results_of(step);
  const Shape shape = tensors[0].layout.shape;
  for (const std::size_t input : {0, 1}) {
    tensors.push_back(input_of(step, input));
    tensors.back().layout.shape = shape;
    tensors.back().layout.strides = input == 0 ? addressing.data : addressing.indices;
  }
  tensors = coalesced(tensors, axis_range(0, shape.rank()));
  Bound indices = tensors.back();
  Bound data = tensors[tensors.size() - 2];
  tensors.resize(tensors.size() - 2);
  const int last = data.layout.shape.rank() - 1;
  const Lanes lanes = lanes_along(data.layout, last, indices.layout.strides[last] == 0 ? 8 : 1);
  const Shape packets = in_packets(data.layout.shape, lanes);

  // One more axis tells the views what else the kernel adds to their offsets.
  Integers indexed(source.shape.begin() + addressing.first, source.shape.begin() + addressing.first + addressing.count);
  std::int64_t unit = 0;
  std::int64_t reach = 0;
  for (int axis = addressing.first; axis < addressing.first + addressing.count; ++axis) {
    indexed.push_back(source.shape[axis] > 1 ? source.strides[axis] : 0);
    unit = std::gcd(unit, indexed.back());
    reach += std::abs(indexed.back()) * source.shape[axis];
  }
  const auto extend = [](Bound& tensor, std::int64_t extent, std::int64_t stride) {
    tensor.layout.shape.push_back(extent);
    tensor.layout.strides.push_back(stride);
  };
  extend(data, unit == 0 ? 1 : reach / unit, unit);
  extend(indices, addressing.count, addressing.count > 1 ? step.inputs[1].layout.strides[-1] : 0);
  for (Bound& tensor : tensors) extend(tensor, 1, 0);

  Recipe recipe("gather.cuh");
  recipe.space("SPACE", packets, axis_range(0, packets.rank())).pass_all(std::span(indexed)).status();
  recipe.view("INDICES", indices, {last + 1, addressing.count}).view("DATA", data, lanes);
  recipe.result(step.epilogue, tensors, lanes, source.dtype).spread(packets.count(), properties);
  return recipe;
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const auto write = [&toolkit](const Step& own) { return recipe_of(own, toolkit.properties()); };
  return {offer_resizable("direct", moving_time(step, toolkit.properties()), toolkit, step, write)};
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if (!step.op.is<Gather>() && !step.op.is<GatherElements>() && !step.op.is<GatherND>()) return std::nullopt;
  return step.outputs[0].shape().rank() < Shape::max_rank ? any_layouts(step) : std::nullopt;
}

const bool registered = register_family({.needs = needs,
                                         .candidates = candidates,
                                         .takes_epilogue = takes_epilogue_on<Gather, GatherElements, GatherND>,
                                         .name = "gather"});

}  // namespace
}  // namespace ferrule::cuda
