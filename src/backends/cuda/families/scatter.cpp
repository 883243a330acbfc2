// ScatterElements and ScatterND, where they replace. Their other modes have no order-free form for floats.
#include "backends/cuda/families/operands.hpp"
#include "ops/indexing.hpp"

namespace ferrule::cuda {
namespace {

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
    Strides strides = dense_strides(data);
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

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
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
  std::vector<Recipe> launches;
  for (const Shape& space :
       {Shape{rows.count}, in_packets(rows.indices.layout.shape, parts), in_packets(output.layout.shape, lanes)}) {
    Recipe& recipe = launches.emplace_back("scatter.cuh");
    recipe.define("STAGE", std::ssize(launches) - 1).space("SPACE", space, axis_range(0, space.rank()));
    recipe.pass_all(std::span(rows.indexed))
        .status()
        .pointer({Place::Kind::scratch})
        .view("INDICES", rows.indices, parts);
    recipe.view("DATA", as_matrix(input_of(step, 0)), lanes).view("UPDATES", as_matrix(input_of(step, 2)), lanes);
    recipe.view("OUTPUT", output, lanes).spread(space.count(), toolkit.properties());
  }
  return {offer("owners", 4 + moving_time(step, toolkit.properties()), toolkit, launches, 4 * rows.count)};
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
