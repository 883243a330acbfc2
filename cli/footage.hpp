// The images or videos that a command works through, and the pictures that it makes from them.
#pragma once

#include <atomic>
#include <deque>

#include "arguments.hpp"
#include "pipeline.hpp"
#include "terminal.hpp"
#include "vision/input/frame_device.hpp"

namespace ferrule::cli {

bool has_video_ending(const std::string& path);

/// What --input names: any number of images, which are one source, or of videos, which are a source each.
class Footage {
 public:
  /// Tells the file guard of the files, and opens none.
  explicit Footage(const Arguments& arguments);

  const std::vector<std::string>& images() const { return images_; }
  const std::vector<std::string>& videos() const { return videos_; }
  /// A video's name as it may be shown: without a password.
  std::string shown_name(std::size_t video) const;
  /// For a message, such as `frame 7`, or an image's file.
  std::string describe(const Frame& frame) const;
  /// Of the sources that are open and know theirs.
  std::int64_t frame_count() const { return frame_count_; }

  /// They decode on `device` if it is not null, and call `prepare` on each frame. A bad image or video is reported at
  /// once, and costs only itself.
  std::vector<FrameSource> sources(const vision::FrameDevice* device, const std::function<void(Frame&)>& prepare);
  /// Whether any was.
  bool had_faults() const { return had_faults_; }

 private:
  FrameSource image_source(const vision::FrameDevice* device, const std::function<void(Frame&)>& prepare);
  FrameSource video_source(std::size_t index, const std::function<void(Frame&)>& prepare);
  void report_fault(const Exception& exception);

  std::vector<std::string> images_;
  std::vector<std::string> videos_;
  vision::VideoOptions options_;
  bool decodes_on_host_;
  std::atomic<std::int64_t> frame_count_ = 0;
  std::atomic<bool> had_faults_ = false;
};

/// Writes a picture for each frame: images for images, and a video for each video.
class PictureWriter {
 public:
  /// Tells the file guard of every file. `option` is the flag that gave `target`, which may be empty.
  /// A `frame_rate` replaces the timing of sources that are not live.
  PictureWriter(const Footage& footage, const std::string& target, const char* option, const Arguments& arguments);

  explicit operator bool() const { return !paths_.empty(); }
  void write(const Frame& frame, const Tensor& picture);
  void finish();

 private:
  /// For each image, or for each video.
  std::vector<std::string> paths_;
  std::deque<vision::VideoWriter> videos_;
  std::vector<bool> is_live_;
  std::optional<vision::Ratio> frame_rate_;
};

/// Counts frames on the status line.
class FrameCounter {
 public:
  explicit FrameCounter(const Footage& footage);

  void count(const Frame& frame);
  void finish() const;

 private:
  std::string text() const;

  const Footage& footage_;
  Stopwatch stopwatch_;
  double next_status_ = 0;
  std::int64_t shown_ = 0;
  std::int64_t dropped_ = 0;
  /// For each video.
  std::vector<std::int64_t> next_index_;
};

}  // namespace ferrule::cli
