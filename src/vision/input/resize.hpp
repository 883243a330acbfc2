#pragma once

#include "vision/image/image.hpp"

namespace ferrule::vision {

/// `resize` with the linear filter, into part of a larger image whose rows are `pitch` bytes apart.
void resize_linear(const Pixels& image, std::int64_t height, std::int64_t width, std::uint8_t* corner,
                   std::int64_t pitch);
/// How many threads share that work.
int resizing_threads();

}  // namespace ferrule::vision
