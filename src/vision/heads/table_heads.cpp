// Heads that give one table: Ultralytics' for all its tasks, RT-DETR, YOLOv6 and YOLOX.
#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "vision/heads/table_decoders.hpp"
#include "vision/input/implied.hpp"

namespace ferrule::vision {
namespace {

/// A head that has chosen its boxes, or a transformer's, has no more rows than this.
constexpr std::int64_t most_queries = 1000;

/// Whether grids at a usual set of strides have this many cells between them.
bool is_cell_count(std::int64_t count, Size size, std::initializer_list<int> finest_strides = {4, 8, 16}) {
  for (const std::int64_t finest : finest_strides) {
    std::int64_t cells = 0;
    for (std::int64_t stride = finest; stride <= 128; stride *= 2) {
      cells += divide_up(size.height, stride) * divide_up(size.width, stride);
      if (stride >= 32 && cells == count) return true;
    }
  }
  return false;
}

/// The fields at the end of each row, after the classes.
struct Task {
  enum class Kind : std::uint8_t { detect, segment, pose, obb };

  Kind kind = Kind::detect;
  /// Nothing if the model does not say how many.
  std::optional<std::int64_t> fields = 0;
  std::optional<TensorInfo> prototypes;
  bool channels_last = false;
  std::int64_t point_fields = 3;
};

bool find_prototypes(const Evidence& evidence, Task& task) {
  const auto is_map = [](const TensorInfo& output) { return output.type.shape.rank() == 4; };
  if (std::ranges::count_if(evidence.outputs, is_map) != 1) return false;
  const TensorInfo& output = *std::ranges::find_if(evidence.outputs, is_map);
  const Shape& shape = output.type.shape;
  for (const bool last : {false, true}) {
    for (const std::int64_t stride : {2, 4, 8}) {
      if (shape[last ? 1 : 2] != divide_up(evidence.size.height, stride) ||
          shape[last ? 2 : 3] != divide_up(evidence.size.width, stride) || shape[last ? 3 : 1] < 1) {
        continue;
      }
      task = {Task::Kind::segment, shape[last ? 3 : 1], output, last};
      return true;
    }
  }
  return false;
}

Task task_of(const Evidence& evidence) {
  const std::string name = evidence.stored("task");
  if (name == "obb") return {Task::Kind::obb, 1};
  const std::string layout = evidence.stored("kpt_shape");
  const auto counts = layout.size() < 2 ? std::nullopt : parse_numbers(layout.substr(1, layout.size() - 2));
  if (counts && counts->size() == 2 && counts->at(0) >= 1 && counts->at(0) < 1e5F &&
      (counts->at(1) == 2 || counts->at(1) == 3)) {
    const std::int64_t fields = std::lround(counts->at(1));
    return {.kind = Task::Kind::pose, .fields = std::lround(counts->at(0)) * fields, .point_fields = fields};
  }
  if (name == "pose") return {Task::Kind::pose, std::nullopt};
  Task task;
  if (name != "detect" && find_prototypes(evidence, task)) return task;
  // Without its prototypes, as when only the first output is chosen, a segmenter still has boxes.
  return name == "segment" ? Task{Task::Kind::detect, std::nullopt} : task;
}

class TableMatcher {
 public:
  TableMatcher(const Evidence& evidence, const TensorInfo& output)
      : evidence_(evidence), rows_{output}, columns_{output, true}, task_(task_of(evidence)) {}

  std::optional<Head> match() const {
    const std::int64_t rows = rows_.rows();
    if (rows_.fields() < 1) return {};
    const bool has_anchors = rows % 3 == 0 && is_cell_count(rows / 3, evidence_.size);
    const bool has_cells = is_cell_count(rows, evidence_.size);
    const bool is_declared =
        evidence_.stored("end2end") == "True" || evidence_.stored("args").find("'nms': True") != std::string::npos;
    if (is_rt_detr(evidence_.info.metadata)) return rt_detr(true);
    if (is_declared) return end_to_end(true);
    if (auto head = scored("YOLOv8", columns_, false, is_cell_count(rows_.fields(), evidence_.size))) return head;
    if (has_anchors) {
      if (has_class_numbers()) return {};
      if (auto head = scored("YOLOv5", rows_, true, true)) return head;
    } else if (has_cells) {
      if (auto head = anchor_free()) return head;
    } else if (rows <= most_queries) {
      if (auto head = rt_detr(false)) return head;
    }
    if (rows <= most_queries && !has_anchors) return end_to_end(false);
    if (auto head = scored("YOLOv5", rows_, true, false)) return head;
    return scored("YOLOv8", rows_, false, false);
  }

 private:
  /// The number of classes if a row has `before` fields ahead of them, or 0 if the evidence is against that. Where
  /// the number of rows `is_usual` for the head, the class names need not confirm it.
  std::int64_t classes(const Table& table, std::int64_t before, bool is_usual) const {
    const std::int64_t names = evidence_.names;
    if (!task_.fields) return table.fields() - before >= names ? names : 0;
    const std::int64_t count = table.fields() - before - *task_.fields;
    return count > 0 && (count == names || (is_usual && (names == 0 || count < names))) ? count : 0;
  }

  /// Adds the masks, key points or angles that lie in the last `fields` of each row.
  std::optional<Head> with_task(Head head, const Table& table, std::int64_t fields) const {
    if (task_.kind == Task::Kind::segment) {
      head.name += " segmentation";
      head.completions.emplace_back(PrototypeMasks{table, *task_.prototypes, task_.channels_last});
    } else if (task_.kind == Task::Kind::pose) {
      if (fields == 0 || fields % task_.point_fields != 0) return {};
      head.name += " pose";
      head.completions.push_back(table_keypoints(table, fields / task_.point_fields, task_.point_fields));
    } else if (task_.kind == Task::Kind::obb) {
      head.name += " OBB";
      head.is_rotated = true;
    }
    return head;
  }

