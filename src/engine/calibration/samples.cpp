#include "engine/calibration/samples.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "ops/recurrence.hpp"

namespace ferrule {
namespace {

/// One input's array, as `count` pieces along its first axis.
struct Pieces {
  Tensor array;
  Shape shape;
  std::int64_t count = 1;

  Tensor operator[](std::int64_t index) const {
    return strided_view(array, shape, dense_strides(shape), count == 1 ? 0 : index * shape.count());
  }
};

Shape with_first_axis(const Shape& shape) {
  Shape result{1};
  for (const std::int64_t extent : shape) result.push_back(extent);
  return result;
}

bool holds_steps(const Graph& graph, ValueId input) {
  return std::ranges::any_of(graph[input].readers, [&](NodeId id) { return graph[id].op.is<Recurrence>(); });
}

/// An array may lack the batch axis, have more rows along it than one run takes, or have a further axis in front.
Pieces pieces_of(const Graph& graph, ValueId input, const Tensor& given) {
  const Shape& declared = graph.shape(input);
  Pieces pieces{given.as(given.dtype()), given.shape()};
  Shape& shape = pieces.shape;
  if (!declared.has_rank()) return pieces;
  if (shape.rank() == declared.rank() + 1 && shape[0] > 0) {
    pieces.count = shape[0];
    shape = Shape(std::span(given.shape().begin() + 1, given.shape().end()));
  } else if (shape.rank() + 1 == declared.rank() && declared[0] <= 1) {
    shape = with_first_axis(shape);
  } else if (shape.rank() == declared.rank() && shape.rank() > 0 && !holds_steps(graph, input)) {
    const std::int64_t rows = std::max<std::int64_t>(declared[0], 1);
    pieces.count = std::max<std::int64_t>(shape[0] / rows, 1);
    shape[0] = std::min(shape[0], rows);
  }
  return pieces;
}

/// Nothing is cut unless the inputs agree. A short vector, such as an image's size, may go with every row.
std::int64_t agree_on_count(std::vector<Pieces>& inputs) {
  const auto is_table = [](const Pieces& pieces) { return pieces.array.shape().rank() > 1; };
  std::int64_t count = 1;
  for (const Pieces& pieces : inputs) count = std::max(count, is_table(pieces) ? pieces.count : 1);
  const auto agrees = [&](const Pieces& pieces) {
    return pieces.count == count || (pieces.count == 1 && !is_table(pieces));
  };
  if (std::ranges::all_of(inputs, agrees)) return count;
  for (Pieces& pieces : inputs) {
    if (pieces.count > 1) pieces = {pieces.array, pieces.array.shape()};
  }
  return 1;
}

void check_finite(const std::string& name, const Tensor& tensor) {
  if (tensor.count() == 0)
    fail(ErrorCode::invalid_shape, join("input ", quote(name), " is ", tensor.type(), ", which is empty"),
         "leave it out");
  if (!is_float(tensor.dtype())) return;
  const Tensor floats = tensor.as(DType::f32);
  const std::span values = floats.values<const float>();
  const auto bad = std::ranges::find_if(values, [](float x) { return !std::isfinite(x); });
  if (bad == values.end()) return;
  fail(ErrorCode::invalid_argument,
       join("input ", quote(name), " is not finite: element ", bad - values.begin(), " is ", *bad),
       "mend that sample or leave it out");
}

bool is_constant(const Tensor& tensor) {
  const Reals values = read_reals(tensor);
  return values.size() > 1 && std::ranges::count(values, values[0]) == std::ssize(values);
}

std::vector<Pieces> arrange(const Blueprint& blueprint, const Tensors& given) {
  std::vector<Tensor> arranged;
  blueprint.rules.arrange(given, arranged);
  std::vector<Pieces> inputs;
  for (const TensorInfo& input : blueprint.rules.visible_inputs()) {
    const Tensor& tensor = arranged[inputs.size()];
    if (tensor.memory() != Memory::host)
      fail(ErrorCode::invalid_argument, join("input ", quote(input.name), " is in GPU memory"), "copy it to the host");
    inputs.push_back(pieces_of(blueprint.graph, blueprint.graph.inputs()[inputs.size()].value, tensor));
  }
  return inputs;
}

Tensors checked_run(const Blueprint& blueprint, const std::vector<Pieces>& inputs, std::int64_t index) {
  Tensors run;
  Types types = blueprint.rules.resolve({});
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = blueprint.rules.inputs[i].name;
    types[i] = (run[name] = inputs[i][index]).type();
    check_finite(name, run[name]);
  }
  if (index == 0) blueprint.check_inputs(types);
  return run;
}

}  // namespace

std::vector<Tensors> split_samples(const Blueprint& blueprint, std::span<const Tensors> given) {
  std::vector<Tensors> runs;
  std::set<std::uint64_t> seen;
  std::int64_t number = 0;
  bool varies = false;
  const auto add = [&](const Tensors& entry) {
    std::vector<Pieces> inputs = arrange(blueprint, entry);
    for (std::int64_t index = 0, count = agree_on_count(inputs); index < count; ++index, ++number) {
      Tensors run = checked_run(blueprint, inputs, index);
      std::uint64_t id = 0;
      for (const auto& [name, tensor] : run) {
        id = hash_combine(id, content_id(tensor));
        varies = varies || !is_constant(tensor);
      }
      if (seen.insert(id).second) runs.push_back(std::move(run));
    }
  };
  for (const Tensors& entry : given)
    at_place([&] { return join("in calibration sample ", number, ", counting from 0"); }, [&] { add(entry); });
  if (!varies || (runs.size() == 1 && number > 1)) {
    fail(ErrorCode::invalid_argument,
         varies ? join("the calibration samples are constant: all ", number, " are the same")
                : "the calibration samples are constant: each holds one number throughout",
         "give real inputs, prepared as the engine's will be");
  }
  return runs;
}

SampleSets hold_out(std::vector<Tensors> samples) {
  constexpr std::size_t most_held = 64;
  if (samples.size() < 2) {
    fail(ErrorCode::invalid_argument, "one calibration sample is too few: the error is measured on others",
         "give 100 or more that are typical of the engine's inputs");
  }
  const std::size_t held = std::clamp<std::size_t>(samples.size() / 4, 1, most_held);
  SampleSets sets;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const bool is_held = (i + 1) * held / samples.size() > sets.held_out.size();
    (is_held ? sets.held_out : sets.calibration).push_back(std::move(samples[i]));
  }
  return sets;
}

}  // namespace ferrule
