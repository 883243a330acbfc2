#include "vision/detector/batches.hpp"

#include <algorithm>
#include <bit>

#include "base/elements.hpp"

namespace ferrule::vision {

Tensor rows_of(const Tensor& batch, std::int64_t first, std::int64_t count) {
  Shape shape = batch.shape();
  shape[0] = count;
  return strided_view(batch, shape, batch.strides(), first * batch.strides()[0]);
}

std::size_t batch_for(std::size_t images, std::size_t most) { return images < most ? std::bit_floor(images) : most; }

bool can_join_rows(const Tensors& one, const Tensors& other) {
  return std::ranges::equal(one, other, [](const auto& a, const auto& b) {
    const Tensor& tensor = a.second;
    return a.first == b.first && tensor.type() == b.second.type() && tensor.shape().rank() > 0 &&
           tensor.shape()[0] == 1 && tensor.memory() == Memory::host && b.second.memory() == Memory::host;
  });
}

Tensors join_rows(std::span<const Tensors> inputs) {
  if (inputs.size() == 1) return inputs[0];
  Tensors batch;
  for (const auto& [name, first] : inputs[0]) {
    TensorType type = first.type();
    type.shape[0] = std::ssize(inputs);
    const Tensor& whole = batch[name] = uninitialised_tensor(type);
    for (std::int64_t row = 0; row < type.shape[0]; ++row) copy_elements(inputs[row].at(name), row_of(whole, row));
  }
  return batch;
}

std::vector<Tensors> split_rows(const Tensors& batch, std::size_t rows) {
  if (rows == 1) return {batch};
  std::vector<Tensors> results(rows);
  for (std::int64_t row = 0; row < std::ssize(results); ++row) {
    for (const auto& [name, whole] : batch) results[row][name] = row_of(whole, row);
  }
  return results;
}

std::vector<Tensors> run_in_batches(std::span<const Tensors> inputs, std::size_t most,
                                    const std::function<bool(const Tensors&, const Tensors&)>& can_join,
                                    const std::function<std::vector<Tensors>(std::span<const Tensors>)>& run) {
  std::vector<Tensors> results;
  for (std::size_t count = 1; !inputs.empty(); inputs = inputs.subspan(count)) {
    count = 1;
    while (count < std::min(inputs.size(), most) && can_join(inputs[0], inputs[count])) ++count;
    count = batch_for(count, most);
    std::ranges::move(run(inputs.first(count)), std::back_inserter(results));
  }
  return results;
}

}  // namespace ferrule::vision
