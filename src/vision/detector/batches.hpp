#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ferrule/tensor.hpp"

namespace ferrule::vision {

/// Cuts `inputs` into batches of neighbours that `can_join`, `most` at a time, and gathers what `run` gives for each.
std::vector<Tensors> run_in_batches(std::span<const Tensors> inputs, std::size_t most,
                                    const std::function<bool(const Tensors&, const Tensors&)>& can_join,
                                    const std::function<std::vector<Tensors>(std::span<const Tensors>)>& run);

/// Whether both are batches of one on the host, with the same types.
bool can_join_rows(const Tensors& one, const Tensors& other);
/// These two leave a single one as it is.
Tensors join_rows(std::span<const Tensors> inputs);
std::vector<Tensors> split_rows(const Tensors& batch, std::size_t rows);
/// A view, as a batch of one.
Tensor row_of(const Tensor& batch, std::int64_t row);

}  // namespace ferrule::vision
