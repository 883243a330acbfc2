#include "detection_json.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include "base/fail.hpp"
#include "json.hpp"

namespace ferrule::cli {
namespace {

/// Rounded to so many `parts` of 1. It always has a point, so that readers take it for a real number.
std::string real(double value, double parts) {
  std::array<char, 400> digits{};
  const double cut = std::round(value * parts) / parts;
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), cut, std::chars_format::fixed).ptr);
  return cut == std::floor(cut) ? text + ".0" : text;
}

std::string pixels(float value) { return real(value, 100); }
std::string fine(float value) { return real(value, 1e5); }

template <class Items, class Spell>
std::string list(const Items& items, const Spell& spell) {
  std::string text = "[";
  for (const auto& item : items) (text += text.size() > 1 ? "," : "") += spell(item);
  return text + "]";
}

/// As COCO has it: down each column of the image in turn, the lengths of runs outside and inside, outside first.
std::vector<std::int64_t> run_lengths(const vision::Mask& mask, std::int64_t height, std::int64_t width) {
  const auto inside = mask.pixels.values<const bool>();
  const std::int64_t rows = mask.pixels.shape()[0];
  const std::int64_t columns = mask.pixels.shape()[1];
  std::vector<std::int64_t> lengths;
  std::int64_t end = 0;
  for (std::int64_t x = 0; x < columns; ++x) {
    for (std::int64_t y = 0; y < rows; ++y) {
      if (!inside[y * columns + x]) continue;
      const std::int64_t position = (mask.left + x) * height + mask.top + y;
      if (lengths.empty() || position != end) lengths.insert(lengths.end(), {position - end, 0});
      ++lengths.back();
      end = position + 1;
    }
  }
  if (end < height * width) lengths.push_back(height * width - end);
  return lengths;
}

}  // namespace

void DetectionJson::add(std::string& text, const vision::Detection& box, const Shape& image) {
  std::string& label = quoted_labels_[box.class_id];
  if (label.empty()) label = Json(vision::class_name(box.class_id, labels_)).text();
  text += join(R"({"class":)", box.class_id, R"(,"label":)", label, R"(,"score":)", fine(box.score), R"(,"box":)",
               list(std::array{box.left, box.top, box.right, box.bottom}, pixels));
  if (const auto& turned = box.rotated) {
    text += join(R"(,"rotated":[)", pixels(turned->centre_x), ",", pixels(turned->centre_y), ",", pixels(turned->width),
                 ",", pixels(turned->height), ",", fine(turned->angle), R"(],"corners":)",
                 list(turned->corners(), [](const auto& corner) { return list(corner, pixels); }));
  }
  if (!box.keypoints.empty()) {
    text += R"(,"keypoints":)" + list(box.keypoints, [](const vision::Keypoint& point) {
              return join("[", pixels(point.x), ",", pixels(point.y), ",", fine(point.score), "]");
            });
  }
  if (box.mask) {
    text += join(R"(,"mask":{"size":[)", image[0], ",", image[1], R"(],"counts":)",
                 list(run_lengths(*box.mask, image[0], image[1]), [](std::int64_t run) { return std::to_string(run); }),
                 "}");
  }
  text += "}";
}

std::string DetectionJson::line(const Footage& footage, const Frame& frame, std::span<const vision::Detection> found) {
  const Shape& shape = frame.surface.pixels.shape();
  std::string text =
      join(R"({"frame":)", frame.index, R"(,"width":)", shape[1], R"(,"height":)", shape[0], R"(,"detections":[)");
  for (const vision::Detection& box : found) {
    if (&box != found.data()) text += ",";
    add(text, box, shape);
  }
  if (!frame.path.empty()) return text + join(R"(],"file":)", Json(frame.path).text(), "}");
  return text + join(R"(],"time":)", real(frame.timing.seconds, 1e6), R"(,"source":)",
                     Json(footage.shown_name(frame.source)).text(), "}");
}

}  // namespace ferrule::cli
