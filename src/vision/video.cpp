#include "vision/video.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "base/fail.hpp"

namespace ferrule::vision {
namespace {

using Words = std::vector<std::string>;

void add(Words& words, const Words& more) { words.insert(words.end(), more.begin(), more.end()); }

bool is_camera(const std::string& source) {
  return source.starts_with("/dev/video") || source.starts_with("/dev/v4l/");
}
bool is_url(const std::string& source) { return source.find("://") != std::string::npos; }

/// Without the prefix, FFmpeg would take a name with a colon for a protocol, and one with a dash for an option.
std::string address_of(const std::string& name) {
  if (name == "-") return "pipe:0";
  return is_url(name) || is_camera(name) ? name : "file:" + name;
}

[[noreturn]] void refuse_open(const std::string& path) {
  fail(errno == ENOENT ? ErrorCode::file_not_found : ErrorCode::file_access,
       join("cannot open ", quote(path), ": ", std::generic_category().message(errno)),
       "name an image, a video, a camera such as /dev/video0, a URL, or - for standard input");
}

VideoFacts probe(const std::string& path) {
  Process ffprobe({"ffprobe", "-v", "error", "-select_streams", "v:0", "-show_entries",
                   "stream=avg_frame_rate,nb_frames", "-of", "default=noprint_wrappers=1", address_of(path)},
                  Process::Pipe::from_it);
  std::string text(1000, '\0');
  text.resize(ffprobe.read(text.data(), text.size(), [] { return false; }));
  VideoFacts facts;
  for (const std::string_view line : split(text, '\n')) {
    const std::string value(split(line, '=').back());
    if (line.starts_with("nb_frames=")) facts.frames = std::atoll(value.c_str());
    const bool is_rate = line.starts_with("avg_frame_rate=") && !value.starts_with('0') && parse_numbers(value);
    if (is_rate) facts.frame_rate = value;
  }
  return facts;
}

}  // namespace

bool is_live_source(const std::string& source) {
  // HTTP serves whole files more often than cameras.
  return is_camera(source) || (is_url(source) && !source.starts_with("http") && !source.starts_with("file:"));
}

VideoReader::VideoReader(std::string source, std::optional<Size> raw_size)
    : source_(std::move(source)), raw_size_(raw_size) {
  if (raw_size_) {
    raw_descriptor_ = source_ == "-" ? dup(STDIN_FILENO) : open(source_.c_str(), O_RDONLY | O_CLOEXEC);
    if (raw_descriptor_ < 0) refuse_open(source_);
    return;
  }
  if (source_ != "-" && !is_url(source_)) {
    struct stat status{};
    if (stat(source_.c_str(), &status) != 0 || access(source_.c_str(), R_OK) != 0) refuse_open(source_);
    if (S_ISREG(status.st_mode)) facts_ = probe(source_);
  }
  Words command = {"ffmpeg", "-nostdin", "-v", "error"};
  if (is_camera(source_)) add(command, {"-f", "v4l2"});
  // Every frame comes once, whatever its time stamp, and as a PPM image, whose header gives its size.
  add(command, {"-i", address_of(source_), "-map", "0:v:0", "-vf", "setpts=N/TB", "-vsync", "passthrough"});
  add(command, {"-f", "image2pipe", "-c:v", "ppm", "-pix_fmt", "rgb24", "pipe:1"});
  decoder_.emplace(command, Process::Pipe::from_it);
}

VideoReader::~VideoReader() {
  if (raw_descriptor_ >= 0) close(raw_descriptor_);
}

std::optional<Size> VideoReader::read_header(const StopCheck& stop) {
  std::string header;
  for (char letter = 0; std::ranges::count(header, '\n') < 3; header += letter) {
    if (header.size() > 40 || decoder_->read(&letter, 1, stop) != 1) return std::nullopt;
  }
  int width = 0;
  int height = 0;
  if (std::sscanf(header.c_str(), "P6 %d %d", &width, &height) != 2) return std::nullopt;
  return Size{height, width};
}

bool VideoReader::read(Tensor& image, const StopCheck& stop) {
  std::size_t got = 0;
  if (const std::optional<Size> size = decoder_ ? read_header(stop) : raw_size_) {
    if (image.shape() != Shape{size->height, size->width, 3}) image = Pixels(size->height, size->width, 3).tensor;
    const std::size_t bytes = image.byte_count();
    got = decoder_ ? decoder_->read(image.data(), bytes, stop) : read_fully(raw_descriptor_, image.data(), bytes, stop);
    if (got == bytes) {
      ++frames_;
      return true;
    }
  }
  if (!stop()) check_end(got);
  return false;
}

void VideoReader::check_end(std::size_t stray_bytes) {
  if (!decoder_) {
    if (stray_bytes == 0 && frames_ > 0) return;
    fail(ErrorCode::corrupt_file,
         join(quote(source_), " ends ", stray_bytes, " bytes into frame ", frames_, "; a frame has ",
              raw_size_->height * raw_size_->width * 3),
         "check the size, and that the frames are rgb24");
  }
  const bool succeeded = decoder_->finish();
  const std::string complaint = decoder_->complaint();
  const std::string cause = complaint.empty() ? "ffmpeg gave no reason" : complaint;
  if (frames_ == 0) {
    fail(ErrorCode::wrong_format, join("no frame can be read from ", quote(source_), ": ", cause),
         "check that `ffplay` can play it; an MP4 file that was cut short lacks its index");
  }
  // Joining a stream between key frames always draws complaints.
  if (succeeded && (complaint.empty() || is_live_source(source_))) return;
  fail(ErrorCode::corrupt_file,
       join(quote(source_), " is damaged or ends early, and gave ", frames_,
            facts_.frames > frames_ ? join(" of ", facts_.frames) : "", " frames: ", cause),
       "the results for those frames are kept; copy or record it again for the rest");
}

VideoWriter::VideoWriter(std::string path, std::string frame_rate, bool is_live)
    : path_(std::move(path)), frame_rate_(std::move(frame_rate)), is_live_(is_live) {}

void VideoWriter::write(const Tensor& frame) {
  Pixels pixels = with_channels(Pixels(frame), 3);
  if (!encoder_) {
    size_ = {pixels.height, pixels.width};
    Words command = {"ffmpeg", "-v", "error", "-y", "-f", "rawvideo", "-pix_fmt", "rgb24"};
    if (is_live_) add(command, {"-use_wallclock_as_timestamps", "1"});
    add(command, {"-video_size", join(size_.width, "x", size_.height), "-framerate", frame_rate_, "-i", "pipe:0"});
    // Players expect 4:2:0, which needs even sides.
    add(command, {"-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2,format=yuv420p", address_of(path_)});
    encoder_.emplace(command, Process::Pipe::to_it);
  }
  pixels = resize(pixels, size_.height, size_.width, Filter::bilinear);
  if (!encoder_->write(pixels.row(0), pixels.tensor.byte_count())) refuse();
}

void VideoWriter::finish() {
  if (encoder_ && !encoder_->finish()) refuse();
}

void VideoWriter::refuse() {
  encoder_->finish();
  fail(ErrorCode::file_access, join("cannot write ", quote(path_), ": ", encoder_->complaint()),
       "check the folder and its free space, and end the name in .mp4, .mkv or .avi");
}

}  // namespace ferrule::vision
