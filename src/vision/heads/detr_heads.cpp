// Transformers whose queries each give logits and a box, as Hugging Face's and the original DETR's exports do.
#include <algorithm>
#include <numeric>

#include "base/elements.hpp"
#include "vision/heads/instances.hpp"

namespace ferrule::vision {
namespace {

struct Queries {
  Table logits;
  Table boxes;
  /// DETR's logits compete, and the last means no object. Its successors judge each class alone.
  bool has_softmax = false;

  Candidates operator()(const Outputs& outputs) const {
    const TableValues scores(outputs, logits);
    const TableValues places(outputs, boxes);
    const auto classes = static_cast<int>(logits.fields());
    Candidates found;
    for (std::int64_t row = 0; row < std::min(scores.rows(), places.rows()); ++row) {
      const std::span<const float> own(&scores.at(row, 0), classes);
      const auto offer = [&](float score, std::int64_t class_id) {
        if (!outputs.passes(score)) return;
        for (const float side : places.box(row)) {
          if (!(side >= -0.01F && side <= 1.01F)) outputs.contradict("a box's centre or side, as a fraction,", side);
        }
        found.push_back(from_centre(places.box(row).data(), score, static_cast<int>(class_id), row));
      };
      if (!has_softmax) {
        for (int c = 0; c < classes; ++c) offer(sigmoid(own[c]), c);
        continue;
      }
      const auto best = std::max_element(own.begin(), own.end() - 1);
      const auto add = [&](float sum, float logit) { return sum + std::exp(logit - *best); };
      offer(1 / std::accumulate(own.begin(), own.end(), 0.0F, add), best - own.begin());
    }
    // A query may be found as several classes, but there are no more objects than queries.
    std::ranges::stable_sort(found, std::greater<>(), &Candidate::score);
    found.resize(std::min(std::ssize(found), scores.rows()));
    scale_fractions(found, outputs);
    return found;
  }
};

/// A plain image has no objects. DETR says so with its last logit, and the others with negative ones.
std::optional<bool> uses_softmax(const Evidence& evidence, const Table& logits) {
  const Tensor probed = evidence.probe(logits.output);
  const auto values = probed.values<const float>();
  // Probabilities come from another kind of head, whose boxes are corners.
  if (std::ranges::all_of(values, [](float value) { return value >= 0 && value <= 1; })) return {};
  const std::int64_t classes = logits.fields();
  std::int64_t empty = 0;
  for (auto row = values.begin(); row != values.end(); row += classes) {
    empty += static_cast<int>(row[classes - 1] > 0 && std::max_element(row, row + classes) == row + classes - 1);
  }
  if (classes > 1 && (2 * empty > logits.rows() || evidence.names == classes - 1)) return true;
  const auto negative = std::ranges::count_if(values, [](float value) { return !(value >= 0); });
  if (evidence.names == classes || 10 * negative > 9 * std::ssize(values)) return false;
  return {};
}

}  // namespace

std::optional<Head> detr_head(const Evidence& evidence) {
  constexpr std::int64_t most_queries = 1000;
  std::vector<Table> tables;
  for (const TensorInfo& output : evidence.outputs) {
    const Shape& shape = output.type.shape;
    const bool is_table = shape.rank() == 3 && shape.is_concrete() && shape.count() > 0 && shape[0] == 1;
    if (is_table && is_float(output.type.dtype)) tables.push_back({output});
  }
  // Hugging Face's exports add hidden states, after these two.
  std::ranges::stable_partition(
      tables, [](const Table& table) { return name_has(table.output, "logit") || name_has(table.output, "box"); });
  if (tables.size() < 2 || tables[0].rows() != tables[1].rows() || tables[0].rows() > most_queries) return {};
  if (tables[1].fields() != 4 || (tables[0].fields() == 4 && name_has(tables[0].output, "box"))) {
    std::swap(tables[0], tables[1]);
  }
  if (tables[1].fields() != 4) return {};
  const std::optional<bool> has_softmax = uses_softmax(evidence, tables[0]);
  if (!has_softmax) return {};
  const Queries decode{tables[0], tables[1], *has_softmax};
  if (!*has_softmax) {
    return Head{.name = "RT-DETR with logits",
                .decode = decode,
                .preprocessing = Preprocessing{.filter = "bilinear", .scale = "1/255"},
                .usual_side = 640};
  }
  return Head{
      .name = "DETR",
      .decode = decode,
      .preprocessing =
          Preprocessing{.filter = "bilinear", .mean = "123.675,116.28,103.53", .scale = "1/58.395,1/57.12,1/57.375"},
      .usual_side = 800,
      .keeps_aspect = true};
}

}  // namespace ferrule::vision
