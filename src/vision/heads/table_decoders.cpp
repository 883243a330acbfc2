#include "vision/heads/table_decoders.hpp"

#include <algorithm>

namespace ferrule::vision {
namespace {

constexpr std::int64_t rows_at_once = 512;
constexpr std::int64_t labels_at_once = 32;

/// The best score of each of `count` rows of a transposed table. Every score of a frame passes through here, so the
/// loop runs along memory and is vectorised. False if a score is negative or NaN.
bool find_best_scores(const float* __restrict scores, std::int64_t classes, std::int64_t class_step, std::int64_t count,
                      float* __restrict best) {
  std::fill_n(best, count, 0.0F);
  int is_valid = 1;
  for (std::int64_t c = 0; c < classes; ++c, scores += class_step) {
    for (std::int64_t i = 0; i < count; ++i) {
      is_valid &= int{scores[i] >= -fragments::score_slack};
      best[i] = best[i] > scores[i] ? best[i] : scores[i];
    }
  }
  return is_valid != 0;
}

/// For each of `count` rows of a transposed table, the first class that has its best score.
void find_best_labels(const float* __restrict scores, std::int64_t classes, std::int64_t class_step, std::int64_t count,
                      const float* __restrict best, int* __restrict labels) {
  std::fill_n(labels, count, 0);
  for (auto c = static_cast<int>(classes); c-- > 0;) {
    for (std::int64_t i = 0; i < count; ++i) labels[i] = scores[c * class_step + i] == best[i] ? c : labels[i];
  }
}

/// Calls `visit` with each row that may pass the threshold, and its best class.
template <class Visit>
void for_likely_rows(const ScoredRows& head, const TableValues& values, const Outputs& outputs, const Visit& visit) {
  const bool is_scanned = head.table.is_transposed && !head.has_objectness;
  const fragments::RowFormat format = head.format(outputs.size());
  std::array<float, rows_at_once> best{};
  std::array<int, rows_at_once> labels{};
  for (std::int64_t first = 0; first < values.rows(); first += rows_at_once) {
    const std::int64_t count = std::min(rows_at_once, values.rows() - first);
    const bool knows_best =
        is_scanned && find_best_scores(&values.at(first, 4), head.classes, values.rows(), count, best.data());
    for (std::int64_t i = 0, labelled = 0; i < count; ++i) {
      const std::int64_t row = first + i;
      if (knows_best) {
        if (!outputs.passes(best[i])) continue;
        if (i >= labelled) {
          labelled = std::min(i + labels_at_once, count);
          find_best_labels(&values.at(row, 4), head.classes, values.rows(), labelled - i, &best[i], &labels[i]);
        }
        visit(row, fragments::BestClass{best[i], labels[i], 0});
        continue;
      }
      if (head.has_objectness) outputs.check_probability(values.at(row, 4));
      if (head.has_objectness && !outputs.passes(values.at(row, 4))) continue;
      visit(row, format.best_class([&](int index) { return values.at(row, index); }, 0, 1));
    }
  }
}

/// The first rows belong to the top left cells. Offsets within cells, which are fractions too, would not lie there.
void check_decoded(const TableValues& values, const Outputs& outputs) {
  for (std::int64_t row = 0; row < std::min<std::int64_t>(values.rows(), 8); ++row) {
    if (values.at(row, 1) < 0.2F) return;
  }
  outputs.contradict("its boxes are relative to their cells, and need anchors that the model does not hold");
}

bool has_corners_out_of_order(const TableValues& values) {
  for (std::int64_t row = 0; row < values.rows(); ++row) {
    if (values.at(row, 2) < values.at(row, 0) || values.at(row, 3) < values.at(row, 1)) return true;
  }
  return false;
}

}  // namespace

std::optional<Candidates> ScoredRows::kept(const Outputs& outputs) const {
  if (!outputs.tensors.contains(table.kept_name())) return std::nullopt;
  const TableValues values(outputs, table);
  Candidates found;
  found.reserve(values.rows());
  for (std::int64_t row = 0; row < values.rows(); ++row) {
    found.push_back(from_corners(values.box(row).data(), values.at(row, 4), static_cast<int>(values.at(row, 5)), row));
    if (has_angle) found.back().angle = values.at(row, values.fields() - 1);
  }
  return found;
}

fragments::RowFormat ScoredRows::format(Size input) const {
  return {.fields = static_cast<int>(table.fields()),
          .classes = static_cast<int>(classes),
          .has_objectness = has_objectness,
          .has_angle = has_angle,
          .is_relative_to_cells = boxes == Boxes::relative_to_cells,
          .input_height = static_cast<int>(input.height),
          .input_width = static_cast<int>(input.width)};
}

Candidates ScoredRows::operator()(const Outputs& outputs) const {
  const TableValues values(outputs, table);
  const fragments::RowFormat rows = format(outputs.size());
  Candidates found;
  for_likely_rows(*this, values, outputs, [&](std::int64_t row, const fragments::BestClass& best) {
    const auto field = [&](int index) { return values.at(row, index); };
    outputs.check_probability(best.fault);
    const float score = best.score * rows.objectness(field);
    if (!fragments::passes(score, outputs.threshold)) return;
    const fragments::CentredBox box = rows.box(field, static_cast<int>(row));
    if (rows.has_impossible_side(box)) outputs.contradict("a box's side", std::min(box.width, box.height));
    found.push_back(from_centre(box, score, best.label, row));
    found.back().angle = rows.angle(field);
  });
  const bool cells_give_fractions = boxes == Boxes::of_cells && are_in_fractions(found);
  if (cells_give_fractions) check_decoded(values, outputs);
  if (cells_give_fractions || boxes == Boxes::of_queries) scale_fractions(found, outputs);
  return found;
}

Candidates ChosenRows::operator()(const Outputs& outputs) const {
  const TableValues values(outputs, table);
  const bool has_centres = boxes == Boxes::rotated || boxes == Boxes::centres;
  Candidates found;
  for (std::int64_t row = 0; row < values.rows(); ++row) {
    const int class_id = outputs.class_number(values.at(row, 5));
    const float score = values.at(row, 4);
    if (!outputs.passes(score)) continue;
    const std::array box = values.box(row);
    found.push_back(has_centres ? from_centre(box.data(), score, class_id, row)
                                : from_corners(box.data(), score, class_id, row));
    if (boxes == Boxes::rotated) found.back().angle = values.at(row, table.fields() - 1);
  }
  const bool in_fractions = boxes == Boxes::centres || are_in_fractions(found);
  if (boxes == Boxes::unknown && in_fractions) {
    if (!has_corners_out_of_order(values)) {
      outputs.contradict("its boxes are fractions, and nothing shows whether of corners, or of centres and sizes");
    }
    return ChosenRows{table, Boxes::centres}(outputs);
  }
  if (in_fractions) scale_fractions(found, outputs);
  if (boxes == Boxes::unknown) check_corners(found, outputs);
  return found;
}

}  // namespace ferrule::vision
