#pragma once

#include <utility>

#include "backends/cpu/kernels/family.hpp"

namespace ferrule::cpu {

/// Scattered memory that is needed soon, as places for a `Lookahead`. What does not fit is left out.
class FetchList {  // NOLINT(cppcoreguidelines-pro-type-member-init): only what was added is read
 public:
  /// `count` pieces of `floats`, which start `pitch` apart.
  void add(const float* start, Index count, Index pitch, Index floats) {
    if (pitch == floats) floats *= std::exchange(count, 1);
    auto address = reinterpret_cast<std::uintptr_t>(start);
    const Index each = divide_up(floats * 4, Lookahead::most_bytes);
    std::uintptr_t* to = places_.data() + size_;
    for (Index room = capacity - size_; count > 0 && room > 0; --count, room -= each, address += pitch * 4) {
      for (Index i = 0; i < std::min(each, room); ++i) *to++ = address + i * Lookahead::most_bytes;
    }
    size_ = to - places_.data();
  }

  void give_to(Lookahead& ahead) {
    std::fill_n(places_.begin() + size_, Lookahead::most_turns, reinterpret_cast<std::uintptr_t>(this));
    ahead.places = places_.data();
    ahead.places_end = places_.data() + size_;
  }

 private:
  static constexpr Index capacity = 4096;
  std::array<std::uintptr_t, capacity + Lookahead::most_turns> places_;
  Index size_ = 0;
};

}  // namespace ferrule::cpu
