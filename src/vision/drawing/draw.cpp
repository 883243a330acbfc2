#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "ferrule/detector.hpp"
#include "vision/drawing/lettering.hpp"

namespace ferrule::vision {
namespace {

struct Point {
  std::int64_t x = 0;
  std::int64_t y = 0;
};

/// The limbs between COCO's 17 key points: the face, the arms, the trunk and the legs.
constexpr std::array<std::array<int, 2>, 18> coco_limbs = {{{0, 1},
                                                            {0, 2},
                                                            {1, 3},
                                                            {2, 4},
                                                            {3, 5},
                                                            {4, 6},
                                                            {5, 7},
                                                            {7, 9},
                                                            {6, 8},
                                                            {8, 10},
                                                            {5, 6},
                                                            {5, 11},
                                                            {6, 12},
                                                            {11, 12},
                                                            {11, 13},
                                                            {13, 15},
                                                            {12, 14},
                                                            {14, 16}}};

bool is_somewhere(float x, float y) { return std::abs(x) + std::abs(y) < 1e6F; }
Point point(float x, float y) { return {std::lround(x), std::lround(y)}; }

class Canvas {
 public:
  explicit Canvas(const Tensor& image)
      : image_(colour_copy(Pixels(image))),
        zoom_(std::min<std::int64_t>(1 + std::max(image_.height, image_.width) / 600, 40)),
        line_(zoom_ + 1) {}

  const Tensor& tensor() const { return image_.tensor; }

  void draw_mask(const Mask& mask, const Colour& colour) const {
    if (mask.pixels.shape().rank() != 2) {
      fail(ErrorCode::invalid_shape, join("a ", mask.pixels.type(), " tensor is not a mask"),
           "pass bool[height, width]");
    }
    const Tensor pixels = mask.pixels.as(DType::boolean);
    const auto inside = pixels.values<const bool>();
    const Point size{pixels.shape()[1], pixels.shape()[0]};
    for_each({mask.left, mask.top}, {mask.left + size.x, mask.top + size.y}, [&](Point at) {
      if (inside[(at.y - mask.top) * size.x + at.x - mask.left]) blend(at, colour, 112);
    });
  }

  void draw_box(Point from, Point to, const Colour& colour) const {
    fill(from, {to.x, from.y + line_}, colour);
    fill({from.x, to.y - line_}, to, colour);
    fill(from, {from.x + line_, to.y}, colour);
    fill({to.x - line_, from.y}, to, colour);
  }

  /// Gives its highest corner.
  Point draw_rotated(const RotatedBox& box, const Colour& colour) const {
    const auto corners = box.corners();
    for (std::size_t i = 0; i < corners.size(); ++i) {
      const auto& next = corners[(i + 1) % corners.size()];
      draw_line({corners[i][0], corners[i][1]}, {next[0], next[1]}, colour);
    }
    const auto highest = std::ranges::min(corners, {}, [](const auto& corner) { return corner[1]; });
    return point(highest[0], std::max(highest[1], 0.0F));
  }

  void draw_keypoints(const std::vector<Keypoint>& points, const Colour& colour) const {
    const auto is_seen = [](const Keypoint& own) { return own.score >= 0.5F && is_somewhere(own.x, own.y); };
    for (const auto [from, to] : coco_limbs) {
      if (points.size() == 17 && is_seen(points[from]) && is_seen(points[to]))
        draw_line(points[from], points[to], colour);
    }
    for (std::int64_t i = 0; i < std::ssize(points); ++i) {
      if (is_seen(points[i])) draw_dot(point(points[i].x, points[i].y), line_ + 1, class_colour(i + 1));
    }
  }

