#include "vision/drawing/lettering.hpp"

#include <stb/stb_easy_font.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <memory>
#include <optional>

#include "vision/shared_library.hpp"

namespace ferrule::vision {
namespace {

/// The few functions that are needed, with their objects as void*: the headers would bring all of GLib's with them.
struct Pango {
  using Release = void(void*);

  SharedLibrary library{{"libpangocairo-1.0.so.0"}, "lettering", "libpangocairo-1.0-0"};
  void* (*new_surface)(int, int, int) = library.find<void*(int, int, int)>("cairo_image_surface_create");
  void (*flush)(void*) = library.find<void(void*)>("cairo_surface_flush");
  std::uint8_t* (*pixels)(void*) = library.find<std::uint8_t*(void*)>("cairo_image_surface_get_data");
  int (*stride)(void*) = library.find<int(void*)>("cairo_image_surface_get_stride");
  void* (*new_canvas)(void*) = library.find<void*(void*)>("cairo_create");
  void (*move_to)(void*, double, double) = library.find<void(void*, double, double)>("cairo_move_to");
  void* (*new_layout)(void*) = library.find<void*(void*)>("pango_cairo_create_layout");
  void* (*new_font)(const char*) = library.find<void*(const char*)>("pango_font_description_from_string");
  void (*set_font)(void*, void*) = library.find<void(void*, void*)>("pango_layout_set_font_description");
  char* (*make_valid)(const char*, long) = library.find<char*(const char*, long)>("g_utf8_make_valid");
  void (*set_text)(void*, const char*, int) = library.find<void(void*, const char*, int)>("pango_layout_set_text");
  void (*measure)(void*, int*, int*) = library.find<void(void*, int*, int*)>("pango_layout_get_pixel_size");
  int (*unknown_glyphs)(void*) = library.find<int(void*)>("pango_layout_get_unknown_glyphs_count");
  void (*show)(void*, void*) = library.find<void(void*, void*)>("pango_cairo_show_layout");
  Release* free_surface = library.find<Release>("cairo_surface_destroy");
  Release* free_canvas = library.find<Release>("cairo_destroy");
  Release* free_layout = library.find<Release>("g_object_unref");
  Release* free_font = library.find<Release>("pango_font_description_free");
  Release* free_text = library.find<Release>("g_free");
};

const Pango* find_pango() {
  static const std::optional<Pango> pango = []() -> std::optional<Pango> {
    try {
      return Pango{};
    } catch (const Exception&) {
      return std::nullopt;
    }
  }();
  return pango ? &*pango : nullptr;
}

/// A caption is cut at this many times its height.
constexpr std::int64_t longest = 24;

std::optional<Pixels> with_pango(const Pango& pango, const std::string& text, std::int64_t height) {
  using Owner = std::unique_ptr<void, Pango::Release*>;
  constexpr int alpha_only = 2;
  const Owner surface(pango.new_surface(alpha_only, static_cast<int>(longest * height), static_cast<int>(height)),
                      pango.free_surface);
  if (pango.pixels(surface.get()) == nullptr) return std::nullopt;
  const Owner canvas(pango.new_canvas(surface.get()), pango.free_canvas);
  const Owner layout(pango.new_layout(canvas.get()), pango.free_layout);
  const Owner font(pango.new_font(join("Sans ", height * 3 / 4, "px").c_str()), pango.free_font);
  pango.set_font(layout.get(), font.get());
  pango.set_text(layout.get(), "a", 1);
  if (pango.unknown_glyphs(layout.get()) > 0) return std::nullopt;
  const Owner valid(pango.make_valid(text.data(), std::ssize(text)), pango.free_text);
  pango.set_text(layout.get(), static_cast<const char*>(valid.get()), -1);
  int width = 0;
  int own_height = 0;
  pango.measure(layout.get(), &width, &own_height);
  pango.move_to(canvas.get(), 0, std::floor(static_cast<double>(height - own_height) / 2));
  pango.show(canvas.get(), layout.get());
  pango.flush(surface.get());
  Pixels ink(height, std::clamp<std::int64_t>(width, 1, longest * height), 1);
  for (std::int64_t y = 0; y < height; ++y) {
    std::memcpy(ink.row(y), pango.pixels(surface.get()) + y * pango.stride(surface.get()), ink.width);
  }
  return ink;
}

Pixels with_built_in_font(const std::string& text, std::int64_t height) {
  /// As stb_easy_font writes it. Four make a rectangle.
  struct Vertex {
    float x, y, z;
    std::uint32_t colour;
  };
  constexpr std::int64_t own_height = 12;
  std::string ascii;
  for (const char letter : text.substr(0, 2 * longest)) {
    if ((letter & 0xc0) != 0x80) ascii += letter >= ' ' && letter <= '~' ? letter : '?';
  }
  const Pixels ink(Tensor(DType::u8, {own_height, stb_easy_font_width(ascii.data()) + 1, 1}));
  std::vector<Vertex> vertices(ascii.size() * 64);
  const std::int64_t rectangles = stb_easy_font_print(0, 2, ascii.data(), nullptr, vertices.data(),
                                                      static_cast<int>(vertices.size() * sizeof(Vertex)));
  for (std::int64_t i = 0; i < rectangles; ++i) {
    const Vertex& from = vertices[4 * i];
    const Vertex& to = vertices[4 * i + 2];
    for (std::int64_t y = std::lround(from.y); y < std::min(std::lround(to.y), ink.height); ++y) {
      for (std::int64_t x = std::lround(from.x); x < std::min(std::lround(to.x), ink.width); ++x) *ink.at(y, x) = 255;
    }
  }
  return resize(ink, height, std::max<std::int64_t>(1, ink.width * height / own_height), Filter::linear);
}

}  // namespace

Pixels lettering(const std::string& text, std::int64_t height) {
  // A video repeats a few names and a hundred scores.
  constexpr std::size_t most_kept = 1024;
  thread_local std::map<std::pair<std::string, std::int64_t>, Pixels> made;
  if (const auto found = made.find({text, height}); found != made.end()) return found->second;
  if (made.size() == most_kept) made.clear();
  std::string line = text.substr(0, 400);
  std::ranges::replace_if(line, [](unsigned char letter) { return letter < ' '; }, ' ');
  std::optional<Pixels> ink = find_pango() != nullptr ? with_pango(*find_pango(), line, height) : std::nullopt;
  if (!ink) ink = with_built_in_font(line, height);
  return made.emplace(std::pair(text, height), *ink).first->second;
}

}  // namespace ferrule::vision
