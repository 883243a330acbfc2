// ffmpeg gives each frame twice: as a line with its time stamp on a side pipe, and then as bare pixels.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "base/fail.hpp"
#include "vision/ffmpeg.hpp"
#include "vision/video.hpp"

namespace ferrule::vision {
namespace {

constexpr double ticks_a_second = 1e6;

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

[[noreturn]] void refuse_open(const std::string& path) {
  fail(errno == ENOENT ? ErrorCode::file_not_found : ErrorCode::file_access,
       join("cannot open ", quote(path), ": ", std::generic_category().message(errno)),
       "name an image, a video, a camera such as /dev/video0, a URL, or - for standard input");
}

/// Two positive numbers with one character between them, after `key`.
std::optional<Ratio> ratio_after(std::string_view key, std::string_view line) {
  long long above = 0;
  long long below = 0;
  if (!line.starts_with(key)) return std::nullopt;
  const std::string rest(line.substr(key.size()));
  if (std::sscanf(rest.c_str(), "%10lld%*c%10lld", &above, &below) != 2 || above < 1 || below < 1) return std::nullopt;
  return Ratio{above, below};
}

bool is_plausible_rate(double rate) { return rate >= 1e-3 && rate <= 1000; }

/// Matroska rounds a frame's duration to milliseconds.
Ratio rate_from_duration(double seconds) {
  const bool is_rounded = std::abs(seconds * 1000 - std::round(seconds * 1000)) < 1e-4;
  for (const int rate : {12, 15, 24, 30, 60}) {
    if (is_rounded && std::abs(seconds - 1.0 / rate) < 1e-3) return {rate, 1};
  }
  return exact_rate(1 / seconds);
}

void fit(Tensor& image, Size size) {
  if (image.shape() != Shape{size.height, size.width, 3}) image = Pixels(size.height, size.width, 3).tensor;
}

}  // namespace

Ratio exact_rate(double frames_a_second) {
  for (const Ratio unit : {Ratio{1, 1}, Ratio{1000, 1001}}) {
    const double count = frames_a_second / unit.value();
    if (std::abs(count - std::round(count)) < 2e-4 * count) return {std::llround(count) * unit.above, unit.below};
  }
  const std::int64_t below = frames_a_second < 1 ? 10000 : frames_a_second < 60 ? 1000 : 10;
  return {std::max<std::int64_t>(1, std::llround(frames_a_second * static_cast<double>(below))), below};
}

VideoReader::VideoReader(const std::string& source, VideoOptions options)
    : source_(local_path(source)), options_(std::move(options)) {
  if (source_ != "-" && !is_url(source_)) {
    struct stat status{};
    if (stat(source_.c_str(), &status) != 0 || access(source_.c_str(), R_OK) != 0) refuse_open(source_);
    is_file_ = S_ISREG(status.st_mode);
  }
  if (options_.raw_size) {
    raw_descriptor_ =
        source_ == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(source_.c_str(), O_RDONLY | O_CLOEXEC);
    if (raw_descriptor_ < 0) refuse_open(without_password(source_, source_));
    timing_.rate = options_.raw_rate;
    return;
  }
  if (is_file_) probe();
  start_decoder();
}

VideoReader::~VideoReader() {
  if (raw_descriptor_ >= 0) close(raw_descriptor_);
}

std::string VideoReader::name() const { return quote(without_password(source_, source_)); }

void VideoReader::probe() {
  Process ffprobe({"ffprobe", "-v", "error", "-select_streams", "V:0", "-show_entries",
                   "stream=avg_frame_rate,nb_frames,start_time:format=duration", "-of", "default=noprint_wrappers=1",
                   address_of(source_)},
                  Process::Pipe::from_it);
  std::string text(1000, '\0');
  text.resize(ffprobe.read(text.data(), text.size(), [] { return false; }));
  has_stamps_ = text.find("start_time=N/A") == std::string::npos || text.find("duration=N/A") == std::string::npos;
  if (!has_stamps_) return;
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with("nb_frames=")) frame_count_ = std::atoll(std::string(split(line, '=').back()).c_str());
    const std::optional<Ratio> rate = ratio_after("avg_frame_rate=", line);
    if (!rate || !is_plausible_rate(rate->value())) continue;
    timing_.rate = exact_rate(rate->value());
    knows_rate_ = true;
  }
}

void VideoReader::start_decoder() {
  Words command = {"ffmpeg", "-nostdin", "-v", "error"};
  if (is_camera(source_)) add(command, {"-f", "v4l2"});
  add(command, {"-i", address_of(source_)});
  // A capital V passes over cover pictures. An encoder with threads would hold frames back.
  const Words every_frame = {"-map",           "0:V:0",     frame_timing_option(), "passthrough",
                             "-enc_time_base", "1:1000000", "-flush_packets",      "1",
                             "-threads",       "1"};
  add(command, every_frame);
  add(command, {"-c:v", "wrapped_avframe", "-f", "framecrc", join("pipe:", Process::side_descriptor)});
  add(command, every_frame);
  // This muxer, unlike the other, complains of time stamps that do not grow.
  add(command, {"-vf", "settb=1/1000000,setpts='if(gte(PREV_OUTPTS,PTS),PREV_OUTPTS+1,PTS)'"});
  add(command, {"-c:v", "rawvideo", "-pix_fmt", "rgb24", "-f", "rawvideo", "pipe:1"});
  decoder_.emplace(command, Process::Pipe::from_it);
  shift_.reset();
}

