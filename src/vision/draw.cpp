#include <stb/stb_easy_font.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "ferrule/detector.hpp"
#include "vision/image.hpp"

namespace ferrule::vision {
namespace {

struct Point {
  std::int64_t x = 0;
  std::int64_t y = 0;
};

/// As stb_easy_font writes it. Four make a rectangle.
struct Vertex {
  float x, y, z;
  std::uint32_t colour;
};

void fill(const Pixels& image, Point from, Point to, const Colour& colour) {
  for (std::int64_t y = std::max<std::int64_t>(from.y, 0); y < std::min(to.y, image.height); ++y) {
    for (std::int64_t x = std::max<std::int64_t>(from.x, 0); x < std::min(to.x, image.width); ++x) {
      std::ranges::copy(colour, image.at(y, x));
    }
  }
}

/// The font has only ASCII.
std::string caption(const Detection& box, std::span<const std::string> labels) {
  const bool is_named = box.class_id >= 0 && box.class_id < std::ssize(labels);
  std::string text;
  for (const char letter : is_named ? labels[box.class_id].substr(0, 40) : join("class ", box.class_id)) {
    if ((letter & 0xc0) != 0x80) text += letter >= ' ' && letter <= '~' ? letter : '?';
  }
  const long hundredths = std::lround(std::clamp(box.score, 0.0F, 1e6F) * 100);
  return join(text, " ", hundredths / 100, ".", hundredths / 10 % 10, hundredths % 10);
}

/// Above `corner` where there is room, else below it. `zoom` is the number of pixels to a dot of the font.
void draw_caption(const Pixels& image, std::string text, Point corner, std::int64_t zoom, const Colour& colour) {
  const Point size{(stb_easy_font_width(text.data()) + 3) * zoom, 12 * zoom};
  const Point at{std::max<std::int64_t>(0, std::min(corner.x, image.width - size.x)),
                 corner.y >= size.y ? corner.y - size.y : corner.y};
  fill(image, at, {at.x + size.x, at.y + size.y}, colour);
  std::vector<Vertex> vertices(text.size() * 64);
  const std::int64_t rectangles = stb_easy_font_print(2, 2, text.data(), nullptr, vertices.data(),
                                                      static_cast<int>(vertices.size() * sizeof(Vertex)));
  const auto place = [&](const Vertex& vertex) {
    return Point{at.x + std::lround(vertex.x) * zoom, at.y + std::lround(vertex.y) * zoom};
  };
  for (std::int64_t i = 0; i < rectangles; ++i) fill(image, place(vertices[4 * i]), place(vertices[4 * i + 2]), {});
}

}  // namespace

Tensor draw_detections(const Tensor& image, std::span<const Detection> detections,
                       std::span<const std::string> labels) {
  const Pixels result = colour_copy(Pixels(image));
  const std::int64_t zoom = 1 + std::max(result.height, result.width) / 600;
  const std::int64_t line = zoom + 1;
  const auto point = [](float x, float y) { return Point{std::lround(x), std::lround(y)}; };
  // The best are drawn last, so that they lie on top.
  for (auto box = detections.rbegin(); box != detections.rend(); ++box) {
    if (!(std::abs(box->left) + std::abs(box->top) + std::abs(box->right) + std::abs(box->bottom) < 1e9F)) continue;
    const Point from = point(box->left, box->top);
    const Point to = point(box->right, box->bottom);
    const Colour colour = class_colour(box->class_id);
    fill(result, from, {to.x, from.y + line}, colour);
    fill(result, {from.x, to.y - line}, to, colour);
    fill(result, from, {from.x + line, to.y}, colour);
    fill(result, {to.x - line, from.y}, to, colour);
    draw_caption(result, caption(*box, labels), from, zoom, colour);
  }
  return result.tensor;
}

}  // namespace ferrule::vision
