#include "vision/batches.hpp"

#include <algorithm>
#include <bit>

#include "base/elements.hpp"

namespace ferrule::vision {
namespace {

Tensor row_of(const Tensor& batch, std::int64_t row) {
  Shape shape = batch.shape();
  shape[0] = 1;
  return strided_view(batch, shape, batch.strides(), row * batch.strides()[0]);
}

bool can_join(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(a, b, [](const auto& one, const auto& other) {
    const Tensor& tensor = one.second;
    return one.first == other.first && tensor.type() == other.second.type() && tensor.shape().rank() > 0 &&
           tensor.shape()[0] == 1 && tensor.memory() == Memory::host && other.second.memory() == Memory::host;
  });
}

Tensors joined(std::span<const Tensors> inputs) {
  Tensors batch;
  for (const auto& [name, first] : inputs[0]) {
    TensorType type = first.type();
    type.shape[0] = std::ssize(inputs);
    const Tensor& whole = batch[name] = uninitialised_tensor(type);
    for (std::int64_t row = 0; row < type.shape[0]; ++row) copy_elements(inputs[row].at(name), row_of(whole, row));
  }
  return batch;
}

}  // namespace

std::vector<Tensors> run_in_batches(std::span<const Tensors> inputs, std::size_t most,
                                    const std::function<Tensors(const Tensors&)>& run) {
  std::vector<Tensors> results;
  for (std::size_t count = 1; !inputs.empty(); inputs = inputs.subspan(count)) {
    count = 1;
    while (count < std::min(inputs.size(), most) && can_join(inputs[0], inputs[count])) ++count;
    // Each size of batch needs a plan, so only a few sizes are used.
    if (count < most) count = std::bit_floor(count);
    if (count == 1) {
      results.push_back(run(inputs[0]));
      continue;
    }
    const Tensors outputs = run(joined(inputs.first(count)));
    for (std::int64_t row = 0; row < static_cast<std::int64_t>(count); ++row) {
      Tensors& own = results.emplace_back();
      for (const auto& [name, whole] : outputs) own[name] = row_of(whole, row);
    }
  }
  return results;
}

}  // namespace ferrule::vision
