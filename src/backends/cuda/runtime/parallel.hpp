#pragma once

#include <cstddef>
#include <functional>

namespace ferrule::cuda {

/// Calls `work` for each index, on as many of the cores this process may use, and throws the first failure.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace ferrule::cuda
