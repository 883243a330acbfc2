// Frames reach ffmpeg as a Matroska stream, the simplest format that gives bare pixels a time stamp and a duration.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.hpp"
#include "vision/video/ffmpeg.hpp"
#include "vision/video/video.hpp"

namespace ferrule::vision {
namespace {

/// The numbers of the elements, from RFC 9559.
enum Element : std::uint32_t {
  ebml = 0x1a45dfa3,
  doc_type = 0x4282,
  segment = 0x18538067,
  info = 0x1549a966,
  timestamp_scale = 0x2ad7b1,
  tracks = 0x1654ae6b,
  track_entry = 0xae,
  track_number = 0xd7,
  track_type = 0x83,
  codec_id = 0x86,
  default_duration = 0x23e383,
  video = 0xe0,
  pixel_width = 0xb0,
  pixel_height = 0xba,
  uncompressed_fourcc = 0x2eb524,
  cluster = 0x1f43b675,
  timestamp = 0xe7,
  simple_block = 0xa3,
};

constexpr std::uint64_t unknown_length = (std::uint64_t{1} << 56) - 1;

std::string big_endian(std::uint64_t value) {
  std::string bytes;
  for (int shift = 56; shift >= 0; shift -= 8) bytes += static_cast<char>(value >> shift);
  return bytes;
}

std::string opening(Element id, std::uint64_t length) {
  const std::string padded = big_endian(id);
  return padded.substr(padded.find_first_not_of('\0')) + big_endian(length | std::uint64_t{1} << 56);
}

std::string element(Element id, const std::string& content) { return opening(id, content.size()) + content; }
std::string element(Element id, std::int64_t number) { return element(id, big_endian(number)); }

/// Time stamps are in microseconds.
std::string stream_header(Size size, Ratio rate) {
  const std::string picture = element(pixel_width, size.width) + element(pixel_height, size.height) +
                              element(uncompressed_fourcc, std::string("RGB\x18"));
  const std::string track = element(track_number, 1) + element(track_type, 1) +
                            element(codec_id, std::string("V_UNCOMPRESSED")) +
                            element(default_duration, std::llround(1e9 / rate.value())) + element(video, picture);
  return element(ebml, element(doc_type, std::string("matroska"))) + opening(segment, unknown_length) +
         element(info, element(timestamp_scale, 1000)) + element(tracks, element(track_entry, track));
}

/// All of a cluster with one key frame of track 1, but the pixels.
std::string frame_header(std::int64_t microseconds, std::size_t bytes) {
  const std::string block("\x81\0\0\x80", 4);
  const std::string start = element(timestamp, microseconds) + opening(simple_block, block.size() + bytes) + block;
  return opening(cluster, start.size() + bytes) + start;
}

bool ends_in(const std::string& path, std::initializer_list<const char*> endings) {
  const std::string name = lower_case(path);
  return std::ranges::any_of(endings, [&](const char* ending) { return name.ends_with(ending); });
}

/// `pattern`, with the number in the place of `%d` or `%04d`, and `%` in that of `%%`.
std::string numbered(const std::string& pattern, std::int64_t number) {
  std::string path;
  int numbers = 0;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    const std::size_t end = pattern.find_first_not_of("0123456789", i + 1);
    if (pattern[i] == '%' && end != std::string::npos && end - i < 4 && pattern[end] == 'd') {
      const std::string digits = join(number);
      const auto width = static_cast<std::size_t>(std::atoi(&pattern[i + 1]));
      path += std::string(std::max(width, digits.size()) - digits.size(), '0') + digits;
      ++numbers;
      i = end;
    } else {
      path += pattern[pattern.compare(i, 2, "%%") == 0 ? ++i : i];
    }
  }
  if (numbers == 1) return path;
  fail(ErrorCode::invalid_argument, join(quote(pattern), " does not have one place for a frame's number"),
       "name numbered images as in frame%04d.png");
}

}  // namespace

void VideoWriter::start(const FrameTiming& timing) {
  const std::int64_t common = std::gcd(timing.rate.above, timing.rate.below);
  rate_ = {timing.rate.above / common, timing.rate.below / common};
  // MPEG-4 allows 65,535. Formats that store milliseconds must not give two frames one stamp.
  const bool has_milliseconds = ends_in(path_, {".mkv", ".webm", ".flv"});
  ticks_a_second_ = has_milliseconds ? 1000 : rate_.above * std::max<std::int64_t>(1, 60000 / rate_.above);

  Words command = {"ffmpeg", "-v", "error", "-y", "-f", "matroska", "-i", "pipe:0"};
  std::string filters;
  add(command, {frame_timing_option(), "passthrough"});
  if (has_milliseconds || ends_in(path_, {".mp4", ".m4v", ".mov", ".ts", ".nut"})) {
    add(command, {"-enc_time_base", join("1:", ticks_a_second_)});
  } else {
    // Other formats have one rate, so frames are repeated or dropped to keep the speed.
    filters = join("fps=", rate_.above, "/", rate_.below, ",");
  }
  // These take a track's length from its decoding times, which B-frames hold back by seconds if the rate varies.
  if (ends_in(path_, {".mp4", ".m4v", ".mov"})) add(command, {"-bf", "0"});
  // Players expect 4:2:0, which needs even sides.
  if (!ends_in(path_, {".gif"})) filters += "pad=ceil(iw/2)*2:ceil(ih/2)*2,format=yuv420p,";
  const Ratio aspect = timing.pixel_aspect;
  add(command, {"-vf", join(filters, "setsar=r=", aspect.above, "/", aspect.below, ":max=65535"), address_of(path_)});
  encoder_.emplace(command, Process::Pipe::to_it);
  const std::string header = stream_header(size_, rate_);
  send(header.data(), header.size());
}

void VideoWriter::write(const Tensor& frame, const FrameTiming& timing) {
  // FFmpeg 4 does not notice when it fails to write an image.
  if (has_image_ending(path_)) return write_image(numbered(path_, ++images_), frame);
  Pixels pixels = with_channels(Pixels(frame), 3);
  if (!encoder_) {
    size_ = {pixels.height, pixels.width};
    start(timing);
  }
  pixels = resize(pixels, size_.height, size_.width, Filter::bilinear);

  // A constant rate stays constant, although the source may have rounded its stamps to milliseconds.
  const double on_beat = std::round(timing.seconds * rate_.value()) / rate_.value();
  const double seconds = std::abs(on_beat - timing.seconds) < 1e-3 ? on_beat : timing.seconds;
  const auto ticks = static_cast<double>(ticks_a_second_);
  last_tick_ = std::max<std::int64_t>(last_tick_ + 1, std::llround(seconds * ticks));
  const std::string header =
      frame_header(std::llround(static_cast<double>(last_tick_) / ticks * 1e6), pixels.tensor.byte_count());
  send(header.data(), header.size());
  send(pixels.row(0), pixels.tensor.byte_count());
}

void VideoWriter::send(const void* bytes, std::size_t size) {
  if (!encoder_->write(bytes, size)) refuse();
}

void VideoWriter::finish() {
  // Some versions of ffmpeg exit with 0 although they could not write the end of the file.
  if (encoder_ && (!encoder_->finish() || !encoder_->complaint().empty())) refuse();
}

void VideoWriter::refuse() {
  encoder_->finish();
  fail(ErrorCode::file_access,
       without_password(join("cannot write ", quote(path_), ": ", encoder_->complaint()), path_),
       "check the folder and its free space, and end the name in .mp4, .mkv or .avi");
}

}  // namespace ferrule::vision
