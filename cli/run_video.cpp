#include "run_video.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "footage.hpp"
#include "painter.hpp"

namespace ferrule::cli {
namespace {

/// Nothing if the input's size follows the frame's.
std::optional<Shapes> shapes_for_any_frame(const vision::InputLayout& layout) {
  const Shape& declared = layout.input.type.shape;
  const vision::ImageAxes& axes = layout.axes;
  if (axes.height < 0 || declared[axes.height] < 1 || declared[axes.width] < 1) return std::nullopt;
  const vision::Size size = layout.settings.crop.value_or(vision::Size{declared[axes.height], declared[axes.width]});
  return Shapes{{layout.input.name, layout.shape(1, size)}};
}

}  // namespace

bool names_video(const std::vector<std::string>& inputs) {
  return std::ranges::any_of(inputs, [&](const std::string& word) {
    return word == "-" || vision::is_url(word) || vision::is_camera(word) || has_video_ending(word);
  });
}

void run_on_video(const Arguments& arguments) {
  if (!arguments.save.empty() || !arguments.save_input.empty() || !arguments.batches.empty()) {
    fail(ErrorCode::invalid_argument, "--save, --save-input and --batch do not go with a video",
         "write its frames as images first: ffmpeg -i VIDEO frames/%06d.png");
  }
  Footage footage(arguments);
  PictureWriter masks(footage, arguments.mask, "--mask", arguments);
  PictureWriter pictures(footage, arguments.file, "-o", arguments);
  const Model model(arguments, arguments.shapes);
  const std::vector<std::string> labels = labels_of(arguments, model.metadata());
  const std::vector<std::string> names = model.output_names();
  const auto [input, settings] = image_input(find_input(model.inputs(), ""), model, arguments);
  const vision::Preprocessor preprocessor(input, settings);
  OutputPainter painter(input, settings, arguments);

  // An input of open size takes that of the first frame, which the host must decode unless there is an engine already.
  const vision::InputLayout layout(input, settings);
  std::optional<Engine> engine;
  if (const std::optional<Shapes> shapes = shapes_for_any_frame(layout); shapes || model.is_engine()) {
    engine = model.engine(shapes.value_or(Shapes{}));
    warn_of_random_weights(*engine);
  }
  const bool can_fill = engine && vision::FrameDevice::can_fill(layout);
  const auto device = can_fill ? vision::FrameDevice::open(*engine, log_line) : nullptr;
  const auto infer = [&](std::span<Frame* const> frames) {
    if (!engine) {
      engine = model.engine(Batch{.tensors = frames[0]->inputs}.shapes());
      warn_of_random_weights(*engine);
    }
    for (Frame* frame : frames) frame->outputs = engine->run(frame->inputs);
  };
  FrameCounter counter(footage);
  const auto present = [&](const Frame& frame) {
    Batch batch{frame.inputs, {footage.describe(frame)}, {}, {preprocessor.placement(frame.surface.pixels)}};
    if (masks || pictures) batch.images = {vision::host_image(frame.surface, device.get())};
    Results results;
    for (const std::string& name : names) results.emplace_back(name, frame.outputs.at(name));
    if (masks) masks.write(frame, paint_mask(results, batch, 0, labels.size()));
    if (pictures) pictures.write(frame, painter.paint(results, batch, 0));
    if (!masks && !pictures) print_results(results, batch, labels, arguments);
    counter.count(frame);
  };
  const auto prepare = [&, name = input.name](Frame& frame) {
    frame.inputs[name] = device ? device->batch(std::array{device->place(frame.surface, layout)}, layout)
                                : preprocessor.batch(std::array{vision::to_image(frame.surface)});
  };
  const GentleStop finish_the_files;
  run_pipeline(footage.sources(device.get(), prepare), infer, present);
  masks.finish();
  pictures.finish();
  counter.finish();
  if (footage.had_faults()) throw Mismatch();
}

}  // namespace ferrule::cli