  std::optional<Head> scored(const char* name, const Table& table, bool has_objectness, bool is_usual,
                             ScoredRows::Boxes boxes = ScoredRows::Boxes::of_cells) const {
    const std::int64_t before = has_objectness ? 5 : 4;
    const std::int64_t count = classes(table, before, is_usual);
    if (count == 0) return {};
    const ScoredRows decode{table, count, has_objectness, task_.kind == Task::Kind::obb, boxes};
    return with_task(yolo_head(name, decode), table, table.fields() - before - count);
  }

  std::optional<Head> end_to_end(bool is_declared) const {
    const std::int64_t fields = rows_.fields() - 6;
    if (fields < 0 || fields != task_.fields.value_or(fields)) return {};
    const bool is_yolo = is_declared || task_.kind != Task::Kind::detect;
    const ChosenRows decode{rows_, task_.kind == Task::Kind::obb ? ChosenRows::Boxes::rotated
                                   : is_yolo                     ? ChosenRows::Boxes::corners
                                                                 : ChosenRows::Boxes::unknown};
    Head head = yolo_head("end-to-end YOLO", decode);
    head.needs_suppression = false;
    return with_task(head, rows_, fields);
  }

  std::vector<float> probed_field(const Tensor& probed, std::int64_t field) const {
    const auto values = probed.values<const float>();
    std::vector<float> column;
    for (std::size_t i = field; i < values.size(); i += rows_.fields()) column.push_back(values[i]);
    return column;
  }

  /// DeepStream's exports have corners, a score and a class number, in the shape of a YOLOv5 with one class.
  bool has_class_numbers() const {
    if (rows_.fields() != 6) return false;
    const Tensor probed = evidence_.probe(rows_.output);
    const std::vector<float> last = probed_field(probed, 5);
    return std::ranges::all_of(last, [](float value) { return value == std::round(value); }) &&
           std::ranges::max(last) != 1 && std::ranges::min(probed_field(probed, 4)) > 0;
  }

  /// Ultralytics' older exports have a score for each class, and the newer the best score and its class.
  std::optional<Head> rt_detr(bool is_declared) const {
    constexpr std::int64_t usual_queries = 300;
    if (task_.kind != Task::Kind::detect || task_.fields != 0) return {};
    std::optional<Head> head;
    if (rows_.fields() == 6) {
      const Tensor probed = evidence_.probe(rows_.output);
      const auto is_whole = [](float value) { return !(std::abs(value - std::round(value)) > 0); };
      const auto is_fraction = [](float value) { return value >= 0 && value <= 1; };
      const std::vector<float> left = probed_field(probed, 0);
      const std::vector<float> third = probed_field(probed, 2);
      const bool has_sizes = std::ranges::all_of(left, is_fraction) && std::ranges::all_of(third, is_fraction) &&
                             !std::ranges::equal(left, third, std::less_equal<>());
      if (!is_declared && !has_sizes) return {};
      if (std::ranges::all_of(probed_field(probed, 5), is_whole)) {
        head = yolo_head("RT-DETR", ChosenRows{rows_, ChosenRows::Boxes::centres});
      }
    }
    if (!head) {
      head =
          scored("RT-DETR", rows_, false, is_declared || rows_.rows() == usual_queries, ScoredRows::Boxes::of_queries);
    }
    if (!head) return {};
    head->needs_suppression = false;
    head->preprocessing.resize = "";
    return head;
  }

  /// A row for each cell. Three families give that, and only their values tell them apart.
  std::optional<Head> anchor_free() const {
    constexpr std::int64_t coco_fields = 85;
    if (auto head = scored("YOLOv8", rows_, false, false)) return head;
    if (task_.kind != Task::Kind::detect || classes(rows_, 5, true) == 0) return {};
    const Tensor probed = evidence_.probe(rows_.output);
    if (std::ranges::all_of(probed_field(probed, 4), [](float objectness) { return objectness == 1; })) {
      return scored("YOLOv6", rows_, true, true);
    }
    // Cells' centres reach across the input. Offsets are small, but they or the logarithms leave the range of
    // fractions.
    const auto [least, most] = std::ranges::minmax(probed_field(probed, 0));
    const auto [narrowest, widest] = std::ranges::minmax(probed_field(probed, 2));
    const bool is_relative = most < static_cast<float>(evidence_.size.width) / 8 && widest < 10 &&
                             (std::min(least, narrowest) < 0 || std::max(most, widest) > 1.1F);
    if (is_relative && !is_cell_count(rows_.rows(), evidence_.size, {8})) return {};
    std::optional<Head> head = scored("YOLOX", rows_, true, is_relative || rows_.fields() == coco_fields,
                                      is_relative ? ScoredRows::Boxes::relative_to_cells : ScoredRows::Boxes::of_cells);
    if (head) head->preprocessing = {.resize = "letterbox-top-left", .channels = "bgr"};
    return head;
  }

  const Evidence& evidence_;
  Table rows_;
  Table columns_;
  Task task_;
};

}  // namespace

std::optional<Head> table_head(const Evidence& evidence) {
  const auto is_table = [](const TensorInfo& output) { return output.type.shape.rank() == 3; };
  if (std::ranges::count_if(evidence.outputs, is_table) != 1) return {};
  const TensorInfo& table = *std::ranges::find_if(evidence.outputs, is_table);
  if (!is_float(table.type.dtype) || table.type.shape[0] > 1) return {};
  return TableMatcher(evidence, table).match();
}

}  // namespace ferrule::vision
