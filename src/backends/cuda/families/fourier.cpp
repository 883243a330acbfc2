// The discrete Fourier transform.
#include <algorithm>
#include <bit>

#include "backends/cuda/families/operands.hpp"
#include "backends/cuda/kernels/fourier_params.cuh"
#include "base/elements.hpp"
#include "ops/numeric.hpp"

namespace ferrule::cuda {
namespace {

/// It has at most `most_fourier_passes` radices.
constexpr std::int64_t longest = 1 << 22;
constexpr std::int64_t most_scratch_bytes = 256 << 20;

int axis_of(const Step& step) {
  return normalise_axis(read_integers(step.inputs[1].constant.tensor())[0], step.inputs[0].shape().rank());
}

std::int64_t length_of(const Step& step) {
  if (step.has_input(2)) return read_integers(step.inputs[2].constant.tensor())[0];
  return step.op.as<Fourier>()->length_for(step.inputs[0].shape()[axis_of(step)]);
}

/// The input and the output as [signals..., samples, parts].
Bounds tensors_of(const Step& step) {
  const int axis = axis_of(step);
  const int last = step.inputs[0].shape().rank() - 1;
  const Bounds tensors = {input_of(step, 0), output_of(step, 0)};
  Shape others;
  for (const std::int64_t other : axis_range(0, last)) {
    if (other != axis) others.push_back(other);
  }
  Bounds signals = tensors;
  for (Bound& signal : signals) signal.layout = transposed(signal.layout, Integers{axis, last});
  return with_axes(coalesced(tensors, others), signals);
}

Launches launches_of(const Step& step, const Properties& device) {
  const auto narrow = [](std::int64_t number) { return static_cast<unsigned>(number); };
  const Fourier& op = *step.op.as<Fourier>();
  const Bounds tensors = tensors_of(step);
  const Shape& shape = tensors[0].layout.shape;
  const std::int64_t length = length_of(step);
  const std::int64_t signals = extent_product(shape, 0, shape.rank() - 2);
  // A thread has a butterfly of eight in each pass; or with few signals, half as much to load.
  const std::int64_t each = signals * length >= 4096 * device.multiprocessors ? 8 : 4;
  const std::int64_t team = std::min(std::bit_ceil(narrow(divide_up(length, each))), 512U);
  const std::int64_t threads = std::max<std::int64_t>(team, 128);
  FourierParams params{narrow(length), narrow(shape[-2]), narrow(tensors[1].layout.shape[-2]),
                       narrow(std::countr_zero(narrow(team)))};
  std::int64_t done = 1;
  for (const std::int64_t radix : fourier_radices(length, 8)) {
    params.passes[params.pass_count++] = {Divisor(done), narrow(radix), narrow(length / done / radix)};
    done *= radix;
  }

  const std::int64_t bytes = (1 + 2 * threads / team) * (length + length / fourier_run) * 8;
  const bool is_in_shared = bytes <= device.shared_bytes;
  const std::int64_t room = is_in_shared
                                ? device.multiprocessors * std::min(device.shared_bytes / bytes, 1024 / threads)
                                : std::min<std::int64_t>(most_scratch_bytes / bytes, device.multiprocessors);
  const std::int64_t blocks = std::min(divide_up(signals, threads / team), room);
  Recipe recipe("fourier.cuh");
  recipe.define("IN_SHARED", is_in_shared ? 1 : 0).define("INVERSE", op.inverse ? 1 : 0);
  recipe.define("MIRRORS", op.inverse && op.one_sided ? 1 : 0);
  recipe.space("SPACE", shape, axis_range(0, shape.rank() - 2)).pass(params).pointer({Place::Kind::scratch});
  recipe.view("INPUT", tensors[0], {shape.rank() - 1, shape[-1]});
  recipe.view("OUTPUT", tensors[1], {shape.rank() - 1, tensors[1].layout.shape[-1]});
  recipe.grid(blocks, threads).shared_bytes(is_in_shared ? bytes : 0);
  return {{std::move(recipe)}, is_in_shared ? 0 : blocks * bytes};
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const Properties& device = toolkit.properties();
  return {offer_resizable("passes", moving_time(step, device), toolkit, step,
                          [&device](const Step& own) { return launches_of(own, device); })};
}

std::optional<Needs> needs(const Step& step, const Properties& /*device*/) {
  if (!step.op.is<Fourier>() || !is_single(step.inputs[0].model_dtype) || !is_countable(step) ||
      !step.inputs[1].constant || (step.has_input(2) && !step.inputs[2].constant) ||
      step.inputs[0].shape().rank() == Shape::max_rank || length_of(step) > longest)
    return std::nullopt;
  return Needs{.inputs = {{}, {Form::packed}, {Form::packed}}};
}

const bool registered = register_family({.needs = needs, .candidates = candidates, .name = "fourier"});

}  // namespace
}  // namespace ferrule::cuda
