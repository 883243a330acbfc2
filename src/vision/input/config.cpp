// timm's config.json, and Hugging Face's preprocessor_config.json.
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/unicode.hpp"
#include "ferrule/vision.hpp"

namespace ferrule::vision {
namespace {

using Json = nlohmann::json;

[[noreturn]] void refuse(std::string_view what) {
  fail(ErrorCode::unsupported, join("the config has ", what, ", which Ferrule's preprocessing cannot follow"),
       "give --resize, --crop, --mean and --scale in its place, or prepare the input as a .npy file");
}

bool has(const Json& config, const char* key) { return config.contains(key) && !config[key].is_null(); }
bool is_on(const Json& config, const char* key, bool usual = false) {
  return has(config, key) ? config[key].get<bool>() : usual;
}

std::int64_t side(const Json& number, double share = 1) {
  const double length = number.get<double>() / share;
  if (!(length >= 1 && length < 1e5)) refuse(join("a side of ", length));
  return static_cast<std::int64_t>(length);
}

/// A number, a pair, or a height and a width.
std::string sides(const Json& size, double share = 1) {
  if (size.is_object()) return join(side(size.at("height"), share), "x", side(size.at("width"), share));
  return join(side(size.is_array() ? size.at(0) : size, share), "x", side(size.is_array() ? size.at(1) : size, share));
}

/// The config's arithmetic is (pixel * factor - mean) / deviation.
void set_normalisation(Preprocessing& settings, double factor, const Json& mean, const Json& deviation) {
  const auto list = [](const Json& numbers, const auto& convert) {
    std::string text;
    for (const Json& number : numbers) text += (text.empty() ? "" : ",") + Json(convert(number.get<double>())).dump();
    return text;
  };
  settings.mean = list(mean, [&](double value) { return value / factor; });
  settings.scale = list(deviation, [&](double value) { return factor / value; });
}

Preprocessing from_timm(const Json& config) {
  const Json size = {config.at("input_size").at(1), config.at("input_size").at(2)};
  const double share = has(config, "crop_pct") ? config["crop_pct"].get<double>() : 0.875;
  const std::string mode = has(config, "crop_mode") ? config["crop_mode"].get<std::string>() : "center";
  if ((mode != "squash" && (mode != "center" || size[0] != size[1])) || share > 1) {
    refuse(join("the crop_mode ", quote(mode), " for ", sides(size), " and a crop_pct of ", share));
  }
  Preprocessing settings{.resize = mode == "squash" ? sides(size, share) : join(side(size[0], share)),
                         .crop = sides(size),
                         .filter = config.value("interpolation", "bicubic")};
  set_normalisation(settings, 1.0 / 255, config.at("mean"), config.at("std"));
  return settings;
}

void set_hugging_face_size(Preprocessing& settings, const Json& config, const std::string& kind) {
  const Json& size = config.at("size");
  // In older files one number is the shorter side for some kinds, and both sides for the others.
  const bool is_shorter = has(config, "crop_pct") || has(config, "max_size") ||
                          (!settings.crop.empty() && !kind.starts_with("DeiT") && !kind.starts_with("Beit"));
  if (size.is_object() ? !has(size, "shortest_edge") : !(size.is_number() && is_shorter)) {
    if (size.is_object() && !has(size, "height")) refuse(join("the size ", printable(size.dump())));
    settings.resize = sides(size);
    return;
  }
  const Json& shorter = size.is_object() ? size["shortest_edge"] : size;
  if (has(config, "crop_pct")) {
    // From 384 on, ConvNeXt stretches and does not crop.
    const bool stretches = kind.starts_with("ConvNext") && side(shorter) >= 384;
    settings.resize = stretches ? sides(shorter) : join(side(shorter, config["crop_pct"].get<double>()));
    if (settings.crop.empty()) settings.crop = sides(shorter);
  } else if (settings.crop.empty()) {
    const Json longer = has(size, "longest_edge") ? size["longest_edge"] : config.value("max_size", Json());
    settings.resize = join(side(shorter), "..", longer.is_null() ? 99999 : side(longer));
  } else {
    settings.resize = join(side(shorter));
  }
}

/// Some kinds round the sides to a multiple, which changes nothing if they are fixed at one.
void refuse_rounded_sides(const Json& config, const Preprocessing& settings) {
  for (const char* key : {"size_divisor", "size_divisibility", "ensure_multiple_of"}) {
    const std::int64_t step = has(config, key) ? config[key].get<std::int64_t>() : 1;
    const std::size_t cross = settings.resize.find('x');
    if (step > 1 && (cross == std::string::npos || std::stoll(settings.resize) % step != 0 ||
                     std::stoll(settings.resize.substr(cross + 1)) % step != 0)) {
      refuse(join("the ", key, " ", step));
    }
  }
}

Preprocessing from_hugging_face(const Json& config) {
  const std::string kind = config.value("image_processor_type", config.value("feature_extractor_type", ""));
  for (const char* step : {"keep_aspect_ratio", "include_top", "rescale_offset", "do_thumbnail", "do_align_long_axis",
                           "do_image_splitting", "do_color_quantize", "do_grayscale"}) {
    if (is_on(config, step)) refuse(step);
  }
  // The DETR family pads only to the largest image of a batch, unless it has a pad_size.
  const bool pads = is_on(config, "do_pad") && (has(config, "pad_size") || kind.find("Detr") == std::string::npos);
  if (pads) refuse("do_pad");
  if (kind.starts_with("Levit") || kind.starts_with("Perceiver")) refuse(join("the sizes of a ", quote(kind)));

  Preprocessing settings;
  const int resample = has(config, "resample") ? config["resample"].get<int>() : 2;
  if (resample != 2 && resample != 3) refuse(join("the resampling filter ", resample));
  settings.filter = resample == 2 ? "bilinear" : "bicubic";
  if (is_on(config, "do_center_crop")) settings.crop = sides(config.at("crop_size"));
  if (is_on(config, "do_resize", true)) set_hugging_face_size(settings, config, kind);
  refuse_rounded_sides(config, settings);
  // MobileViT's older files spell the key otherwise, and so get its default.
  settings.channels = is_on(config, "do_flip_channel_order", kind.starts_with("MobileViT")) ? "bgr" : "rgb";
  const double factor = is_on(config, "do_rescale", true) ? config.value("rescale_factor", 1.0 / 255) : 1;
  if (is_on(config, "do_normalize", has(config, "image_mean"))) {
    set_normalisation(settings, factor, config.at("image_mean"), config.at("image_std"));
  } else {
    set_normalisation(settings, factor, 0, 1);
  }
  return settings;
}

Preprocessing from_text(const std::string& text) {
  const char* hint = "name timm's config.json, or Hugging Face's preprocessor_config.json";
  // Printing and copying a value recurse, so its depth is bounded.
  const auto check_depth = [&](int depth, Json::parse_event_t, Json&) {
    if (depth > 32) fail(ErrorCode::wrong_format, "the config nests deeper than 32", hint);
    return true;
  };
  try {
    const Json config = Json::parse(text, check_depth);
    if (has(config, "pretrained_cfg")) return from_timm(config["pretrained_cfg"]);
    if (has(config, "input_size") && has(config, "mean")) return from_timm(config);
    if (has(config, "image_processor")) return from_hugging_face(config["image_processor"]);
    if (has(config, "size") || has(config, "do_resize")) return from_hugging_face(config);
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    fail(ErrorCode::wrong_format,
         join("the config cannot be read: ", printable(cause.substr(cause.find(' ') + 1, 200))), hint);
  }
  fail(ErrorCode::wrong_format, "the config says nothing of how images are prepared", hint);
}

}  // namespace

Preprocessing with_config(const Preprocessing& settings, const std::string& path) {
  const std::string bytes = read_file(path);
  const Metadata found =
      at_place([&] { return join("in ", path); }, [&] { return to_metadata(from_text(decode_text(bytes))); });
  return with_stored(settings, found);
}

}  // namespace ferrule::vision
