#include "vision/video/gpu_video.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "base/fail.hpp"
#include "vision/image/surface.hpp"

namespace ferrule::vision {
namespace {

std::string entry(std::string_view text, std::string_view key) {
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with(key)) return std::string(split(line.substr(key.size()), '=').back());
  }
  return {};
}

/// From the display matrix, whose first two rows ffprobe shows after their numbers.
unsigned orientation_in(std::string_view text) {
  const auto row = [&](const char* key) {
    std::array<int, 2> numbers{};
    std::sscanf(entry(text, key).c_str(), "%10d %10d", &numbers[0], &numbers[1]);
    return numbers;
  };
  constexpr int one = 1 << 16;
  using Matrix = std::array<std::array<int, 2>, 2>;
  const Matrix matrix = {row("00000000:"), row("00000001:")};
  if (matrix == Matrix{} || matrix == Matrix{{{one, 0}, {0, one}}}) return 1;
  if (matrix == Matrix{{{-one, 0}, {0, -one}}}) return 3;
  if (matrix == Matrix{{{0, one}, {-one, 0}}}) return 6;
  if (matrix == Matrix{{{0, -one}, {one, 0}}}) return 8;
  fail(ErrorCode::unsupported, "it is mirrored, or turned by an odd angle");
}

ColourMatrix matrix_named(const std::string& name) {
  if (name == "bt709") return ColourMatrix::bt709;
  if (name.starts_with("bt2020")) return ColourMatrix::bt2020;
  if (name == "unknown" || name == "reserved" || name == "bt470bg" || name == "smpte170m") return ColourMatrix::bt601;
  fail(ErrorCode::unsupported, join("its colour matrix is ", name));
}

}  // namespace

StoredVideo StoredVideo::from_probe(std::string_view text) {
  const std::string codec = entry(text, "codec_name=");
  const std::string pixels = entry(text, "pix_fmt=");
  Nvdec::check_codec(codec);
  if (!pixels.starts_with("yuv420p") && pixels != "yuvj420p")
    fail(ErrorCode::unsupported, join("its pixels are ", pixels, ", and not 4:2:0"));
  if (text.find("Frame Cropping") != std::string_view::npos) fail(ErrorCode::unsupported, "its container crops it");
  return {codec, matrix_named(entry(text, "color_space=")), pixels == "yuvj420p" || entry(text, "color_range=") == "pc",
          orientation_in(text)};
}

GpuVideo::GpuVideo(std::shared_ptr<Gpu> gpu, std::optional<StoredVideo> stored)
    : gpu_(std::move(gpu)), stored_(std::move(stored)) {}

Words GpuVideo::input_options() const {
  // A program stream says of only some frames when they are shown.
  return stored_ && stored_->codec == "mpeg2video" ? Words{"-fflags", "+genpts"} : Words{};
}

Words GpuVideo::packet_options() const {
  // RTSP has the parameter sets in its description, and MP4 has lengths in the place of start codes.
  const bool has_units = stored_ && (stored_->codec == "h264" || stored_->codec == "hevc");
  const bool has_header = !stored_ || stored_->codec == "mpeg2video";
  return {"-c:v", "copy", "-bsf:v", has_units ? stored_->codec + "_mp4toannexb" : has_header ? "dump_extra" : "null"};
}

bool GpuVideo::feed(Process& ffmpeg, FrameList& list, const StopCheck& stop) {
  constexpr std::size_t most_pending = 256;
  const std::optional<ListedFrame> listed = list.next(ffmpeg, stop);
  if (!listed) return false;
  packet_.resize(listed->bytes);
  if (ffmpeg.read(packet_.data(), packet_.size(), stop) < packet_.size()) return false;
  if (packet_.empty()) return true;
  if (!decoder_) {
    using namespace std::string_view_literals;
    Nvdec::check_codec(list.codec);
    const bool has_start_code = packet_.starts_with("\0\0\1"sv) || packet_.starts_with("\0\0\0\1"sv);
    if (!stored_ && list.codec != "vp9" && !has_start_code)
      fail(ErrorCode::unsupported, "its packets have no start codes");
    decoder_.emplace(gpu_, list.codec, !stored_);
  }
  // The parser counts in tenths of microseconds. An edit list's frames come before 0, so an hour is added.
  const std::int64_t stamp = std::llround((listed->time + 3600) * 1e7);
  has_showing_times_ = has_showing_times_ && listed->has_showing_time;
  pending_.emplace(stamp, *listed);
  if (pending_.size() > most_pending) pending_.erase(pending_.begin());
  decoder_->decode(packet_, stamp);
  return true;
}

ListedFrame GpuVideo::packet_of(const Nvdec::Picture& picture) {
  // Without times of showing, the n-th picture takes the n-th time of decoding.
  auto found = has_showing_times_ ? pending_.find(picture.stamp) : pending_.end();
  if (found == pending_.end()) found = pending_.begin();
  if (found == pending_.end()) {
    last_shown_.time += last_shown_.duration;
    return last_shown_;
  }
  last_shown_ = found->second;
  pending_.erase(pending_.begin(), std::next(found));
  return last_shown_;
}

std::optional<ListedFrame> GpuVideo::read(Process& ffmpeg, FrameList& list, Surface& frame, const StopCheck& stop) {
  while (true) {
    const std::optional<Nvdec::Picture> picture = decoder_ ? decoder_->take() : std::nullopt;
    if (!picture) {
      if (has_ended_) return std::nullopt;
      has_ended_ = !feed(ffmpeg, list, stop);
      if (has_ended_ && decoder_ && !stop()) decoder_->decode({}, 0);
      continue;
    }
    const ListedFrame listed = packet_of(*picture);
    if (listed.is_hidden) continue;
    damaged_frames_ += picture->is_damaged ? 1 : 0;
    frame = picture->surface;
    if (stored_) {
      frame = {upright_view(frame.pixels, stored_->orientation), upright_view(frame.chroma, stored_->orientation),
               stored_->matrix, stored_->is_full_range};
    }
    return listed;
  }
}

}  // namespace ferrule::vision
