#include "vision/input/settings.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace ferrule::vision {
namespace {

constexpr std::array<std::pair<const char*, std::string Preprocessing::*>, 6> fields = {{
    {"ferrule.resize", &Preprocessing::resize},
    {"ferrule.crop", &Preprocessing::crop},
    {"ferrule.filter", &Preprocessing::filter},
    {"ferrule.channels", &Preprocessing::channels},
    {"ferrule.mean", &Preprocessing::mean},
    {"ferrule.scale", &Preprocessing::scale},
}};

[[noreturn]] void refuse(std::string_view field, std::string_view text, std::string hint) {
  fail(ErrorCode::invalid_argument, join(quote(text), " is not a value for ", field), std::move(hint));
}

template <class Number>
std::optional<Number> parse_whole(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

/// One number is both sides.
std::optional<Size> parse_size(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, 'x');
  const Size size{parse_whole<int>(parts.front()).value_or(0), parse_whole<int>(parts.back()).value_or(0)};
  if (parts.size() > 2 || size.height < 1 || size.width < 1) return std::nullopt;
  return size;
}

void parse_resize(std::string_view text, Settings& settings) {
  if (text == "letterbox" || text == "letterbox-top-left") {
    settings.letterbox = true;
    settings.top_left = text != "letterbox";
    return;
  }
  if (const std::size_t dots = text.find(".."); dots != std::string_view::npos) {
    settings.shorter_side = parse_whole<int>(text.substr(0, dots)).value_or(0);
    settings.longest_side = parse_whole<int>(text.substr(dots + 2)).value_or(0);
    if (settings.shorter_side >= 1 && settings.longest_side >= settings.shorter_side) return;
    refuse("resize", text, "give the shorter side and the most that the longer may be, as in 800..1333");
  }
  const std::optional<Size> size = parse_size(text);
  if (!size) refuse("resize", text, "give HEIGHTxWIDTH such as 224x224, a shorter side such as 256, or letterbox");
  if (text.find('x') == std::string_view::npos) {
    settings.shorter_side = size->height;
  } else {
    settings.resize = size;
  }
}

/// `HEIGHTxWIDTH:` may come before the numbers.
void parse_mean(std::string_view text, Settings& settings) {
  const std::vector<std::string_view> parts = split(text, ':');
  const std::optional<Size> size = parts.size() == 2 ? parse_size(parts[0]) : Size{1, 1};
  std::optional<std::vector<float>> values = parse_numbers(parts.back());
  const auto has_planes = [&](int count) {
    return std::ssize(*values) % count == 0 && std::ssize(*values) / count == size->height * size->width;
  };
  if (parts.size() > 2 || !size || !values || !(has_planes(1) || has_planes(3))) {
    refuse("mean", text, "give one number, or three such as 104,117,123");
  }
  settings.mean = std::move(*values);
  settings.mean_size = *size;
}

Filter parse_filter(std::string_view text) {
  if (text == "bicubic") return Filter::bicubic;
  if (text == "linear") return Filter::linear;
  if (text != "bilinear") refuse("filter", text, "use bilinear, bicubic or linear");
  return Filter::bilinear;
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    std::string_view part = text.substr(start, end - start);
    part.remove_prefix(std::min(part.find_first_not_of(" \t"), part.size()));
    parts.push_back(part.substr(0, part.find_last_not_of(" \t") + 1));
    start = end + 1;
  }
  return parts;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return result;
}

std::optional<std::vector<float>> parse_numbers(std::string_view text) {
  std::vector<float> numbers;
  for (const std::string_view part : split(text, ',')) {
    const std::vector<std::string_view> terms = split(part, '/');
    const std::optional<double> above = parse_whole<double>(terms[0]);
    const std::optional<double> below = terms.size() == 2 ? parse_whole<double>(terms[1]) : 1.0;
    if (terms.size() > 2 || !above || !below || !(std::abs(*above / *below) < 1e38)) return std::nullopt;
    numbers.push_back(static_cast<float>(*above / *below));
  }
  return numbers;
}

