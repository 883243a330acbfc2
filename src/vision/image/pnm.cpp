// PBM, PGM and PPM. stb reads neither their text forms nor a maximum other than 255.
#include <algorithm>

#include "base/fail.hpp"
#include "vision/image/codecs.hpp"

namespace ferrule::vision {
namespace {

class Scanner {
 public:
  explicit Scanner(std::string_view bytes) : rest_(bytes) {}

  int byte() {
    if (rest_.empty()) refuse_image("PNM", "it ends early");
    const auto value = static_cast<unsigned char>(rest_.front());
    rest_.remove_prefix(1);
    return value;
  }

  int number(int most_digits = 9) {
    int value = byte();
    for (bool comment = false; comment || value <= ' ' || value == '#'; value = byte()) {
      comment = value == '#' || (comment && value != '\n' && value != '\r');
    }
    if (value < '0' || value > '9') refuse_image("PNM", "it has text where a number should be");
    value -= '0';
    while (--most_digits > 0 && !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9') value = value * 10 + byte() - '0';
    return value;
  }

  /// One space or line end parts the header from binary samples. Windows programs write two bytes for it.
  void start_samples(std::int64_t bytes) {
    if (rest_.starts_with("\r\n") && std::ssize(rest_) == bytes + 2) byte();
    byte();
  }

 private:
  std::string_view rest_;
};

void read_bits(Scanner& scanner, bool is_text, const Pixels& image) {
  if (!is_text) scanner.start_samples(image.height * ((image.width + 7) / 8));
  for (std::int64_t y = 0; y < image.height; ++y) {
    int bits = 0;
    for (std::int64_t x = 0; x < image.width; ++x) {
      if (!is_text && x % 8 == 0) bits = scanner.byte();
      const int ink = is_text ? scanner.number(1) : bits >> (7 - x % 8) & 1;
      *image.at(y, x) = ink == 0 ? 255 : 0;
    }
  }
}

void read_samples(Scanner& scanner, bool is_text, const Pixels& image) {
  const int maximum = scanner.number();
  if (maximum < 1 || maximum > 65535) refuse_image("PNM", join("its maximum value is ", maximum));
  if (!is_text) scanner.start_samples(image.tensor.count() * (maximum > 255 ? 2 : 1));
  for (std::uint8_t& sample : image.tensor.values<std::uint8_t>()) {
    int value = is_text ? scanner.number() : scanner.byte();
    if (!is_text && maximum > 255) value = value << 8 | scanner.byte();
    sample = (std::min(value, maximum) * 255 + maximum / 2) / maximum;
  }
}

}  // namespace

Decoded decode_pnm(std::string_view bytes) {
  const int kind = bytes[1] - '0';
  Scanner scanner(bytes.substr(2));
  const int width = scanner.number();
  const int height = scanner.number();
  const Pixels image(height, width, kind % 3 == 0 ? 3 : 1);
  if (kind % 3 == 1) {
    read_bits(scanner, kind <= 3, image);
  } else {
    read_samples(scanner, kind <= 3, image);
  }
  return {image};
}

std::string encode_ppm(const Pixels& image) {
  const Pixels colour = with_channels(image, 3);
  std::string bytes = join("P6\n", image.width, " ", image.height, "\n255\n");
  bytes.append(reinterpret_cast<const char*>(colour.row(0)), colour.tensor.byte_count());
  return bytes;
}

}  // namespace ferrule::vision
