#pragma once

#include <string>

#include "vision/image/image.hpp"

namespace ferrule::vision {

/// One line of UTF-8 text, `height` pixels high, as a grey image of how much ink covers each pixel.
///
/// Pango lays it out with the system's fonts. Without Pango or without any font, a built-in ASCII font stands in.
Pixels lettering(const std::string& text, std::int64_t height);

}  // namespace ferrule::vision
