// ScatterElements and ScatterND, where they replace. Their other modes have no order-free form for floats.
#include <algorithm>

#include "backends/cuda/divisor.hpp"
#include "backends/cuda/families/operands.hpp"
#include "ops/indexing.hpp"

namespace ferrule::cuda {
namespace {

// The stages of kernels/scatter.cuh.
constexpr std::uint32_t copies = 1;
constexpr std::uint32_t clears = 2;
constexpr std::uint32_t claims = 4;
constexpr std::uint32_t writes = 8;

constexpr std::int64_t threads = 512;
/// One block moves this many packets in the time of another launch.
constexpr std::int64_t most_for_block = 4 * threads;

/// The data as a matrix with a row for each thing that an index can select.
struct Rows {
  std::int64_t count = 1;
  /// The last axis holds the parts of one index.
  Bound indices;
  /// The kernel's Indexed.
  Integers indexed;
};

Rows rows_of(const Step& step) {
  const Shape& data = step.inputs[0].shape();
  Rows rows{.count = data.count(), .indices = input_of(step, 1)};
  Layout& indices = rows.indices.layout;
  if (const auto* elements = step.op.as<ScatterElements>()) {
    const int axis = normalise_axis(elements->axis, data.rank());
    // Indices that are repeated along the last axes select whole rows.
    int rank = data.rank();
    const auto repeats = [&](int at) {
      return indices.shape[at] == data[at] && (data[at] == 1 || indices.strides[at] == 0);
    };
    while (rank > axis + 1 && repeats(rank - 1)) --rank;
    const auto outer = [&](const Shape& all) { return Shape(std::span(all.begin(), rank)); };
    std::tie(indices.shape, indices.strides) = std::pair(outer(indices.shape), outer(indices.strides));
    rows.count = outer(data).count();
    Strides strides = dense_strides(outer(data));
    rows.indexed = {data[axis], strides[axis]};
    strides[axis] = 0;
    rows.indexed.insert(rows.indexed.end(), strides.begin(), strides.end());
    rows.indexed.push_back(0);
    indices.shape.push_back(1);
    indices.strides.push_back(0);
    return rows;
  }
  const Shape selected(std::span(data.begin(), indices.shape[-1]));
  const Strides strides = dense_strides(selected);
  rows.count = selected.count();
  rows.indexed.assign(selected.begin(), selected.end());
  rows.indexed.insert(rows.indexed.end(), strides.begin(), strides.end());
  rows.indexed.resize(rows.indexed.size() + indices.shape.rank());
  return rows;
}

Launches launches_of(const Step& step, const Properties& properties) {
  const Rows rows = rows_of(step);
  const std::int64_t width = step.inputs[0].shape().count() / rows.count;
  const auto as_matrix = [&](Bound tensor) {
    tensor.layout.shape = {tensor.layout.shape.count() / width, width};
    tensor.layout.strides = {width, 1};
    return tensor;
  };
  const Bound output = as_matrix(output_of(step, 0));
  const Lanes lanes = lanes_along(output.layout, 1);
  const Lanes parts{rows.indices.layout.shape.rank() - 1, rows.indices.layout.shape[-1]};
  const Shape space = in_packets(rows.indices.layout.shape, parts);
  const std::int64_t packets = width / lanes.count;
  Recipe recipe("scatter.cuh");
  recipe.space("SPACE", space, axis_range(0, space.rank())).pass_all(std::span(rows.indexed));
  recipe.pass(Divisor(packets)).pass(static_cast<std::uint32_t>(rows.count * packets));
  recipe.status().pointer({Place::Kind::scratch}).view("INDICES", rows.indices, parts);
  recipe.view("DATA", as_matrix(input_of(step, 0)), lanes).view("UPDATES", as_matrix(input_of(step, 2)), lanes);
  recipe.view("OUTPUT", output, lanes);

  std::vector<Recipe> launches;
  const auto add = [&](std::uint32_t stages, std::int64_t items) {
    const std::int64_t most_blocks = std::int64_t{8} * properties.multiprocessors;
    launches.emplace_back(recipe).pass(stages).grid(std::min(divide_up(items, threads), most_blocks), threads);
  };
  const bool is_in_place =
      step.inputs[0].buffer == step.outputs[0].buffer && step.inputs[0].layout == step.outputs[0].layout;
  const std::int64_t copied = is_in_place ? 0 : rows.count * packets;
  if (space.count() * packets > most_for_block) {
    add(copies | clears, std::max(copied, space.count()));
    add(claims, space.count());
    add(writes, space.count() * packets);
  } else {
    if (copied > most_for_block) add(copies, copied);
    add((copied > most_for_block ? 0 : copies) | clears | claims | writes, 1);
  }
  return {std::move(launches), 4 * rows.count};
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const auto write = [&toolkit](const Step& own) { return launches_of(own, toolkit.properties()); };
  return {offer_resizable("owners", 4 + moving_time(step, toolkit.properties()), toolkit, step, write)};
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  const auto* elements = step.op.as<ScatterElements>();
  const auto* tuples = step.op.as<ScatterND>();
  if (elements == nullptr && tuples == nullptr) return std::nullopt;
  if ((elements != nullptr ? elements->mode : tuples->mode) != ScatterMode::replace || !is_countable(step))
    return std::nullopt;
  if (step.inputs[1].shape().rank() == Shape::max_rank) return std::nullopt;
  return Needs{.inputs = {{Form::dense}, {}, {Form::dense}}, .outputs = {{Form::dense}}};
}

const bool registered = register_family({.needs = needs, .candidates = candidates, .name = "scatter"});

}  // namespace
}  // namespace ferrule::cuda
