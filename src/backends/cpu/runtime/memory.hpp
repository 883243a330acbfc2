#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace ferrule::cpu {

inline constexpr std::int64_t line_bytes = 64;
inline constexpr std::int64_t line_floats = line_bytes / 4;

/// Uninitialised memory that starts on a cache line. A large block lies on huge pages where the system allows, and
/// goes back to the system when it is released.
std::shared_ptr<void> allocate_bytes(std::int64_t bytes);

/// Drops memory from every cache, as the rest of a large network does to a layer's weights between two runs.
void evict(std::span<const std::byte> memory);

}  // namespace ferrule::cpu