bool VideoReader::read(Tensor& image, const StopCheck& stop) {
  const bool is_remote = is_camera(source_) || is_url(source_);
  const std::optional<double> stamp = options_.raw_size                       ? read_raw(image, stop)
                                      : is_remote && is_live() && frames_ > 0 ? read_reconnecting(image, stop)
                                                                              : read_decoded(image, stop);
  if (!stamp) return false;
  if (frames_ == 0) first_arrival_ = Clock::now();
  const double arrival = frames_ == 0 ? 0 : seconds_since(first_arrival_);
  if (!shift_) shift_ = (frames_ == 0 ? 0 : std::max(arrival, timing_.seconds + 1 / timing_.rate.value())) - *stamp;
  // Bare frames and Motion JPEG over HTTP have no time stamps of their own.
  const bool is_timed_by_arrival = options_.is_live && !is_file_ && !is_live_source(source_);
  const double seconds = is_timed_by_arrival ? arrival : *stamp + *shift_;
  timing_.seconds = frames_ == 0 ? 0 : std::max(seconds, timing_.seconds + 1e-5);
  ++frames_;
  return true;
}

std::optional<double> VideoReader::read_raw(Tensor& image, const StopCheck& stop) {
  fit(image, *options_.raw_size);
  const std::size_t got = read_fully(raw_descriptor_, image.data(), image.byte_count(), stop);
  if (got == image.byte_count()) return static_cast<double>(frames_) / timing_.rate.value();
  if (stop() || (got == 0 && frames_ > 0)) return std::nullopt;
  fail(ErrorCode::corrupt_file,
       join(name(), " ends ", got, " bytes into frame ", frames_, "; a frame has ", image.byte_count()),
       "check the size, and that the frames are rgb24");
}

std::optional<double> VideoReader::read_stamp(const StopCheck& stop) {
  while (const std::optional<std::string> line = decoder_->read_line(stop)) {
    if (const auto sides = ratio_after("#dimensions 0:", *line)) size_ = {sides->below, sides->above};
    if (const auto aspect = ratio_after("#sar 0:", *line)) timing_.pixel_aspect = *aspect;
    long long time = 0;
    long long duration = 0;
    if (std::sscanf(line->c_str(), "0, %*d, %lld, %lld", &time, &duration) != 2) continue;
    const double seconds = static_cast<double>(duration) / ticks_a_second;
    if (!knows_rate_ && is_plausible_rate(1 / seconds)) timing_.rate = rate_from_duration(seconds);
    knows_rate_ = true;
    return has_stamps_ ? static_cast<double>(time) / ticks_a_second
                       : static_cast<double>(frames_) / timing_.rate.value();
  }
  return std::nullopt;
}

std::optional<double> VideoReader::read_decoded(Tensor& image, const StopCheck& stop) {
  // FFmpeg's own time-outs differ by protocol and by version, and some protocols have none.
  const bool is_watched = is_camera(source_) || is_url(source_);
  const Clock::time_point start = Clock::now();
  bool is_silent = false;
  const StopCheck watch = [&] {
    is_silent = is_watched && seconds_since(start) > options_.timeout;
    return is_silent || stop();
  };
  if (const std::optional<double> stamp = read_stamp(watch)) {
    fit(image, size_);
    if (decoder_->read(image.data(), image.byte_count(), watch) == image.byte_count()) return stamp;
  }
  if (stop()) return std::nullopt;
  if (is_silent) {
    decoder_.reset();
    fail(ErrorCode::file_access,
         join(name(), " timed out: no frame came for ", options_.timeout, " seconds, after ", frames_, " frames"),
         "check the address and that the source is sending; if it is only slow, raise the timeout");
  }
  check_end();
  return std::nullopt;
}

std::optional<double> VideoReader::read_reconnecting(Tensor& image, const StopCheck& stop) {
  std::exception_ptr failure;
  std::string cause = join(name(), " has ended");
  try {
    if (const std::optional<double> stamp = read_decoded(image, stop)) return stamp;
  } catch (const Exception& exception) {
    failure = std::current_exception();
    cause = exception.error().message;
  }
  if (stop()) return std::nullopt;
  if (options_.log && options_.reconnect > 0) {
    options_.log(Severity::warning, join(cause, "; reconnecting for up to ", options_.reconnect, " seconds"));
  }
  constexpr double pause = 1;
  const Clock::time_point lost = Clock::now();
  for (double next_try = 0; seconds_since(lost) < options_.reconnect;) {
    if (stop()) return std::nullopt;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    if (seconds_since(lost) < next_try) continue;
    try {
      start_decoder();
      if (const std::optional<double> stamp = read_decoded(image, stop)) return stamp;
    } catch (const Exception&) {
      // The cause that is reported is that of the drop-out.
    }
    next_try = seconds_since(lost) + pause;
  }
  if (failure) std::rethrow_exception(failure);
  return std::nullopt;
}

void VideoReader::check_end() {
  const bool succeeded = decoder_->finish();
  const std::string complaint = without_password(decoder_->complaint(), source_);
  const std::string cause = complaint.empty() ? "ffmpeg gave no reason" : complaint;
  if (frames_ == 0) {
    fail(ErrorCode::wrong_format, join("no frame can be read from ", name(), ": ", cause),
         "check that `ffplay` can play it; an MP4 file that was cut short lacks its index");
  }
  // Joining a stream between key frames always draws complaints.
  if (succeeded && (complaint.empty() || is_live_source(source_))) return;
  fail(ErrorCode::corrupt_file,
       join(name(), " is damaged or ends early, and gave ", frames_,
            frame_count_ > frames_ ? join(" of ", frame_count_) : "", " frames: ", cause),
       "the results for those frames are kept; copy or record it again for the rest");
}

}  // namespace ferrule::vision
