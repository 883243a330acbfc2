#pragma once

#include <cstddef>
#include <functional>

namespace ferrule::cuda {

using Work = std::function<void(std::size_t)>;

/// Calls `work` for each index, on new threads for all the cores this process may use, and throws the first failure.
/// It must not call the driver, which keeps memory for every thread that it has met.
void on_all_cores(std::size_t count, const Work& work);

constexpr std::size_t most_driver_threads = 6;
/// The same on a few threads that last as long as the process, and so may call the driver. While they serve one
/// caller, another does all its work itself.
void on_driver_threads(std::size_t count, const Work& work);

}  // namespace ferrule::cuda
