#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ferrule/tensor.hpp"

namespace ferrule::vision {

/// Each of `inputs` is a batch of one. Neighbours of one type are joined, `most` at a time, for a call of `run`, whose
/// outputs are cut into rows again.
std::vector<Tensors> run_in_batches(std::span<const Tensors> inputs, std::size_t most,
                                    const std::function<Tensors(const Tensors&)>& run);

}  // namespace ferrule::vision
