#include "painter.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "terminal.hpp"
#include "vision/drawing/mask.hpp"
#include "vision/heads/head.hpp"
#include "vision/input/image_axes.hpp"

namespace ferrule::cli {
namespace {

std::vector<TensorInfo> types_of(const Results& results) {
  std::vector<TensorInfo> types;
  for (const auto& [name, output] : results) types.push_back({name, output.type()});
  return types;
}

bool takes_colour(const TensorInfo& input) {
  const int channel = vision::image_axes(input).channel;
  return channel >= 0 && input.type.shape[channel] != 1;
}

}  // namespace

Tensor paint_mask(const Results& results, const Batch& batch, std::int64_t row, std::size_t labels) {
  const vision::Placement& placement = batch.placements[row];
  const auto& found = results[vision::find_segmentation(types_of(results), std::ssize(batch.images), placement)];
  const Tensor classes = at_place([&] { return join("in output ", quote(found.first)); },
                                  [&] { return vision::best_classes(found.second, row, placement); });
  const std::int32_t highest = std::ranges::max(classes.values<const std::int32_t>());
  // One name is enough for a model that tells its one class from the background.
  if (labels > 0 && highest > 1 && static_cast<std::size_t>(highest) >= labels) {
    fail(ErrorCode::invalid_argument,
         join("output ", quote(found.first), " ", found.second.type(), " gives class ", highest,
              ", but there are only ", labels, " class names"),
         "name every class from 0, with the background first, and check that this output is a segmentation");
  }
  return vision::draw_mask(batch.images[row], classes, placement);
}

OutputPainter::OutputPainter(const TensorInfo& input, const vision::Preprocessing& settings, const Arguments& arguments)
    : maker_(settings, takes_colour(input), arguments.picture_range) {}

Tensor OutputPainter::paint(const Results& results, const Batch& batch, std::int64_t row) {
  const auto found = std::ranges::find_if(
      results, [&](const auto& result) { return vision::is_picture(result.second.type(), std::ssize(batch.images)); });
  if (found == results.end()) {
    fail(ErrorCode::invalid_argument, join("no output is an image: ", vision::describe(types_of(results))),
         "-o needs one or three channels; use --mask for a segmentation, `ferrule detect` for a detector, or --save");
  }
  Tensor picture = at_place([&] { return join("in output ", quote(found->first)); },
                            [&] { return maker_.make(found->second, row, batch.images[row], batch.placements[row]); });
  if (!maker_.description().empty()) note(join(maker_.description(), "; --range chooses other values"));
  return picture;
}

}  // namespace ferrule::cli
