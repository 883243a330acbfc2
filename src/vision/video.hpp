// Video, through the ffmpeg program. The caller must ignore SIGPIPE.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "vision/process.hpp"
#include "vision/settings.hpp"

namespace ferrule::vision {

/// Whether frames come at their own pace, as from a camera.
bool is_live_source(const std::string& source);

struct VideoFacts {
  /// Such as `30000/1001`; empty if unknown.
  std::string frame_rate;
  /// 0 if unknown.
  std::int64_t frames = 0;
};

class VideoReader {
 public:
  /// `source` is a file, a camera such as /dev/video0, a URL, or `-` for standard input. With `raw_size`, it is a
  /// file or pipe of bare RGB frames, and needs no ffmpeg.
  VideoReader(std::string source, std::optional<Size> raw_size);
  VideoReader(const VideoReader&) = delete;
  VideoReader& operator=(const VideoReader&) = delete;
  ~VideoReader();

  const VideoFacts& facts() const { return facts_; }
  /// Writes over `image` if it has the frame's size. False at the end, or once `stop` says so. Throws at the end if
  /// the video was damaged or cut short.
  bool read(Tensor& image, const StopCheck& stop);

 private:
  std::optional<Size> read_header(const StopCheck& stop);
  void check_end(std::size_t stray_bytes);

  std::string source_;
  std::optional<Size> raw_size_;
  int raw_descriptor_ = -1;
  std::optional<Process> decoder_;
  VideoFacts facts_;
  std::int64_t frames_ = 0;
};

/// The path's ending chooses the format. The file is complete once this is finished or destroyed.
class VideoWriter {
 public:
  /// With `is_live`, each frame is timed by when it is written.
  VideoWriter(std::string path, std::string frame_rate, bool is_live);

  void write(const Tensor& frame);
  void finish();

 private:
  [[noreturn]] void refuse();

  std::string path_;
  std::string frame_rate_;
  bool is_live_;
  Size size_;
  std::optional<Process> encoder_;
};

}  // namespace ferrule::vision