  /// Above `corner` where there is room, else below it.
  void draw_caption(const std::string& name, float score, Point corner, const Colour& colour) const {
    const long hundredths = std::lround(std::clamp(score, 0.0F, 1e6F) * 100);
    const std::int64_t height = 8 * zoom_ + 8;
    const std::int64_t gap = height / 4;
    const std::array words = {lettering(name, height),
                              lettering(join(hundredths / 100, ".", hundredths / 10 % 10, hundredths % 10), height)};
    const std::int64_t width = words[0].width + words[1].width + 3 * gap;
    Point start{std::max<std::int64_t>(0, std::min(corner.x, image_.width - width)),
                corner.y >= height ? corner.y - height : corner.y};
    fill(start, {start.x + width, start.y + height}, colour);
    for (const Pixels& ink : words) {
      start.x += gap;
      for_each(start, {start.x + ink.width, start.y + height},
               [&](Point at) { blend(at, {}, *ink.at(at.y - start.y, at.x - start.x)); });
      start.x += ink.width;
    }
  }

  bool shows(Point from, Point to) const {
    return to.x >= 0 && to.y >= 0 && from.x <= image_.width && from.y <= image_.height;
  }

 private:
  /// Of the rectangle's pixels that lie in the image.
  template <class Visit>
  void for_each(Point from, Point to, const Visit& visit) const {
    for (std::int64_t y = std::max<std::int64_t>(from.y, 0); y < std::min(to.y, image_.height); ++y) {
      for (std::int64_t x = std::max<std::int64_t>(from.x, 0); x < std::min(to.x, image_.width); ++x)
        visit(Point{x, y});
    }
  }

  /// `opacity` is out of 255.
  void blend(Point at, const Colour& colour, int opacity) const {
    std::uint8_t* pixel = image_.at(at.y, at.x);
    for (int c = 0; c < 3; ++c) pixel[c] = (colour[c] * opacity + pixel[c] * (255 - opacity) + 127) / 255;
  }

  void fill(Point from, Point to, const Colour& colour) const {
    for_each(from, to, [&](Point at) { std::ranges::copy(colour, image_.at(at.y, at.x)); });
  }

  void draw_dot(Point centre, std::int64_t radius, const Colour& colour) const {
    for_each({centre.x - radius, centre.y - radius}, {centre.x + radius + 1, centre.y + radius + 1}, [&](Point at) {
      const Point offset{at.x - centre.x, at.y - centre.y};
      if (offset.x * offset.x + offset.y * offset.y <= radius * radius + radius / 2) blend(at, colour, 255);
    });
  }

  void draw_line(const Keypoint& from, const Keypoint& to, const Colour& colour) const {
    if (!is_somewhere(from.x, from.y) || !is_somewhere(to.x, to.y)) return;
    const std::int64_t steps = 1 + std::lround(std::max(std::abs(to.x - from.x), std::abs(to.y - from.y)));
    for (std::int64_t i = 0; i <= steps; ++i) {
      const float share = static_cast<float>(i) / static_cast<float>(steps);
      draw_dot(point(std::lerp(from.x, to.x, share), std::lerp(from.y, to.y, share)), line_ / 2, colour);
    }
  }

  Pixels image_;
  /// Lines and letters grow with the image.
  std::int64_t zoom_;
  std::int64_t line_;
};

}  // namespace

Tensor draw_detections(const Tensor& image, std::span<const Detection> detections,
                       std::span<const std::string> labels) {
  const Canvas canvas(image);
  // The best are drawn last, so that they lie on top, and no mask tints a caption.
  for (auto box = detections.rbegin(); box != detections.rend(); ++box) {
    if (box->mask) canvas.draw_mask(*box->mask, class_colour(box->class_id));
  }
  for (auto box = detections.rbegin(); box != detections.rend(); ++box) {
    if (!is_somewhere(box->left, box->top) || !is_somewhere(box->right, box->bottom)) continue;
    Point corner = point(box->left, box->top);
    const Point opposite = point(box->right, box->bottom);
    if (!canvas.shows(corner, opposite)) continue;
    const Colour colour = class_colour(box->class_id);
    if (box->rotated) {
      corner = canvas.draw_rotated(*box->rotated, colour);
    } else {
      canvas.draw_box(corner, opposite, colour);
    }
    canvas.draw_keypoints(box->keypoints, colour);
    canvas.draw_caption(class_name(box->class_id, labels), box->score, corner, colour);
  }
  return canvas.tensor();
}

}  // namespace ferrule::vision
