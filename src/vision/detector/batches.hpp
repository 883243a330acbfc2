#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ferrule/tensor.hpp"

namespace ferrule::vision {

/// How many of these images run as one batch. Each size of batch needs a plan, so only a few sizes are used.
std::size_t batch_for(std::size_t images, std::size_t most);
/// Cuts `inputs` into batches of neighbours that `can_join`, `most` at a time, and gathers what `run` gives for each.
std::vector<Tensors> run_in_batches(std::span<const Tensors> inputs, std::size_t most,
                                    const std::function<bool(const Tensors&, const Tensors&)>& can_join,
                                    const std::function<std::vector<Tensors>(std::span<const Tensors>)>& run);

/// Whether both are batches of one on the host, with the same types.
bool can_join_rows(const Tensors& one, const Tensors& other);
/// These two leave a single one as it is.
Tensors join_rows(std::span<const Tensors> inputs);
std::vector<Tensors> split_rows(const Tensors& batch, std::size_t rows);
/// These give views.
Tensor rows_of(const Tensor& batch, std::int64_t first, std::int64_t count);
inline Tensor row_of(const Tensor& batch, std::int64_t row) { return rows_of(batch, row, 1); }

}  // namespace ferrule::vision
