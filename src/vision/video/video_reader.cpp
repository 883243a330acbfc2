// ffmpeg gives each frame twice: as a line with its time stamp on a side pipe, and then as bare pixels, or as a packet
// for the GPU to decode.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "vision/video/ffmpeg.hpp"
#include "vision/video/video.hpp"

namespace ferrule::vision {
namespace {

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

[[noreturn]] void refuse_open(const std::string& path) {
  fail(errno == ENOENT ? ErrorCode::file_not_found : ErrorCode::file_access,
       join("cannot open ", quote(path), ": ", std::generic_category().message(errno)),
       "name an image, a video, a camera such as /dev/video0, a URL, or - for standard input");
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

const Tensor& fit(Surface& frame, Size size) {
  if (frame.pixels.shape() != Shape{size.height, size.width, 3} || frame.pixels.memory() != Memory::host)
    frame = {Pixels(size.height, size.width, 3).tensor};
  return frame.pixels;
}

/// Whether it can be opened again for the host, should its codec turn out not to suit the GPU.
bool can_be_rejoined(const std::string& source) {
  return std::ranges::any_of(std::array{"rtsp://", "rtsps://", "rtp://", "udp://", "srt://"},
                             [&](const char* scheme) { return source.starts_with(scheme); });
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
  const std::string probed = is_file_ ? probe() : "";
  if (options_.gpu) choose_decoder(probed);
  start_decoder();
}

VideoReader::~VideoReader() {
  if (raw_descriptor_ >= 0) close(raw_descriptor_);
}

std::string VideoReader::name() const { return quote(without_password(source_, source_)); }

void VideoReader::log(Severity severity, const std::string& text) const {
  if (options_.log) options_.log(severity, text);
}

std::string VideoReader::probe() {
  const std::string entries = join("format=duration:stream=avg_frame_rate,nb_frames,start_time",
                                   options_.gpu ? join(",", StoredVideo::entries) : "");
  Process ffprobe({"ffprobe", "-v", "error", "-select_streams", "V:0", "-show_entries", entries, "-of",
                   "default=noprint_wrappers=1", address_of(source_)},
                  Process::Pipe::from_it);
  std::string text(16384, '\0');
  text.resize(ffprobe.read(text.data(), text.size(), [] { return false; }));
  has_stamps_ = text.find("start_time=N/A") == std::string::npos || text.find("duration=N/A") == std::string::npos;
  if (!has_stamps_) return text;
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with("nb_frames=")) frame_count_ = std::atoll(std::string(split(line, '=').back()).c_str());
    const std::optional<Ratio> rate = ratio_after("avg_frame_rate=", line);
    if (!rate || !is_plausible_rate(rate->value())) continue;
    timing_.rate = exact_rate(rate->value());
    knows_rate_ = true;
  }
  return text;
}

void VideoReader::choose_decoder(std::string_view probed) {
  // What is not a video at all gets its error from ffmpeg, and no note.
  if (is_file_ && probed.find("codec_name=") == std::string_view::npos) return options_.gpu.reset();
  try {
    Nvdec::check_library();
    if (is_file_) stored_ = StoredVideo::from_probe(probed);
    if (!is_file_ && !can_be_rejoined(source_))
      fail(ErrorCode::unsupported, "only files, RTSP, RTP, UDP and SRT go to NVDEC");
  } catch (const Exception& exception) {
    leave_gpu(exception.error());
  }
}

void VideoReader::leave_gpu(const Error& cause) {
  log(Severity::note, join(name(), " is decoded on the host, which is slower: ", cause.message));
  options_.gpu.reset();
}

void VideoReader::start_decoder() {
  Words command = {"ffmpeg", "-nostdin", "-hide_banner", "-nostats", "-v", "repeat+level+info"};
  if (is_camera(source_)) add(command, {"-f", "v4l2"});
  // Over UDP, a reader that falls behind loses packets, which smears every frame up to the next key frame.
  if (source_.starts_with("rtsp://")) add(command, {"-rtsp_flags", "prefer_tcp"});
  on_gpu_.reset();
  if (options_.gpu) add(command, on_gpu_.emplace(options_.gpu, stored_).input_options());
  add(command, {"-i", address_of(source_)});
  // A capital V passes over cover pictures. An encoder with threads would hold frames back.
  Words each = {"-map", "0:V:0", "-flush_packets", "1"};
  add(each, on_gpu_ ? on_gpu_->packet_options()
                    : Words{frame_timing_option(), "passthrough", "-enc_time_base", "1:1000000", "-threads", "1"});
  add(command, each);
  if (!on_gpu_) add(command, {"-c:v", "wrapped_avframe"});
  add(command, {"-f", "framecrc", join("pipe:", Process::side_descriptor)});
  add(command, each);
  if (!on_gpu_) {
    // This muxer, unlike the other, complains of time stamps that do not grow.
    add(command, {"-vf", "settb=1/1000000,setpts='if(gte(PREV_OUTPTS,PTS),PREV_OUTPTS+1,PTS)'"});
    add(command, {"-c:v", "rawvideo", "-pix_fmt", "rgb24"});
  }
  add(command, {"-f", "rawvideo", "pipe:1"});
  decoder_.emplace(command, Process::Pipe::from_it);
  shift_.reset();
  has_warned_ = false;
}

bool VideoReader::read(Surface& frame, const StopCheck& stop) {
  const bool is_remote = is_camera(source_) || is_url(source_);
  const std::optional<double> stamp = options_.raw_size                       ? read_raw(frame, stop)
                                      : is_remote && is_live() && frames_ > 0 ? read_reconnecting(frame, stop)
                                                                              : read_decoded(frame, stop);
  if (!stamp) return false;
  if (decoder_ && is_live_source(source_)) warn_of_damage();
  if (frames_ == 0) first_arrival_ = Clock::now();
  const double arrival = frames_ == 0 ? 0 : seconds_since(first_arrival_);
  const double period = 1 / timing_.rate.value();
  // A camera's clock may be set back, and FFmpeg gives the first frames of an RTP stream one stamp.
  if (shift_ && is_live_source(source_) && *stamp + *shift_ < timing_.seconds + 1e-4)
    shift_ = timing_.seconds + period - *stamp;
  if (!shift_) shift_ = (frames_ == 0 ? 0 : std::max(arrival, timing_.seconds + period)) - *stamp;
  // Bare frames and Motion JPEG over HTTP have no time stamps of their own.
  const bool is_timed_by_arrival = options_.is_live && !is_file_ && !is_live_source(source_);
  const double seconds = is_timed_by_arrival ? arrival : *stamp + *shift_;
  timing_.seconds = frames_ == 0 ? 0 : std::max(seconds, timing_.seconds + 1e-5);
  ++frames_;
  return true;
}

std::optional<double> VideoReader::read_raw(Surface& frame, const StopCheck& stop) {
  const Size size = *options_.raw_size;
  const Tensor bytes =
      options_.raw_nv12 ? uninitialised_tensor({DType::u8, {size.height * 3 / 2, size.width}}) : fit(frame, size);
  if (options_.raw_nv12) frame = nv12_surface(bytes, *options_.raw_nv12, options_.is_raw_full_range);
  const std::size_t got = read_fully(raw_descriptor_, bytes.data(), bytes.byte_count(), stop);
  if (got == bytes.byte_count()) return static_cast<double>(frames_) / timing_.rate.value();
  if (stop() || (got == 0 && frames_ > 0)) return std::nullopt;
  fail(ErrorCode::corrupt_file,
       join(name(), " ends ", got, " bytes into frame ", frames_, "; a frame has ", bytes.byte_count()),
       join("check the size, and that the frames are ", options_.raw_nv12 ? "nv12" : "rgb24"));
}

std::optional<ListedFrame> VideoReader::read_on_host(Surface& frame, const StopCheck& stop) {
  const std::optional<ListedFrame> listed = list_.next(*decoder_, stop);
  if (!listed) return std::nullopt;
  const Tensor& image = fit(frame, list_.size);
  return decoder_->read(image.data(), image.byte_count(), stop) == image.byte_count() ? listed : std::nullopt;
}

std::optional<ListedFrame> VideoReader::read_on_gpu(Surface& frame, const StopCheck& stop) {
  try {
    const std::optional<ListedFrame> listed = on_gpu_->read(*decoder_, list_, frame, stop);
    if (listed || frames_ > 0 || !is_file_ || stop()) return listed;
    fail(ErrorCode::unsupported, "NVDEC finds no frame in it");
  } catch (const Exception& exception) {
    const ErrorCode code = exception.error().code;
    if (code != ErrorCode::unsupported && code != ErrorCode::out_of_memory) throw;
    leave_gpu(exception.error());
  }
  // The host takes over where the GPU left off.
  start_decoder();
  for (std::int64_t skipped = 0; is_file_ && skipped < frames_; ++skipped) {
    const std::optional<ListedFrame> listed = read_on_host(frame, stop);
    if (!listed) return std::nullopt;
    if (skipped == 0) shift_ = has_stamps_ ? -listed->time : 0;
  }
  return read_on_host(frame, stop);
}

double VideoReader::stamp_of(const ListedFrame& listed) {
  const Ratio aspect = list_.pixel_aspect;
  timing_.pixel_aspect = on_gpu_ && on_gpu_->is_turned() ? Ratio{aspect.below, aspect.above} : aspect;
  if (!knows_rate_ && is_plausible_rate(1 / listed.duration)) timing_.rate = rate_from_duration(listed.duration);
  knows_rate_ = true;
  return has_stamps_ ? listed.time : static_cast<double>(frames_) / timing_.rate.value();
}

std::optional<double> VideoReader::read_decoded(Surface& frame, const StopCheck& stop) {
  // FFmpeg's own time-outs differ by protocol and by version, and some protocols have none.
  const bool is_watched = is_camera(source_) || is_url(source_);
  const Clock::time_point start = Clock::now();
  bool is_silent = false;
  const StopCheck watch = [&] {
    is_silent = is_watched && seconds_since(start) > options_.timeout;
    return is_silent || stop();
  };
  if (const auto listed = on_gpu_ ? read_on_gpu(frame, watch) : read_on_host(frame, watch)) return stamp_of(*listed);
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

std::optional<double> VideoReader::read_reconnecting(Surface& frame, const StopCheck& stop) {
  std::exception_ptr failure;
  std::string cause = join(name(), " has ended");
  try {
    if (const std::optional<double> stamp = read_decoded(frame, stop)) return stamp;
  } catch (const Exception& exception) {
    failure = std::current_exception();
    cause = exception.error().message;
  }
  if (stop()) return std::nullopt;
  if (options_.reconnect > 0)
    log(Severity::warning, join(cause, "; reconnecting for up to ", options_.reconnect, " seconds"));
  constexpr double pause = 1;
  const Clock::time_point lost = Clock::now();
  for (double next_try = 0; seconds_since(lost) < options_.reconnect;) {
    if (stop()) return std::nullopt;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    if (seconds_since(lost) < next_try) continue;
    try {
      start_decoder();
      if (const std::optional<double> stamp = read_decoded(frame, stop)) {
        log(Severity::note, join(name(), " is back after ", std::lround(seconds_since(lost)), " seconds"));
        return stamp;
      }
    } catch (const Exception&) {
      // The cause that is reported is that of the drop-out.
    }
    next_try = seconds_since(lost) + pause;
  }
  if (failure) std::rethrow_exception(failure);
  if (options_.reconnect > 0) log(Severity::warning, join(name(), " has not come back, and is given up"));
  return std::nullopt;
}

std::string VideoReader::complaint() const {
  std::string said = without_password(decoder_->complaint(), source_);
  if (!said.empty() || !on_gpu_ || on_gpu_->damaged_frames() == 0) return said;
  return join("NVDEC found errors in ", on_gpu_->damaged_frames(), " of them");
}

void VideoReader::warn_of_damage() {
  // Joining a stream between key frames always draws complaints.
  if (!shift_) return decoder_->forgive();
  if (has_warned_ || complaint().empty()) return;
  has_warned_ = true;
  log(Severity::warning, join(name(), " is sending damaged frames: ", complaint()));
}

void VideoReader::check_end() {
  const bool succeeded = decoder_->finish();
  const std::string said = complaint();
  const std::string cause = said.empty() ? "ffmpeg gave no reason" : said;
  if (frames_ == 0) {
    fail(ErrorCode::wrong_format, join("no frame can be read from ", name(), ": ", cause),
         "check that `ffplay` can play it; an MP4 file that was cut short lacks its index");
  }
  if (succeeded && (said.empty() || is_live_source(source_))) return;
  fail(ErrorCode::corrupt_file,
       join(name(), " is damaged or ends early, and gave ", frames_,
            frame_count_ > frames_ ? join(" of ", frame_count_) : "", " frames: ", cause),
       "the results for those frames are kept; copy or record it again for the rest");
}

}  // namespace ferrule::vision
