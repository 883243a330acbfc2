#include "vision/video/frame_list.hpp"

#include <cstdio>
#include <limits>

namespace ferrule::vision {

std::optional<Ratio> ratio_after(std::string_view key, std::string_view line) {
  long long above = 0;
  long long below = 0;
  if (!line.starts_with(key)) return std::nullopt;
  const std::string rest(line.substr(key.size()));
  if (std::sscanf(rest.c_str(), "%10lld%*c%10lld", &above, &below) != 2 || above < 1 || below < 1) return std::nullopt;
  return Ratio{above, below};
}

std::optional<ListedFrame> FrameList::next(Process& ffmpeg, const StopCheck& stop) {
  constexpr long long no_time = std::numeric_limits<long long>::min();
  constexpr unsigned discard_flag = 4;
  while (const std::optional<std::string> line = ffmpeg.read_line(stop)) {
    if (const auto sides = ratio_after("#dimensions 0:", *line)) size = {sides->below, sides->above};
    if (const auto aspect = ratio_after("#sar 0:", *line)) pixel_aspect = *aspect;
    if (const auto tick = ratio_after("#tb 0:", *line)) time_base = *tick;
    if (line->starts_with("#codec_id 0:")) codec = split(*line, ':').back();
    long long decoded = 0;
    long long shown = 0;
    long long duration = 0;
    long long bytes = 0;
    unsigned flags = 0;
    if (std::sscanf(line->c_str(), "0, %lld, %lld, %lld, %lld, %*x, F=%x", &decoded, &shown, &duration, &bytes,
                    &flags) < 4) {
      continue;
    }
    const auto seconds = [&](long long ticks) {
      return ticks == no_time ? 0 : static_cast<double>(ticks) * time_base.value();
    };
    return ListedFrame{seconds(shown == no_time ? decoded : shown), shown != no_time, seconds(duration), bytes,
                       (flags & discard_flag) != 0};
  }
  return std::nullopt;
}

}  // namespace ferrule::vision
