// Video, through the ffmpeg program. A caller that writes must ignore SIGPIPE.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "ferrule/error.hpp"
#include "vision/video/gpu_video.hpp"

namespace ferrule::vision {

bool is_camera(const std::string& source);
/// Of another machine or program, so not `file://`.
bool is_url(const std::string& source);
/// Whether frames come at their own pace, as from a camera.
bool is_live_source(const std::string& source);
/// Without `file://`.
std::string local_path(const std::string& name);
/// `text`, without the user's name and password that the URL `source` may hold.
std::string without_password(std::string text, const std::string& source);

/// 29.97 is 30000/1001.
Ratio exact_rate(double frames_a_second);

/// What a video that is made from a frame must know of it.
struct FrameTiming {
  /// Since the source's first frame. It always grows.
  double seconds = 0;
  /// The source's usual frames a second.
  Ratio rate{25, 1};
  /// A pixel's width over its height.
  Ratio pixel_aspect;
};

struct VideoOptions {
  /// The source is a file or pipe of bare frames of this size, and needs no ffmpeg.
  std::optional<Size> raw_size;
  /// Bare frames are RGB, or else NV12 with these colours.
  std::optional<ColourMatrix> raw_nv12;
  bool is_raw_full_range = false;
  /// Of bare frames.
  Ratio raw_rate{25, 1};
  /// Whether frames come at their own pace, although the source's name does not show it.
  bool is_live = false;
  /// The seconds that a camera or a URL may go without giving a frame.
  double timeout = 15;
  /// The seconds for which a live camera or URL that has dropped out is tried again.
  double reconnect = 30;
  /// Decodes what it can, and those frames stay in its memory.
  std::shared_ptr<Gpu> gpu;
  /// Hears of each drop-out, and of why the GPU does not decode.
  Log log;
};

class VideoReader {
 public:
  /// `source` is a file, a camera such as /dev/video0, a URL, or `-` for standard input.
  VideoReader(const std::string& source, VideoOptions options);
  VideoReader(const VideoReader&) = delete;
  VideoReader& operator=(const VideoReader&) = delete;
  ~VideoReader();

  bool is_live() const { return options_.is_live || is_live_source(source_); }
  /// 0 if unknown.
  std::int64_t frame_count() const { return frame_count_; }
  /// Writes over a frame on the host if it has the frame's size. False at the end, or once `stop` says so. Throws at
  /// the end if the video was damaged or cut short.
  bool read(Surface& frame, const StopCheck& stop);
  /// Of the frame that was read last.
  const FrameTiming& timing() const { return timing_; }

 private:
  using Clock = std::chrono::steady_clock;

  /// Gives what ffprobe said.
  std::string probe();
  void choose_decoder(std::string_view probed);
  void leave_gpu(const Error& cause);
  void start_decoder();
  /// These give the frame's own time stamp in seconds, or nothing at the end.
  std::optional<double> read_raw(Surface& frame, const StopCheck& stop);
  std::optional<ListedFrame> read_on_host(Surface& frame, const StopCheck& stop);
  std::optional<ListedFrame> read_on_gpu(Surface& frame, const StopCheck& stop);
  double stamp_of(const ListedFrame& listed);
  std::optional<double> read_decoded(Surface& frame, const StopCheck& stop);
  std::optional<double> read_reconnecting(Surface& frame, const StopCheck& stop);
  /// What the decoder has found wrong, or nothing.
  std::string complaint() const;
  /// A live source has no end at which to report it.
  void warn_of_damage();
  void check_end();
  std::string name() const;
  void log(Severity severity, const std::string& text) const;

  std::string source_;
  VideoOptions options_;
  bool is_file_ = false;
  int raw_descriptor_ = -1;
  std::optional<Process> decoder_;
  FrameList list_;
  std::optional<StoredVideo> stored_;
  /// Absent while the host decodes.
  std::optional<GpuVideo> on_gpu_;
  bool knows_rate_ = false;
  /// False for a bare stream such as H.264, for which FFmpeg makes up stamps that are not always even.
  bool has_stamps_ = true;
  std::int64_t frame_count_ = 0;
  std::int64_t frames_ = 0;
  FrameTiming timing_;
  Clock::time_point first_arrival_;
  /// Added to the decoder's time stamps. It is set at each decoder's first frame.
  std::optional<double> shift_;
  /// Whether the damage in this connection has had its warning.
  bool has_warned_ = false;
};

/// The path's ending chooses the format; `frame%04d.png` numbers images from 1. The file is complete once this is
/// finished or destroyed.
class VideoWriter {
 public:
  explicit VideoWriter(std::string path) : path_(std::move(path)) {}

  /// The first frame sets the size, the usual rate and the pixels' aspect.
  void write(const Tensor& frame, const FrameTiming& timing);
  void finish();

 private:
  void start(const FrameTiming& timing);
  void send(const void* bytes, std::size_t size);
  [[noreturn]] void refuse();

  std::string path_;
  Size size_;
  Ratio rate_;
  /// Time stamps count ticks, of which a frame at the usual rate lasts a whole number.
  std::int64_t ticks_a_second_ = 1;
  std::int64_t last_tick_ = -1;
  std::int64_t images_ = 0;
  std::optional<Process> encoder_;
};

}  // namespace ferrule::vision
