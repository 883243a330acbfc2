#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "vision/head.hpp"
#include "vision/labels.hpp"

namespace ferrule::vision {
namespace {

Head yolo(std::string name, std::function<Detections(const Outputs&)> decode, bool needs_suppression = true) {
  return {.name = std::move(name),
          .decode = std::move(decode),
          .preprocessing = {.resize = "letterbox", .scale = "1/255"},
          .threshold = 0.25F,
          .needs_suppression = needs_suppression,
          .usual_side = 640};
}

Detection from_centre(float x, float y, float width, float height, float score, std::int64_t class_id) {
  return {x - width / 2, y - height / 2, x + width / 2, y + height / 2, score, static_cast<int>(class_id)};
}

std::int64_t best_of(const float* scores, std::int64_t count, std::int64_t step) {
  std::int64_t best = 0;
  for (std::int64_t i = 1; i < count; ++i) best = scores[i * step] > scores[best * step] ? i : best;
  return best;
}

/// Whether grids at a usual set of strides have this many cells between them.
bool is_cell_count(std::int64_t count, Size size) {
  for (const std::int64_t finest : {4, 8, 16}) {
    std::int64_t cells = 0;
    for (std::int64_t stride = finest; stride <= 128; stride *= 2) {
      cells += divide_up(size.height, stride) * divide_up(size.width, stride);
      if (stride >= 32 && cells == count) return true;
    }
  }
  return false;
}

/// A table of candidates: centre and size in pixels, perhaps an objectness, then a score for each class.
struct Candidates {
  TensorInfo table;
  std::int64_t classes = 0;
  bool has_objectness = false;
  bool are_columns = false;

  Detections operator()(const Outputs& outputs) const {
    const Tensor values = outputs.reals(table);
    const std::int64_t fields = table.type.shape[are_columns ? 1 : 2];
    const std::int64_t count = values.count() / fields;
    const std::int64_t step = are_columns ? count : 1;
    const float* data = values.values<const float>().data();
    Detections found;
    for (std::int64_t i = 0; i < count; ++i) {
      const float* box = data + (are_columns ? i : i * fields);
      const float objectness = has_objectness ? box[4 * step] : 1;
      if (!outputs.passes(objectness)) continue;
      const float* scores = box + (has_objectness ? 5 : 4) * step;
      const std::int64_t best = best_of(scores, classes, step);
      const float score = objectness * scores[best * step];
      if (!outputs.passes(score)) continue;
      found.push_back(from_centre(box[0], box[step], box[2 * step], box[3 * step], score, best));
    }
    return found;
  }
};

Detections decode_end_to_end(const Outputs& outputs, const TensorInfo& table) {
  const Tensor values = outputs.reals(table);
  const std::int64_t width = table.type.shape[2];
  Detections found;
  for (std::int64_t i = 0; i + width <= values.count(); i += width) {
    const float* row = &values.values<const float>()[i];
    if (outputs.passes(row[4])) found.push_back(from_corners(row, {1, 1}, row[4], row[5]));
  }
  return found;
}

std::string stored(const Evidence& evidence, const char* key) {
  const auto found = evidence.info.metadata.find(key);
  return found == evidence.info.metadata.end() ? "" : found->second;
}

std::optional<Head> match_ultralytics(const Evidence& evidence, const TensorInfo& table) {
  const std::int64_t rows = table.type.shape[1];
  const std::int64_t columns = table.type.shape[2];
  const auto names = std::ssize(stored_labels(evidence.info.metadata));
  // The boxes of these two tasks are followed by more numbers, for masks and key points.
  const bool has_extras = stored(evidence, "task") == "segment" || stored(evidence, "task") == "pose";
  const auto fits = [&](std::int64_t classes, bool has_usual_count) {
    return classes > 0 && (has_usual_count || classes == names) && (!has_extras || (names > 0 && classes >= names));
  };
  const auto classes = [&](std::int64_t most) { return has_extras ? names : most; };
  const bool has_anchors = rows % 3 == 0 && is_cell_count(rows / 3, evidence.size);

  const bool is_declared =
      stored(evidence, "end2end") == "True" || stored(evidence, "args").find("'nms': True") != std::string::npos;
  const bool is_short_list = columns == 6 && rows <= 1000 && !has_anchors && rows != 4 + names;
  if (is_declared ? columns >= 6 : is_short_list) {
    return yolo("end-to-end YOLO", [table](const Outputs& run) { return decode_end_to_end(run, table); }, false);
  }
  if (fits(rows - 4, is_cell_count(columns, evidence.size))) {
    return yolo("YOLOv8", Candidates{.table = table, .classes = classes(rows - 4), .are_columns = true});
  }
  if (fits(columns - 5, has_anchors)) {
    return yolo("YOLOv5", Candidates{.table = table, .classes = classes(columns - 5), .has_objectness = true});
  }
  if (fits(columns - 4, false)) return yolo("YOLOv8", Candidates{.table = table, .classes = classes(columns - 4)});
  return {};
}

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

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

void decode_grid(const Outputs& outputs, const TensorInfo& output, std::span<const float> anchors, Detections& found) {
  const Tensor values = outputs.reals(output);
  const std::int64_t count = std::ssize(anchors) / 2;
  const std::optional<Grid> grid = match_grid(values.shape(), count, outputs.size);
  if (!grid) refuse_anchors({output.name, values.type()}, count);
  const float* data = values.values<const float>().data();
  const std::int64_t step = grid->field_step;
  const auto centre = [](std::int64_t cell, float shift, std::int64_t cells, std::int64_t pixels) {
    return (static_cast<float>(cell) + sigmoid(shift)) / static_cast<float>(cells) * static_cast<float>(pixels);
  };
  for (std::int64_t i = 0; i < grid->height * grid->width * count; ++i) {
    const std::int64_t cell = i / count;
    const std::int64_t anchor = i % count;
    const float* box = data + cell * grid->cell_step + anchor * grid->anchor_step;
    const float objectness = sigmoid(box[4 * step]);
    if (!outputs.passes(objectness)) continue;
    const std::int64_t best = best_of(box + 5 * step, grid->fields - 5, step);
    const float score = objectness * sigmoid(box[(5 + best) * step]);
    if (!outputs.passes(score)) continue;
    found.push_back(from_centre(centre(cell % grid->width, box[0], grid->width, outputs.size.width),
                                centre(cell / grid->width, box[step], grid->height, outputs.size.height),
                                anchors[2 * anchor] * std::exp(box[2 * step]),
                                anchors[2 * anchor + 1] * std::exp(box[3 * step]), score, best));
  }
}

}  // namespace

std::optional<Head> ultralytics_head(const Evidence& evidence) {
  // Rotated boxes would be silently wrong as upright ones.
  if (stored(evidence, "task") == "obb") return {};
  const auto is_table = [](const TensorInfo& output) { return output.type.shape.rank() == 3; };
  if (std::ranges::count_if(evidence.outputs, is_table) != 1) return {};
  return match_ultralytics(evidence, *std::ranges::find_if(evidence.outputs, is_table));
}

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
  Head head = yolo("raw YOLOv3", [grids, anchors, share](const Outputs& run) {
    Detections found;
    for (std::int64_t i = 0; i < std::ssize(grids); ++i) {
      decode_grid(run, grids[i], std::span(anchors).subspan(i * share, share), found);
    }
    return found;
  });
  head.usual_side = 416;
  return head;
}

}  // namespace ferrule::vision
