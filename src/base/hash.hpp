#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace ferrule {

/// XXH3. The values are stored in files, so the function must never change.
std::uint64_t hash_bytes(const void* data, std::size_t size, std::uint64_t seed = 0);

inline std::uint64_t hash_text(std::string_view text, std::uint64_t seed = 0) {
  return hash_bytes(text.data(), text.size(), seed);
}

inline std::uint64_t hash_combine(std::uint64_t seed, std::uint64_t value) {
  return hash_bytes(&value, sizeof value, seed);
}

}  // namespace ferrule
