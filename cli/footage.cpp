#include "footage.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/fail.hpp"
#include "feed.hpp"
#include "files.hpp"

namespace ferrule::cli {
namespace {

namespace fs = std::filesystem;

bool is_folder(const std::string& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

/// Whether it goes to read_image, which also reports a missing image, and one in a format that it cannot read.
bool is_still_image(const std::string& path) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) {
    return vision::has_image_ending(path) && !vision::is_url(path) && !fs::exists(path, error);
  }
  // Motion JPEG starts as an image does.
  if (has_video_ending(path)) return false;
  // Older FFmpegs would give one tile of such a photograph, or leave it on its side.
  const std::string start = first_bytes(path);
  const auto has_brand = [&](const char* brand) { return start.find(brand) == 4; };
  return is_image_file(path) ||
         std::ranges::any_of(std::array{"ftypavif", "ftypheic", "ftypheix", "ftypmif1"}, has_brand);
}

/// Where in `folder` the annotated copy of a video goes.
std::string video_path(const std::string& folder, const std::string& source, std::size_t index) {
  const bool is_named = source != "-" && !vision::is_url(source);
  return join(folder, "/", is_named ? fs::path(source).stem().string() : join("source-", index), ".mp4");
}

}  // namespace

bool has_video_ending(const std::string& path) {
  constexpr std::array endings = {".mp4", ".m4v", ".mov",  ".mkv",  ".webm", ".avi",   ".ts",
                                  ".mts", ".mpg", ".mpeg", ".ogv",  ".flv",  ".wmv",   ".3gp",
                                  ".nut", ".y4m", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg"};
  return std::ranges::any_of(endings,
                             [name = vision::lower_case(path)](const char* ending) { return name.ends_with(ending); });
}

Footage::Footage(const Arguments& arguments) : options_(arguments.video), decodes_on_host_(arguments.decodes_on_host) {
  if (options_.raw_nv12 && (options_.raw_size->height % 2 != 0 || options_.raw_size->width % 2 != 0))
    fail(ErrorCode::invalid_argument, "the sides of an NV12 frame are even", "check --raw");
  options_.log = log_line;
  if (arguments.frame_rate) options_.raw_rate = vision::exact_rate(*arguments.frame_rate);
  for (const std::string& word : arguments.inputs) {
    const std::string path = vision::local_path(word);
    if (is_folder(path)) {
      std::ranges::move(images_in(path), std::back_inserter(images_));
    } else {
      (!options_.raw_size && is_still_image(path) ? images_ : videos_).push_back(path);
    }
  }
  if (!images_.empty() && !videos_.empty()) {
    fail(ErrorCode::invalid_argument, join(quote(shown_name(0)), " is not an image, but other inputs are"),
         "give any number of images, or any number of videos");
  }
  if (std::ranges::count(videos_, "-") > 1) {
    fail(ErrorCode::invalid_argument, "standard input is named twice", "give - once");
  }
  frame_count_ = std::ssize(images_);
  for (const std::string& path : images_) file_guard().reads(path);
  for (const std::string& path : videos_) file_guard().reads(path == "-" ? "/dev/stdin" : path);
}

std::string Footage::shown_name(std::size_t video) const {
  return vision::without_password(videos_[video], videos_[video]);
}

std::string Footage::describe(const Frame& frame) const {
  if (!frame.path.empty()) return frame.path;
  return join("frame ", frame.index, videos_.size() > 1 ? " of " + shown_name(frame.source) : "");
}

std::vector<FrameSource> Footage::sources(const vision::FrameDevice* device,
                                          const std::function<void(Frame&)>& prepare) {
  if (device != nullptr && !decodes_on_host_) options_.gpu = device->gpu();
  std::vector<FrameSource> result;
  if (!images_.empty()) result.push_back(image_source(device, prepare));
  for (std::size_t i = 0; i < videos_.size(); ++i) result.push_back(video_source(i, prepare));
  return result;
}

void Footage::report_fault(const Exception& exception) {
  had_faults_ = true;
  report(exception.error());
}

FrameSource Footage::image_source(const vision::FrameDevice* device, const std::function<void(Frame&)>& prepare) {
  const auto queue = read_ahead(images_, device, decodes_on_host_);
  const auto next = std::make_shared<std::int64_t>(0);
  return {[this, prepare, queue, next](Frame& frame, const vision::StopCheck& stop) {
    while (*next < std::ssize(images_) && !stop()) {
      frame.index = (*next)++;
      frame.path = images_[frame.index];
      try {
        frame.surface = {queue->next()};
        at_place([&] { return join("in ", frame.path); }, [&] { prepare(frame); });
        return true;
      } catch (const Exception& exception) {
        report_fault(exception);
      }
    }
    return false;
  }};
}

FrameSource Footage::video_source(std::size_t index, const std::function<void(Frame&)>& prepare) {
  struct State {
    std::optional<vision::VideoReader> reader;
    std::int64_t next = 0;
  };
  const auto read = [this, index, prepare, state = std::make_shared<State>()](Frame& frame,
                                                                              const vision::StopCheck& stop) {
    try {
      if (!state->reader) frame_count_ += state->reader.emplace(videos_[index], options_).frame_count();
      if (state->reader->read(frame.surface, stop)) {
        frame.index = state->next++;
        frame.timing = state->reader->timing();
        at_place([&] { return join("in ", describe(frame)); }, [&] { prepare(frame); });
        return true;
      }
    } catch (const Exception& exception) {
      report_fault(exception);
    }
    state->reader.reset();
    return false;
  };
  return {read, options_.is_live || vision::is_live_source(videos_[index])};
}

PictureWriter::PictureWriter(const Footage& footage, const std::string& target, const char* option,
                             const Arguments& arguments) {
  if (target.empty()) return;
  if (arguments.frame_rate) frame_rate_ = vision::exact_rate(*arguments.frame_rate);
  const std::vector<std::string>& images = footage.images();
  const std::vector<std::string>& videos = footage.videos();
  const bool has_several = images.size() + videos.size() > 1;
  const bool names_folder = target.ends_with('/') || is_folder(target);
  const bool names_image = !names_folder && vision::has_image_ending(target);
  if (names_image && has_several) {
    fail(ErrorCode::invalid_argument, join("one image, ", quote(target), ", cannot hold all the frames"),
         "name a folder");
  }
  if (names_image && !videos.empty() && target.find('%') == std::string::npos) {
    const bool is_gif = vision::lower_case(videos[0]).ends_with(".gif");
    fail(ErrorCode::invalid_argument,
         join(quote(footage.shown_name(0)), is_gif ? " is a GIF, which" : "", " is read as a video, so one image, ",
              quote(target), ", cannot hold all the frames"),
         "name a video such as out.mp4, or numbered images such as frame%04d.png");
  }
  const bool to_folder = has_several || names_folder || (!names_image && is_folder(arguments.inputs[0]));
  if (!to_folder && (names_image || !images.empty()) && !vision::is_image_name(target)) {
    fail(ErrorCode::invalid_argument, join("the name ", quote(target), " does not tell which image format to write"),
         "end it in .png, .jpg or .ppm, or in / for a folder");
  }
  if (to_folder) make_folder(target);
  for (const std::string& image : images) {
    paths_.push_back(to_folder ? picture_path(target, image) : target);
    file_guard().writes(paths_.back(), option, to_folder ? join("the drawing of ", quote(image)) : "");
  }
  for (std::size_t i = 0; i < videos.size(); ++i) {
    const std::string path = to_folder ? video_path(target, videos[i], i) : vision::local_path(target);
    const std::string what = to_folder ? join("the drawing of ", quote(footage.shown_name(i))) : "";
    for (const std::string& file : names_image ? numbered_files(path) : std::vector{path}) {
      if (!vision::is_url(path)) file_guard().writes(file, option, what);
    }
    paths_.push_back(path);
    videos_.emplace_back(path);
    is_live_.push_back(arguments.video.is_live || vision::is_live_source(videos[i]));
  }
}

void PictureWriter::write(const Frame& frame, const Tensor& picture) {
  if (videos_.empty()) return vision::write_image(paths_[frame.index], picture);
  vision::FrameTiming timing = frame.timing;
  if (frame_rate_) timing.rate = *frame_rate_;
  if (frame_rate_ && !is_live_[frame.source]) timing.seconds = static_cast<double>(frame.index) / frame_rate_->value();
  videos_[frame.source].write(picture, timing);
}

void PictureWriter::finish() {
  for (vision::VideoWriter& video : videos_) video.finish();
}

FrameCounter::FrameCounter(const Footage& footage) : footage_(footage), next_index_(footage.videos().size()) {}

void FrameCounter::count(const Frame& frame) {
  ++shown_;
  if (!next_index_.empty()) dropped_ += frame.index - std::exchange(next_index_[frame.source], frame.index + 1);
  if (footage_.images().size() == 1 || stopwatch_.seconds() < next_status_) return;
  show_status(text());
  next_status_ = stopwatch_.seconds() + 0.1;
}

void FrameCounter::finish() const {
  if (footage_.images().size() != 1 && shown_ > 0) note(join(GentleStop::requested() ? "stopped after " : "", text()));
}

std::string FrameCounter::text() const {
  const std::int64_t total = footage_.frame_count();
  return join(shown_, total > shown_ ? join(" of ", total) : "", " frames, ",
              fixed(static_cast<double>(shown_) / stopwatch_.seconds(), 1), " a second",
              dropped_ > 0 ? join("; ", dropped_, " stale ones dropped") : "");
}

}  // namespace ferrule::cli
