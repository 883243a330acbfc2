// Compiled kernels on disk, a file each. The store is optional: where it cannot be read or written, or an entry is
// damaged, kernels are compiled again.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "ferrule/kernel_cache.hpp"

namespace ferrule::cuda {

std::optional<std::string> find_stored_kernel(std::uint64_t key);
void store_kernel(std::uint64_t key, std::string_view image);
/// Removes the least recently used kernels until the store is within its limit.
void trim_kernel_store();

}  // namespace ferrule::cuda
