#include <cmath>
#include <filesystem>

#include "base/fail.hpp"
#include "files.hpp"
#include "json.hpp"
#include "model.hpp"
#include "pipeline.hpp"
#include "terminal.hpp"
#include "vision/image_axes.hpp"
#include "vision/video.hpp"

namespace ferrule::cli {
namespace {

using vision::Detection;

/// The images that --input names; none if it names a video.
std::vector<std::string> image_paths(const Arguments& arguments) {
  std::vector<std::string> paths;
  for (const std::string& word : arguments.inputs) {
    std::error_code error;
    if (std::filesystem::is_directory(word, error)) {
      std::ranges::move(images_in(word), std::back_inserter(paths));
    } else if (!arguments.raw_size && is_image_file(word)) {
      paths.push_back(word);
    } else if (arguments.inputs.size() > 1) {
      fail(ErrorCode::invalid_argument, join(quote(word), " is not an image, and there are several inputs"),
           "give one video, or any number of images");
    }
  }
  return paths;
}

void check_target(const Arguments& arguments, std::size_t images) {
  const std::string& target = arguments.file;
  if (target.empty()) return;
  if (is_same_file(target, arguments.inputs[0])) {
    fail(ErrorCode::invalid_argument, join("-o would replace the input ", quote(target)), "give it another name");
  }
  if (images != 1 && vision::is_image_name(target) && target.find('%') == std::string::npos) {
    fail(ErrorCode::invalid_argument, join("one image, ", quote(target), ", cannot hold all the frames"),
         images == 0 ? "name a video such as out.mp4, or numbered images such as frame%04d.png" : "name a folder");
  }
  if (images > 1) make_folder(target);
}

/// Frames go one at a time, whatever batch the model declares.
Engine engine_for_frames(const Model& model, const Shapes& given) {
  const std::vector<TensorInfo> inputs = model.inputs();
  if (!given.empty()) return model.build(given);
  if (model.is_engine() || inputs.size() != 1) return model.engine({});
  Shape shape = inputs[0].type.shape;
  if (vision::image_axes(inputs[0]).batch >= 0) shape[0] = 1;
  return model.engine(shape.is_concrete() ? Shapes{{inputs[0].name, shape}} : Shapes{});
}

void describe(const vision::Detector& detector) {
  std::string flags;
  for (const auto& [key, value] : vision::to_metadata(detector.preprocessing())) {
    flags += join(" --", key.substr(key.find('.') + 1), " ", value.size() > 60 ? "IMAGE" : printable(value));
  }
  note(join("the head is ", detector.head(), ", and images are prepared with", flags));
}

/// Prints and draws what was found in each frame.
class Presenter {
 public:
  Presenter(const Arguments& arguments, std::vector<std::string> labels, std::int64_t total)
      : arguments_(arguments), labels_(std::move(labels)), total_(total) {}

  void write_video(const std::string& frame_rate, bool is_live) {
    video_.emplace(arguments_.file, frame_rate, is_live);
  }

  void show(const Frame& frame, const std::vector<Detection>& found) {
    if (!arguments_.file.empty()) write(frame, vision::draw_detections(frame.image, found, labels_));
    if (arguments_.json) print_json(frame, found);
    if (!arguments_.json && !video_) print_text(frame, found);
    ++shown_;
    read_ = frame.index + 1;
    if (total_ != 1 && stopwatch_.seconds() >= next_status_) {
      show_status(progress());
      next_status_ = stopwatch_.seconds() + 0.1;
    }
  }

  void finish() {
    if (video_) video_->finish();
    if (total_ != 1) note(join(GentleStop::requested() ? "stopped after " : "", progress()));
  }

 private:
  std::string progress() const {
    return join(shown_, total_ > shown_ ? join(" of ", total_) : "", " frames, ",
                fixed(static_cast<double>(shown_) / stopwatch_.seconds(), 1), " a second",
                read_ > shown_ ? join("; ", read_ - shown_, " stale ones dropped") : "");
  }

