// Video that ffmpeg only takes out of its container, and the GPU decodes.
#pragma once

#include <map>

#include "vision/video/ffmpeg.hpp"
#include "vision/video/frame_list.hpp"
#include "vision/video/nvdec.hpp"

namespace ferrule::vision {

/// What a file's container says of its video.
struct StoredVideo {
  /// The entries that ffprobe must show.
  static constexpr const char* entries = "codec_name,pix_fmt,color_space,color_range:stream_side_data_list";
  /// Throws ErrorCode::unsupported if the GPU would not give the frames that FFmpeg does.
  static StoredVideo from_probe(std::string_view text);

  std::string codec;
  ColourMatrix matrix = ColourMatrix::bt601;
  bool is_full_range = false;
  /// As EXIF numbers it.
  unsigned orientation = 1;
};

/// Its methods throw ErrorCode::unsupported for what the host must decode.
class GpuVideo {
 public:
  /// A live stream has no `stored`.
  GpuVideo(std::shared_ptr<Gpu> gpu, std::optional<StoredVideo> stored);

  Words input_options() const;
  /// For each of ffmpeg's outputs, so that it writes the packets that NVDEC takes.
  Words packet_options() const;
  /// Takes packets from ffmpeg until a frame is ready. Nothing at the end, or once `stop` says so.
  std::optional<ListedFrame> read(Process& ffmpeg, FrameList& list, Surface& frame, const StopCheck& stop);
  bool is_turned() const { return stored_ && stored_->orientation >= 5; }
  std::int64_t damaged_frames() const { return damaged_frames_; }

 private:
  /// False at the end.
  bool feed(Process& ffmpeg, FrameList& list, const StopCheck& stop);
  ListedFrame packet_of(const Nvdec::Picture& picture);

  std::shared_ptr<Gpu> gpu_;
  std::optional<StoredVideo> stored_;
  std::optional<Nvdec> decoder_;
  std::string packet_;
  /// The packets whose pictures have yet to come, by their stamps.
  std::multimap<std::int64_t, ListedFrame> pending_;
  ListedFrame last_shown_;
  bool has_showing_times_ = true;
  bool has_ended_ = false;
  std::int64_t damaged_frames_ = 0;
};

}  // namespace ferrule::vision
