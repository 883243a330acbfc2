#pragma once

#include <optional>
#include <string>

#include "vision/input/settings.hpp"
#include "vision/video/process.hpp"

namespace ferrule::vision {

struct Ratio {
  std::int64_t above = 1;
  std::int64_t below = 1;

  double value() const { return static_cast<double>(above) / static_cast<double>(below); }
};

/// Two positive numbers with one character between them, after `key`.
std::optional<Ratio> ratio_after(std::string_view key, std::string_view line);

/// A frame or a packet that ffmpeg writes. Times are in seconds.
struct ListedFrame {
  /// When it is shown; or, if the container does not say, when it is decoded.
  double time = 0;
  bool has_showing_time = true;
  double duration = 0;
  std::int64_t bytes = 0;
  /// It lies outside the part that an edit list plays, and is only there for other frames to refer to.
  bool is_hidden = false;
};

/// What ffmpeg's `framecrc` format says of a stream, on a Process's side pipe.
struct FrameList {
  /// Nothing at the end. The members are known from the first frame on.
  std::optional<ListedFrame> next(Process& ffmpeg, const StopCheck& stop);

  std::string codec;
  Size size;
  Ratio pixel_aspect;
  Ratio time_base;
};

}  // namespace ferrule::vision
