#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "vision/image/codecs.hpp"

#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_FAILURE_USERMSG
#include <stb/stb_image.h>

namespace ferrule::vision {
namespace {

/// stb reads zeros past the end of a file, so this notes whether it went there.
struct Source {
  std::string_view rest;
  bool overrun = false;
};

int take(void* user, char* target, int size) {
  auto& source = *static_cast<Source*>(user);
  const std::size_t count = source.rest.copy(target, static_cast<std::size_t>(size));
  source.rest.remove_prefix(count);
  source.overrun |= count == 0;
  return static_cast<int>(count);
}

void skip(void* user, int size) {
  std::string_view& rest = static_cast<Source*>(user)->rest;
  rest.remove_prefix(std::min(rest.size(), static_cast<std::size_t>(size)));
}

int at_end(void* user) { return static_cast<Source*>(user)->rest.empty() ? 1 : 0; }

}  // namespace

Decoded decode_bmp(std::string_view bytes) {
  constexpr stbi_io_callbacks callbacks{take, skip, at_end};
  int width = 0;
  int height = 0;
  int channels = 0;
  Source source{bytes};
  if (stbi_info_from_callbacks(&callbacks, &source, &width, &height, &channels) == 0) {
    refuse_image("BMP", "its header is damaged, or it is compressed");
  }
  // A negative height means that the top row comes first.
  const std::int64_t rows = std::abs(std::int64_t{height});
  check_image_size(rows, width);
  if (static_cast<std::size_t>(rows * width / 8) > bytes.size()) refuse_image("BMP", "it ends early");

  source = {bytes};
  const std::unique_ptr<stbi_uc, void (*)(void*)> data(
      stbi_load_from_callbacks(&callbacks, &source, &width, &height, &channels, 0), stbi_image_free);
  if (!data) refuse_image("BMP", stbi_failure_reason());
  if (source.overrun) refuse_image("BMP", "it ends early");
  const Pixels pixels(height, width, channels);
  std::memcpy(pixels.row(0), data.get(), pixels.tensor.byte_count());
  return {pixels};
}

}  // namespace ferrule::vision
