// ScatterElements and ScatterND, in the modes whose results need not depend on the order of the threads.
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

ScatterMode mode_of(const Step& step) {
  return step.op.is<ScatterND>() ? step.op.as<ScatterND>()->mode : step.op.as<ScatterElements>()->mode;
}

struct Work {
  Recipe recipe;
  std::int64_t rows = 0;
  std::int64_t updates = 0;
  /// In a row.
  std::int64_t packets = 0;
  std::int64_t multiprocessors = 0;

  Recipe launch(std::uint32_t stages, std::int64_t items) const {
    return Recipe(recipe).pass(stages).grid(std::min(divide_up(items, threads), 8 * multiprocessors), threads);
  }
};

Launches replacing(const Work& work, const Step& step) {
  const bool is_in_place =
      step.inputs[0].buffer == step.outputs[0].buffer && step.inputs[0].layout == step.outputs[0].layout;
  const std::int64_t copied = is_in_place ? 0 : work.rows * work.packets;
  std::vector<Recipe> launches;
  if (work.updates * work.packets > most_for_block) {
    launches = {work.launch(copies | clears, std::max(copied, work.updates)), work.launch(claims, work.updates),
                work.launch(writes, work.updates * work.packets)};
  } else {
    if (copied > most_for_block) launches.push_back(work.launch(copies, copied));
    launches.push_back(work.launch((copied > most_for_block ? 0 : copies) | clears | claims | writes, 1));
  }
  return {std::move(launches), 4 * work.rows};
}

/// The data is so many equal slabs, each of which has an equal run of the updates to itself.
std::int64_t slabs_of(const Step& step) {
  const auto* elements = step.op.as<ScatterElements>();
  const Shape& data = step.inputs[0].shape();
  std::int64_t slabs = 1;
  for (int axis = 0; elements != nullptr && axis < normalise_axis(elements->axis, data.rank()); ++axis) {
    if (step.inputs[1].shape()[axis] != data[axis]) break;
    slabs *= data[axis];
  }
  return slabs;
}

Launches combining(Work work, const Step& step) {
  enum Stage : std::uint8_t { clearing = 1, measuring = 2, accumulating = 4, finishing = 8 };
  constexpr std::int64_t total_bytes = 16;
  const std::int64_t elements = work.rows * work.packets;
  const std::int64_t updates = work.updates * work.packets;
  const bool measures = mode_of(step) == ScatterMode::add && is_float(step.inputs[0].model_dtype);
  const std::int64_t slabs = slabs_of(step);
  const std::int64_t longest = std::max(elements, updates) / slabs;
  const std::int64_t each = longest <= most_for_block ? std::max<std::int64_t>(threads / longest, 1) : 0;
  for (const std::int64_t count : {elements, updates})
    work.recipe.pass(static_cast<std::uint32_t>(count / slabs * each));
  if (each > 0) {
    const std::uint32_t stages = clearing | (measures ? measuring : 0) | accumulating | finishing;
    return work.recipe.pass(stages)
        .grid(divide_up(slabs, each), threads)
        .shared_bytes(total_bytes * elements / slabs * each);
  }
  std::vector launches = {work.launch(clearing, elements)};
  if (measures) launches.push_back(work.launch(measuring, updates));
  launches.push_back(work.launch(accumulating, updates));
  launches.push_back(work.launch(finishing, elements));
  return {std::move(launches), total_bytes * elements};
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
  const ScatterMode mode = mode_of(step);
  const Lanes lanes = lanes_along(output.layout, 1, mode == ScatterMode::replace ? 8 : 1);
  const Lanes parts{rows.indices.layout.shape.rank() - 1, rows.indices.layout.shape[-1]};
  const Shape space = in_packets(rows.indices.layout.shape, parts);
  const std::int64_t packets = width / lanes.count;
  Recipe recipe(mode == ScatterMode::replace ? "scatter.cuh" : "combining_scatter.cuh");
  recipe.define("MODE", mode == ScatterMode::add ? "add" : mode == ScatterMode::max ? "maximum" : "minimum");
  recipe.space("SPACE", space, axis_range(0, space.rank())).pass_all(std::span(rows.indexed));
  recipe.pass(Divisor(packets)).pass(static_cast<std::uint32_t>(rows.count * packets));
  recipe.status().pointer({Place::Kind::scratch}).view("INDICES", rows.indices, parts);
  recipe.view("DATA", as_matrix(input_of(step, 0)), lanes).view("UPDATES", as_matrix(input_of(step, 2)), lanes);
  recipe.view("OUTPUT", output, lanes);

  const Work work{std::move(recipe), rows.count, space.count(), packets, properties.multiprocessors};
  return mode == ScatterMode::replace ? replacing(work, step) : combining(work, step);
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const auto write = [&toolkit](const Step& own) { return launches_of(own, toolkit.properties()); };
  return {offer_resizable(mode_of(step) == ScatterMode::replace ? "owners" : "totals",
                          4 + moving_time(step, toolkit.properties()), toolkit, step, write)};
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if ((!step.op.is<ScatterElements>() && !step.op.is<ScatterND>()) || !is_countable(step)) return std::nullopt;
  const ScatterMode mode = mode_of(step);
  const DType dtype = step.inputs[0].model_dtype;
  const bool is_order_free = mode == ScatterMode::add || mode == ScatterMode::max || mode == ScatterMode::min;
  const bool has_atomics = is_single(dtype) || (is_integer(dtype) && dtype != DType::u64 && dtype != DType::boolean);
  if (mode != ScatterMode::replace && !(is_order_free && has_atomics)) return std::nullopt;
  if (step.inputs[1].shape().rank() == Shape::max_rank) return std::nullopt;
  return Needs{.inputs = {{Form::dense}, {}, {Form::dense}}, .outputs = {{Form::dense}}};
}

const bool registered = register_family({.needs = needs, .candidates = candidates, .name = "scatter"});

}  // namespace
}  // namespace ferrule::cuda
