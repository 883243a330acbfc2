#include "vision/heads/table_decoders.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"

namespace ferrule::vision {
namespace {

constexpr std::int64_t rows_at_once = 512;

/// The best score of each of `count` rows of a transposed table. Every score of a frame passes through here, so the
/// loop runs along memory and is vectorised. False if a score is negative or NaN.
bool find_best_scores(const float* __restrict scores, std::int64_t classes, std::int64_t class_step, std::int64_t count,
                      float* __restrict best) {
  std::fill_n(best, count, 0.0F);
  int is_valid = 1;
  for (std::int64_t c = 0; c < classes; ++c, scores += class_step) {
    for (std::int64_t i = 0; i < count; ++i) {
      is_valid &= int{scores[i] >= -Outputs::score_slack};
      best[i] = best[i] > scores[i] ? best[i] : scores[i];
    }
  }
  return is_valid != 0;
}

/// Calls `visit` for each row that may pass the threshold or holds a score that is none.
template <class Visit>
void for_likely_rows(const ScoredRows& head, const TableValues& values, const Outputs& outputs, const Visit& visit) {
  const bool is_scanned = head.table.is_transposed && !head.has_objectness;
  std::array<float, rows_at_once> best{};
  for (std::int64_t first = 0; first < values.rows(); first += rows_at_once) {
    const std::int64_t count = std::min(rows_at_once, values.rows() - first);
    const bool knows_best =
        is_scanned && find_best_scores(&values.at(first, 4), head.classes, values.rows(), count, best.data());
    for (std::int64_t i = 0; i < count; ++i) {
      if (head.has_objectness) outputs.check_probability(values.at(first + i, 4));
      const bool may_pass =
          head.has_objectness ? outputs.passes(values.at(first + i, 4)) : !knows_best || outputs.passes(best[i]);
      if (may_pass) visit(first + i);
    }
  }
}

std::array<float, 4> box_from_cell(std::array<float, 4> box, std::int64_t cell, Size size) {
  std::int64_t stride = 8;
  const auto cells = [&] { return divide_up(size.height, stride) * divide_up(size.width, stride); };
  for (; stride < 128 && cell >= cells(); stride *= 2) cell -= cells();
  const auto [y, x] = std::div(cell, divide_up(size.width, stride));
  const auto pixels = static_cast<float>(stride);
  return {(box[0] + static_cast<float>(x)) * pixels, (box[1] + static_cast<float>(y)) * pixels,
          std::exp(box[2]) * pixels, std::exp(box[3]) * pixels};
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

Candidates ScoredRows::operator()(const Outputs& outputs) const {
  const TableValues values(outputs, table);
  const std::int64_t first_score = has_objectness ? 5 : 4;
  Candidates found;
  for_likely_rows(*this, values, outputs, [&](std::int64_t row) {
    int best = 0;
    float score = 0;
    for (int c = 0; c < classes; ++c) {
      const float own = values.at(row, first_score + c);
      outputs.check_probability(own);
      best = own > score ? c : best;
      score = std::max(score, own);
    }
    if (has_objectness) score *= values.at(row, 4);
    if (!outputs.passes(score, 2)) return;
    std::array box = values.box(row);
    if (boxes == Boxes::relative_to_cells) box = box_from_cell(box, row, outputs.size());
    // Without objectness a side is a sum of two distances, which a poor row may make negative.
    if (has_objectness && std::min(box[2], box[3]) < 0) outputs.contradict("a box's side", std::min(box[2], box[3]));
    found.push_back(from_centre(box.data(), score, best, row));
    if (has_angle) found.back().angle = values.at(row, table.fields() - 1);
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
    found.push_back((has_centres ? from_centre : from_corners)(values.box(row).data(), score, class_id, row));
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
