// YOLOv3's heads as its convolutions leave them: a grid of logits for each scale.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "vision/heads/head.hpp"

namespace ferrule::vision {
namespace {

/// Where a raw head keeps its numbers. The steps are in elements.
struct Grid {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t fields = 0;
  std::int64_t cell_step = 0;
  std::int64_t anchor_step = 0;
  std::int64_t field_step = 0;
};

bool is_grid_of(Size size, std::int64_t height, std::int64_t width) {
  return std::ranges::any_of(std::array{4, 8, 16, 32, 64}, [&](std::int64_t stride) {
    return height == divide_up(size.height, stride) && width == divide_up(size.width, stride);
  });
}

std::optional<Grid> match_grid(const Shape& s, std::int64_t anchors, Size size) {
  if (s.rank() < 4 || s.rank() > 5 || !s.is_concrete() || s[0] != 1) return {};
  std::optional<Grid> grid;
  if (s.rank() == 4 && is_grid_of(size, s[2], s[3]) && s[1] % anchors == 0) {
    grid = {s[2], s[3], s[1] / anchors, 1, s.count() / anchors, s[2] * s[3]};
  } else if (s.rank() == 4 && is_grid_of(size, s[1], s[2]) && s[3] % anchors == 0) {
    grid = {s[1], s[2], s[3] / anchors, s[3], s[3] / anchors, 1};
  } else if (s.rank() == 5 && is_grid_of(size, s[2], s[3]) && s[1] == anchors) {
    grid = {s[2], s[3], s[4], s[4], s.count() / anchors, 1};
  } else if (s.rank() == 5 && is_grid_of(size, s[1], s[2]) && s[3] == anchors) {
    grid = {s[1], s[2], s[4], anchors * s[4], s[4], 1};
  }
  return grid && grid->fields > 5 ? grid : std::nullopt;
}

[[noreturn]] void refuse_anchors(const TensorInfo& output, std::int64_t anchors) {
  fail(ErrorCode::invalid_argument,
       join("output ", quote(output.name), " is ", output.type, ", which is not a raw YOLO head with ", anchors,
            " anchors"),
       "give a width and a height for each anchor of each output, or no anchors if the model decodes its own boxes");
}

void decode_grid(const Outputs& outputs, const TensorInfo& output, std::span<const float> anchors, Candidates& found) {
  const Tensor values = outputs.reals(output);
  const std::int64_t count = std::ssize(anchors) / 2;
  const std::optional<Grid> grid = match_grid(values.shape(), count, outputs.size());
  if (!grid) refuse_anchors({output.name, values.type()}, count);
  const float* data = values.values<const float>().data();
  const std::int64_t step = grid->field_step;
  // Some exports have applied the sigmoid, and a second one would make every score at least a quarter.
  const auto all = values.values<const float>();
  if (std::ranges::all_of(all, [](float value) { return value > 0 && value <= 1; })) {
    outputs.contradict("its values are probabilities, not logits");
  }
  const auto centre = [](std::int64_t cell, float shift, std::int64_t cells, std::int64_t pixels) {
    return (static_cast<float>(cell) + sigmoid(shift)) / static_cast<float>(cells) * static_cast<float>(pixels);
  };
  for (std::int64_t i = 0; i < grid->height * grid->width * count; ++i) {
    const std::int64_t cell = i / count;
    const std::int64_t anchor = i % count;
    const float* box = data + cell * grid->cell_step + anchor * grid->anchor_step;
    const float objectness = sigmoid(box[4 * step]);
    if (!outputs.passes(objectness)) continue;
    int best = 0;
    for (int c = 0; c < grid->fields - 5; ++c) {
      const float logit = box[(5 + c) * step];
      if (logit > box[(5 + best) * step] || std::isnan(logit)) best = c;
    }
    const float score = objectness * sigmoid(box[(5 + best) * step]);
    if (!outputs.passes(score)) continue;
    const std::array place = {centre(cell % grid->width, box[0], grid->width, outputs.placement.width),
                              centre(cell / grid->width, box[step], grid->height, outputs.placement.height),
                              anchors[2 * anchor] * std::exp(box[2 * step]),
                              anchors[2 * anchor + 1] * std::exp(box[3 * step])};
    found.push_back(from_centre(place.data(), score, best, i));
  }
}

}  // namespace

std::optional<Head> raw_yolo_head(const Evidence& evidence) {
  const std::vector<float>& anchors = evidence.options.anchors;
  std::vector<TensorInfo> grids = evidence.outputs;
  if (anchors.empty()) {
    const auto is_raw = [&](const TensorInfo& grid) {
      return match_grid(grid.type.shape, 3, evidence.size).has_value();
    };
    if (!std::ranges::all_of(grids, is_raw)) return {};
    fail(ErrorCode::invalid_argument,
         join("output ", quote(grids[0].name), " is ", grids[0].type, ", like a raw YOLOv3 head, which needs anchors"),
         "give those it was trained with; for the stock YOLOv3, "
         "--anchors 10,13,16,30,33,23,30,61,62,45,59,119,116,90,156,198,373,326");
  }
  if (anchors.size() % (2 * grids.size()) != 0) {
    fail(ErrorCode::invalid_argument,
         join(anchors.size(), " numbers cannot be shared out as the anchors of ", grids.size(), " outputs"),
         "give a width and a height for each anchor, and as many anchors for each output");
  }
  const std::int64_t share = std::ssize(anchors) / std::ssize(grids);
  for (const TensorInfo& grid : grids) {
    if (!match_grid(grid.type.shape, share / 2, evidence.size)) refuse_anchors(grid, share / 2);
  }
  std::ranges::stable_sort(grids, std::greater<>(), [](const TensorInfo& grid) { return grid.type.shape.count(); });
  Head head = yolo_head("raw YOLOv3", [grids, anchors, share](const Outputs& run) {
    Candidates found;
    for (std::int64_t i = 0; i < std::ssize(grids); ++i) {
      decode_grid(run, grids[i], std::span(anchors).subspan(i * share, share), found);
    }
    return found;
  });
  head.usual_side = 416;
  return head;
}

}  // namespace ferrule::vision
