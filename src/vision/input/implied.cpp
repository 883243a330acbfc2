#include <algorithm>
#include <cmath>

#include "base/elements.hpp"
#include "base/text.hpp"
#include "vision/input/image_axes.hpp"
#include "vision/input/implied.hpp"
#include "vision/input/settings.hpp"

namespace ferrule::vision {
namespace {

std::string entry(const Metadata& metadata, const char* key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? "" : found->second;
}

Preprocessing from_ultralytics(const Metadata& metadata, const TensorInfo& input) {
  const ImageAxes axes = image_axes(input);
  if (axes.height < 0) return {};
  const Shape& shape = input.type.shape;
  const Size size = shape[axes.height] > 0 && shape[axes.width] > 0 ? Size{shape[axes.height], shape[axes.width]}
                                                                    : noted_size(metadata);
  if (size.height == 0) return {.scale = "1/255"};
  const std::string sides = join(size.height, "x", size.width);
  if (entry(metadata, "task") == "classify") {
    return {.resize = size.height == size.width ? join(size.height) : sides, .crop = sides, .scale = "1/255"};
  }
  return {.resize = is_rt_detr(metadata) ? sides : "letterbox", .crop = sides, .filter = "linear", .scale = "1/255"};
}

Preprocessing from_denotations(const Metadata& metadata) {
  Preprocessing found;
  if (lower_case(entry(metadata, "Image.BitmapPixelFormat")) == "bgr8") found.channels = "bgr";
  const std::string range = lower_case(entry(metadata, "Image.NominalPixelRange"));
  if (range == "nominalrange_0_255") found.scale = "1";
  if (range == "normalized_0_1") found.scale = "1/255";
  if (range == "normalized_1_1") found = {.channels = found.channels, .mean = "127.5", .scale = "1/127.5"};
  return found;
}

}  // namespace

Size noted_size(const Metadata& metadata) {
  const std::string list = entry(metadata, "imgsz");
  const auto sides = list.size() < 2 ? std::nullopt : parse_numbers(list.substr(1, list.size() - 2));
  if (!sides || !std::ranges::all_of(*sides, [](float side) { return side >= 1 && side < 1e5F; })) return {};
  return {std::lround(sides->front()), std::lround(sides->back())};
}

bool is_rt_detr(const Metadata& metadata) {
  const std::string maker = lower_case(entry(metadata, "head") + entry(metadata, "description"));
  return maker.find("rtdetr") != std::string::npos || maker.find("rt-detr") != std::string::npos;
}

Preprocessing with_implied(const Preprocessing& settings, const Metadata& metadata, const TensorInfo& input) {
  Preprocessing implied =
      entry(metadata, "author") == "Ultralytics" ? from_ultralytics(metadata, input) : from_denotations(metadata);
  if (!settings.mean.empty() || !settings.scale.empty() || !is_float(input.type.dtype))
    implied.mean = implied.scale = "";
  if (!settings.resize.empty() || !settings.crop.empty()) implied.resize = implied.crop = "";
  return with_stored(settings, to_metadata(implied));
}

}  // namespace ferrule::vision
