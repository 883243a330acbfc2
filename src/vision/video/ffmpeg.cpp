#include "vision/video/ffmpeg.hpp"

#include "vision/video/video.hpp"

namespace ferrule::vision {

bool is_camera(const std::string& source) {
  return source.starts_with("/dev/video") || source.starts_with("/dev/v4l/");
}

bool is_url(const std::string& source) {
  return source.find("://") != std::string::npos && !source.starts_with("file://");
}

bool is_live_source(const std::string& source) {
  // HTTP serves whole files more often than cameras.
  return is_camera(source) || (is_url(source) && !source.starts_with("http"));
}

std::string local_path(const std::string& name) { return name.starts_with("file://") ? name.substr(7) : name; }

std::string without_password(std::string text, const std::string& source) {
  if (!is_url(source)) return text;
  const std::size_t start = source.find("://") + 3;
  const std::string authority = source.substr(start, source.find('/', start) - start);
  if (authority.find('@') == std::string::npos) return text;
  const std::string secret = authority.substr(0, authority.rfind('@') + 1);
  for (std::size_t at = text.find(secret); at != std::string::npos; at = text.find(secret, at)) {
    text.erase(at, secret.size());
  }
  return text;
}

std::string address_of(const std::string& name) {
  if (name == "-") return "pipe:0";
  // Without the prefix, FFmpeg would take a name with a colon for a protocol, and one with a dash for an option.
  return is_url(name) || is_camera(name) ? name : "file:" + local_path(name);
}

const std::string& frame_timing_option() {
  static const std::string option = [] {
    Process trial({"ffmpeg", "-fps_mode", "passthrough", "-version"}, Process::Pipe::from_it);
    std::string text(1 << 16, '\0');
    trial.read(text.data(), text.size(), [] { return false; });
    return trial.finish() ? "-fps_mode" : "-vsync";
  }();
  return option;
}

}  // namespace ferrule::vision