Settings parse_settings(const Preprocessing& text) {
  Settings settings;
  if (!text.resize.empty()) parse_resize(text.resize, settings);
  if (!text.crop.empty()) {
    settings.crop = parse_size(text.crop);
    if (!settings.crop) refuse("crop", text.crop, "give HEIGHTxWIDTH such as 224x224, or one side");
  }
  if (!text.filter.empty()) settings.filter = parse_filter(text.filter);
  settings.bgr = text.channels == "bgr";
  if (!settings.bgr && !text.channels.empty() && text.channels != "rgb") {
    refuse("channels", text.channels, "use rgb or bgr");
  }
  if (!text.mean.empty()) parse_mean(text.mean, settings);
  if (!text.scale.empty()) {
    settings.scale = parse_numbers(text.scale).value_or(std::vector<float>{});
    if (settings.scale.size() != 1 && settings.scale.size() != 3) {
      refuse("scale", text.scale, "give one number such as 1/255, or three such as 1/58.4,1/57.1,1/57.4");
    }
  }
  return settings;
}

void check_pixels_fit(const TensorInfo& input, const Settings& settings) {
  const DType dtype = input.type.dtype;
  const auto refuse_pixels = [&](const std::string& problem, std::string hint) {
    fail(ErrorCode::invalid_argument, join("input ", quote(input.name), " is ", dtype, ", ", problem), std::move(hint));
  };
  if (dtype == DType::boolean) refuse_pixels("which cannot hold pixels", "give it as an array, such as pixels > 127");
  if (dtype == DType::u8 && (settings.mean != Settings{}.mean || settings.scale != Settings{}.scale))
    refuse_pixels("so it cannot be normalised", "leave out the mean and the scale; such a model takes plain pixels");
  const std::size_t plane = settings.mean_size.height * settings.mean_size.width;
  for (std::size_t channel = 0; channel < 3; ++channel) {
    const auto means = std::span(settings.mean).subspan(channel * plane % settings.mean.size(), plane);
    const double scale = settings.scale[channel % settings.scale.size()];
    // What the darkest and the brightest pixel become, and the step between two levels.
    const Reals wanted = {(0.0 - std::ranges::max(means)) * scale, (255.0 - std::ranges::min(means)) * scale, scale};
    const Reals held = read_reals(real_tensor({dtype, {3}}, wanted));
    const auto fits = [&](int i) {
      return is_float(dtype) ? std::isfinite(held[i]) : std::abs(held[i] - wanted[i]) < 1;
    };
    if (!fits(0) || !fits(1)) {
      refuse_pixels(join("which cannot hold pixels that run from ", wanted[0], " to ", wanted[1]),
                    dtype == DType::i8 ? "such a model usually takes pixels less a mean of 128, with no scale"
                                       : "give the mean and the scale that the model was trained with");
    }
    if (scale != 0 && (is_float(dtype) ? held[2] == 0 : std::abs(scale) < 0.5)) {
      refuse_pixels(join("in which a scale of ", scale, " would round most of the image away"),
                    "leave out the scale; a model with such an input scales the pixels itself");
    }
  }
}

std::string mean_image(const Tensor& mean) {
  const Shape& shape = mean.shape();
  if (shape.rank() < 2 || mean.count() == 0 ||
      (mean.count() != shape[-2] * shape[-1] && mean.count() != 3 * shape[-2] * shape[-1])) {
    fail(ErrorCode::invalid_shape, join("a ", mean.type(), " tensor is not a mean image"),
         "give [channels, height, width], with 1 or 3 channels");
  }
  std::string text = join(shape[-2], "x", shape[-1], ":");
  const Tensor values = mean.as(DType::f32);
  for (const float value : values.values<const float>()) {
    std::array<char, 32> digits{};
    text.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr) += ',';
  }
  text.pop_back();
  return text;
}

Metadata to_metadata(const Preprocessing& settings) {
  parse_settings(settings);
  Metadata metadata;
  for (const auto& [key, field] : fields) {
    if (!(settings.*field).empty()) metadata[key] = settings.*field;
  }
  return metadata;
}

Preprocessing with_stored(Preprocessing settings, const Metadata& metadata) {
  for (const auto& [key, field] : fields) {
    const auto stored = metadata.find(key);
    if ((settings.*field).empty() && stored != metadata.end()) settings.*field = stored->second;
  }
  return settings;
}

}  // namespace ferrule::vision