  std::string label(const Detection& box) const {
    return box.class_id < std::ssize(labels_) ? labels_[box.class_id] : join("class ", box.class_id);
  }

  void write(const Frame& frame, const Tensor& image) {
    if (video_) return video_->write(image);
    vision::write_image(total_ == 1 ? arguments_.file : picture_path(arguments_.file, frame.path), image);
  }

  void print_json(const Frame& frame, const std::vector<Detection>& found) const {
    const auto cut = [](float value, double parts) { return std::round(value * parts) / parts; };
    Json list = Json::array();
    for (const Detection& box : found) {
      const std::vector corners = {cut(box.left, 100), cut(box.top, 100), cut(box.right, 100), cut(box.bottom, 100)};
      list.push(Json::object(
          {{"class", box.class_id}, {"label", label(box)}, {"score", cut(box.score, 1e5)}, {"box", corners}}));
    }
    const Shape& shape = frame.image.shape();
    Json line = Json::object({{"frame", frame.index}, {"width", shape[1]}, {"height", shape[0]}, {"detections", list}});
    if (!frame.path.empty()) line.set("file", frame.path);
    print(line.text());
  }

  void print_text(const Frame& frame, const std::vector<Detection>& found) const {
    const std::string source = frame.path.empty() ? join("frame ", frame.index) : printable(frame.path);
    print(join(source, ": ", found.size(), " found"));
    std::vector<std::vector<std::string>> rows;
    rows.reserve(found.size());
    for (const Detection& box : found) {
      rows.push_back({"", fixed(box.score, 3), label(box), fixed(box.left, 1), fixed(box.top, 1), fixed(box.right, 1),
                      fixed(box.bottom, 1)});
    }
    print_table(rows, 0b1111010);
  }

  const Arguments& arguments_;
  std::vector<std::string> labels_;
  /// 0 if unknown.
  std::int64_t total_;
  std::optional<vision::VideoWriter> video_;
  Stopwatch stopwatch_;
  double next_status_ = 0;
  std::int64_t shown_ = 0;
  std::int64_t read_ = 0;
};

}  // namespace

void detect_command(const Arguments& arguments) {
  const std::vector<std::string> images = image_paths(arguments);
  check_target(arguments, images.size());
  const Model model(arguments, arguments.shapes);
  const Engine engine = engine_for_frames(model, arguments.shapes);
  warn_of_random_weights(engine);
  vision::DetectorOptions options = arguments.detector;
  options.preprocessing = preprocessing_of(arguments);
  const vision::Detector detector =
      at_place([&] { return join("in ", arguments.model); }, [&] { return vision::Detector(engine, options); });
  describe(detector);

  std::optional<vision::VideoReader> video;
  if (images.empty()) video.emplace(arguments.inputs[0], arguments.raw_size);
  const bool is_live = video && (arguments.live || vision::is_live_source(arguments.inputs[0]));
  Presenter presenter(arguments, labels_of(arguments, model.metadata()),
                      video ? video->facts().frames : std::ssize(images));
  if (video && !arguments.file.empty()) {
    const std::string& own_rate = video->facts().frame_rate;
    presenter.write_video(arguments.frame_rate ? join(*arguments.frame_rate)
                          : own_rate.empty()   ? "25"
                                               : own_rate,
                          is_live);
  }

  std::int64_t next = 0;
  const FrameSource source = [&](Frame& frame, const vision::StopCheck& stop) {
    frame.index = next++;
    if (video) return video->read(frame.image, stop);
    if (frame.index == std::ssize(images) || stop()) return false;
    frame.path = images[frame.index];
    frame.image = vision::read_image(frame.path);
    return true;
  };
  const GentleStop finish_the_file;
  run_pipeline(source,
               {[&](Frame& frame) { detector.prepare(frame.image, frame.inputs); },
                [&](Frame& frame) { frame.outputs = engine.run(frame.inputs); },
                [&](Frame& frame) { presenter.show(frame, detector.decode(frame.outputs, frame.image)); }},
               is_live);
  presenter.finish();
}

}  // namespace ferrule::cli
