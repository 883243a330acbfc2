#include "vision/heads/box_selector.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"

namespace ferrule::vision {
namespace {

/// Mirrors `Job` in select_boxes.cuh.
struct KernelJob {
  const void* table;
  const void* classes_wanted;
  void *tallies, *boxes, *ranks, *moments, *order, *rivals, *results;
  std::int32_t rows, fields, classes, extra_fields, row_step, field_step, capacity;
  std::int32_t is_f16, has_objectness, is_rotated, is_relative_to_cells, input_height, input_width, usual_count;
  float threshold, iou, distance_limit, score_slack, likely_score;
};

/// As in the kernel.
constexpr std::int64_t most_kept = 1024;
/// The work grows with its square.
constexpr std::int64_t most_candidates = 32768;
/// A candidate has 16 bytes in each of three lists, and 4 in each of two.
constexpr std::int64_t candidate_bytes = 56;

std::int32_t narrow(std::int64_t number) { return static_cast<std::int32_t>(number); }

Tensor wanted_classes(const Selection& selection) {
  Integers codes(selection.head.classes, selection.classes.empty() ? 1 : 0);
  for (const int wanted : selection.classes) {
    if (wanted < std::ssize(codes)) codes[wanted] = 1;
  }
  if (selection.names > 0) std::fill(codes.begin() + std::min(selection.names, std::ssize(codes)), codes.end(), 2);
  return integer_tensor({DType::u8, {std::ssize(codes)}}, codes);
}

}  // namespace

bool BoxSelector::suits(const ScoredRows& head) {
  const DType dtype = head.table.output.type.dtype;
  return (dtype == DType::f32 || dtype == DType::f16) && head.boxes != ScoredRows::Boxes::of_queries;
}

BoxSelector::BoxSelector(std::shared_ptr<Gpu> gpu, Selection selection)
    : gpu_(std::move(gpu)), selection_(std::move(selection)), classes_wanted_(gpu_->send(wanted_classes(selection_))) {
  for (std::size_t i = 0; i < stages_.size(); ++i)
    stages_[i] = gpu_->kernel("select_boxes.cuh", join("#define STAGE ", i + 1, "\n"));
}

std::int64_t BoxSelector::extra_fields() const {
  return table().fields() - (selection_.head.has_objectness ? 5 : 4) - selection_.head.classes;
}

BoxSelector::Workspace BoxSelector::workspace(const Shape& tables, Size input) const {
  const std::int64_t images = tables[0];
  const std::int64_t rows = tables[table().is_transposed ? 2 : 1];
  const Tensor results = gpu_->borrow({DType::f32, {images, 1 + most_kept * (6 + extra_fields())}}, Memory::host);
  std::ranges::fill(results.values<float>(), 0.0F);
  const TensorType lists{DType::u8, {images, std::min(rows, most_candidates), candidate_bytes}};
  return {input, images, rows, gpu_->send(Tensor(DType::i32, {images, 2})), gpu_->borrow(lists, Memory::cuda), results};
}

void BoxSelector::start(const Tensor& tables, const Workspace& workspace, Stream stream) const {
  const ScoredRows& head = selection_.head;
  const std::int64_t capacity = workspace.lists.shape()[1];
  const auto list = [&](std::int64_t bytes_before) {
    return static_cast<char*>(workspace.lists.data()) + workspace.images * capacity * bytes_before;
  };
  const KernelJob job{.table = tables.data(),
                      .classes_wanted = classes_wanted_.data(),
                      .tallies = workspace.tallies.data(),
                      .boxes = list(0),
                      .ranks = list(16),
                      .moments = list(32),
                      .order = list(48),
                      .rivals = list(52),
                      .results = workspace.results.data(),
                      .rows = narrow(workspace.rows),
                      .fields = narrow(table().fields()),
                      .classes = narrow(head.classes),
                      .extra_fields = narrow(extra_fields()),
                      .row_step = narrow(table().is_transposed ? 1 : table().fields()),
                      .field_step = narrow(table().is_transposed ? workspace.rows : 1),
                      .capacity = narrow(capacity),
                      .is_f16 = tables.dtype() == DType::f16,
                      .has_objectness = head.has_objectness,
                      .is_rotated = head.has_angle,
                      .is_relative_to_cells = head.boxes == ScoredRows::Boxes::relative_to_cells,
                      .input_height = narrow(workspace.input.height),
                      .input_width = narrow(workspace.input.width),
                      .usual_count = usual_box_count,
                      .threshold = selection_.threshold,
                      .iou = selection_.iou,
                      .distance_limit = static_cast<float>(rotated_distance_limit(selection_.iou)),
                      .score_slack = Outputs::score_slack,
                      .likely_score = likely_score};
  const auto images = static_cast<unsigned>(workspace.images);
  const auto groups = static_cast<unsigned>(divide_up(workspace.rows, 32));
  // Enough to fill a large GPU. Most find no candidates, and end at once.
  const unsigned comparing = std::min(groups, std::max(264 / images, 16U));
  stages_[0]({groups, images, 1}, {32, 8, 1}, &job, stream);
  stages_[1]({comparing, images, 1}, {32, 32, 1}, &job, stream);
  stages_[2]({images, 1, 1}, {32, 32, 1}, &job, stream);
}

std::optional<Tensor> BoxSelector::kept_rows(const Workspace& workspace, std::int64_t image) const {
  const float* results = workspace.results.values<const float>().data() + image * workspace.results.shape()[1];
  if (results[0] < 0) return std::nullopt;
  Tensor rows = uninitialised_tensor({DType::f32, {1, static_cast<std::int64_t>(results[0]), 6 + extra_fields()}});
  std::memcpy(rows.data(), results + 1, rows.byte_count());
  return rows;
}

}  // namespace ferrule::vision
