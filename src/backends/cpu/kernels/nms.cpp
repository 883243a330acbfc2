// MulticlassNms and PaddedNms. Only the pairs that the walk reaches are ever sorted: each round scans the scores for
// the best of those that are left, and the first round usually fills every row.
#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/keys.hpp"
#include "ops/detection.hpp"
#include "ops/select.hpp"

namespace ferrule::cpu {
namespace {

using Box = MulticlassNms::Box;
using Clip = MulticlassNms::Clip;
using Pixels = MulticlassNms::Pixels;

Index limit_of(Index stated) { return stated == MulticlassNms::no_limit ? INT32_MAX : stated; }

constexpr Index scan_block = 256;
constexpr Index largest_round = 1 << 15;
constexpr float infinity = std::numeric_limits<float>::infinity();

struct Problem {
  MulticlassNms nms;
  const Routines* simd;
  Index boxes;
  Index classes;
  Index variants;
  Index rows;

  Index pairs() const { return boxes * classes; }
  Index round_capacity() const { return std::clamp<Index>(pairs(), 1, largest_round); }
  /// Boxes that clipping leaves empty are kept without taking a row.
  Index kept_pitch() const {
    const Index most = classes * std::min({boxes, limit_of(nms.kept_per_class), limit_of(nms.candidates_per_class)});
    return round_up(nms.clip == Clip::after ? most : std::min(most, rows), line_floats);
  }
};

struct Tally {
  std::int32_t seen = 0;
  std::int32_t kept = 0;
  float threshold = 0;
  bool is_open = true;
};

/// Where one image's operands are.
struct Image {
  const float* boxes;
  const float* scores;
  /// For each row, the class times the number of boxes, plus the box.
  std::int32_t* best_pairs;
};

class Walk {
 public:
  static Index scratch_floats(const Problem& problem) {
    return 4 * problem.round_capacity() + OverlapTest::columns * problem.kept_pitch() +
           problem.classes * static_cast<Index>(sizeof(Tally) / sizeof(float));
  }

  Walk(const Problem& problem, const Image& image, float* scratch)
      : problem_(problem),
        nms_(problem.nms),
        image_(image),
        pitch_(problem.kept_pitch()),
        keys_(reinterpret_cast<Key*>(scratch)),
        kept_(scratch + 4 * problem.round_capacity()),
        tallies_(reinterpret_cast<Tally*>(kept_ + OverlapTest::columns * pitch_)) {
    const bool takes_any = nms_.candidates_per_class != 0 && nms_.kept_per_class != 0;
    for (Index label = 0; label < problem.classes; ++label) {
      tallies_[label] = {.threshold = static_cast<float>(nms_.iou_threshold),
                         .is_open = takes_any && label != nms_.background_class};
      open_classes_ += tallies_[label].is_open ? 1 : 0;
    }
  }

  Box box_at(Index box, Index label) const {
    const float* corners = image_.boxes + 4 * (box * problem_.variants + (problem_.variants == 1 ? 0 : label));
    const Box found = {corners[0], corners[1], corners[2], corners[3]};
    return nms_.clip == Clip::before ? nms_.clipped(found) : found;
  }

  /// Gives the number of detections.
  Index run() {
    Key ceiling = key_of(infinity, 0) + 1;
    constexpr Index least_round = 256;
    for (Index wanted = std::max(least_round, 3 * problem_.rows); !is_done(); wanted *= 4) {
      wanted = std::min(wanted, problem_.round_capacity());
      const Index count = gather(ceiling, wanted);
      std::sort(keys_, keys_ + count, std::greater());
      for (Index i = 0; i < count && !is_done(); ++i) visit(keys_[i]);
      if (count < wanted) break;
      ceiling = keys_[count - 1];
    }
    return written_;
  }

 private:
  bool is_done() const {
    return written_ == problem_.rows || open_classes_ == 0 || visited_ == limit_of(nms_.candidates);
  }

  bool takes_part(Index box, Index label) const {
    // A class that is full still uses up `candidates`.
    const bool is_counted = nms_.candidates != MulticlassNms::no_limit && label != nms_.background_class;
    return (tallies_[label].is_open || is_counted) &&
           (nms_.clip != Clip::before || MulticlassNms::has_area(box_at(box, label)));
  }

  /// Leaves the `wanted` greatest keys below `ceiling` in `keys_`, and gives how many there are.
  Index gather(Key ceiling, Index wanted) {
    const auto threshold = static_cast<float>(nms_.score_threshold);
    const float high = value_of(ceiling - 1);
    float low = nms_.inclusive ? threshold : std::nextafter(threshold, infinity);
    Key floor = 0;
    Index count = 0;
    const auto keep_the_best = [&] {
      std::nth_element(keys_, keys_ + wanted - 1, keys_ + count, std::greater());
      count = wanted;
      floor = keys_[wanted - 1];
      low = value_of(floor);
    };
    const auto classes = static_cast<std::uint32_t>(problem_.classes);
    std::array<std::int32_t, scan_block> positions;
    for (Index first = 0; first < problem_.pairs(); first += scan_block) {
      const Index length = std::min(scan_block, problem_.pairs() - first);
      const Index found = problem_.simd->find_between(image_.scores + first, length, low, high, positions.data());
      for (const std::int32_t position : std::span(positions.data(), found)) {
        const auto pair = static_cast<std::uint32_t>(first + position);
        const float score = image_.scores[pair];
        const Key key = key_of(score, pair % classes * problem_.boxes + pair / classes);
        if (key <= floor || key >= ceiling || (score == threshold && !nms_.inclusive)) continue;
        if (!takes_part(pair / classes, pair % classes)) continue;
        keys_[count++] = key;
        if (count == 2 * wanted) keep_the_best();
      }
    }
    if (count > wanted) keep_the_best();
    return count;
  }

  void visit(Key key) {
    const Index rank = place_of(key);
    const Index label = rank / problem_.boxes;
    Tally& tally = tallies_[label];
    ++visited_;
    if (!tally.is_open) return;
    const Box box = box_at(rank % problem_.boxes, label);
    if (keep(nms_.ordered(box), nms_.class_agnostic ? 0 : label, tally.threshold)) {
      ++tally.kept;
      if (tally.threshold > 0.5F) tally.threshold *= static_cast<float>(nms_.eta);
      if (nms_.clip != Clip::after || MulticlassNms::has_area(nms_.clipped(box)))
        image_.best_pairs[written_++] = static_cast<std::int32_t>(rank);
    }
    tally.is_open = ++tally.seen < limit_of(nms_.candidates_per_class) && tally.kept < limit_of(nms_.kept_per_class);
    open_classes_ -= tally.is_open ? 0 : 1;
  }

  /// Adds the box to the kept ones, unless one of its group suppresses it.
  bool keep(const Box& box, Index group, float threshold) {
    const float extra = nms_.pixels == Pixels::nowhere ? 0 : 1;
    const OverlapTest test{.box = box,
                           .area = (box[2] - box[0] + extra) * (box[3] - box[1] + extra),
                           .group = static_cast<float>(group),
                           .rivals = kept_,
                           .pitch = pitch_,
                           .count = kept_count_,
                           .margin = nms_.pixels == Pixels::areas_and_overlap ? 1.0F : 0.0F,
                           .threshold = threshold,
                           .inclusive = nms_.inclusive};
    if (problem_.simd->any_overlap(test)) return false;
    float* entry = kept_ + kept_count_++;
    for (const float value : {box[0], box[1], box[2], box[3], test.area, test.group}) {
      *std::exchange(entry, entry + pitch_) = value;
    }
    return true;
  }

  const Problem& problem_;
  const MulticlassNms& nms_;
  Image image_;
  Index pitch_;
  Key* keys_;
  float* kept_;
  Tally* tallies_;
  Index open_classes_ = 0;
  Index visited_ = 0;
  Index kept_count_ = 0;
  Index written_ = 0;
};

/// A PaddedNms is a walk for each image and class.
Problem problem_of(const Step& step, const Routines* simd) {
  const Shape& scores = step.inputs[1].shape();
  if (const auto* padded = step.op.as<PaddedNms>()) {
    return {.nms = padded->walk(), .simd = simd, .boxes = scores[2], .classes = 1, .variants = 1, .rows = padded->rows};
  }
  return {.nms = *step.op.as<MulticlassNms>(),
          .simd = simd,
          .boxes = scores[1],
          .classes = scores[2],
          .variants = step.inputs[0].shape()[2],
          .rows = step.outputs[1].shape()[1]};
}

class NmsKernel final : public CpuKernel {
 public:
  NmsKernel(const Step& step, const Device& device)
      : problem_(problem_of(step, device.simd)),
        gives_indices_(step.op.is<PaddedNms>()),
        walks_(step.inputs[1].shape().count() / problem_.pairs()),
        walks_per_image_(walks_ / step.inputs[1].shape()[0]),
        shares_(walks_ == 1 ? 1 : device.threads),
        share_(thread_share(Walk::scratch_floats(problem_))) {}

  std::int64_t scratch_bytes() const override { return shares_ * share_ * static_cast<Index>(sizeof(float)); }

  void run(const Call& call) const override {
    call.pool->run(walks_, [&](Index n, int thread) {
      const Image image{
          .boxes = call.input(0) + n / walks_per_image_ * problem_.boxes * problem_.variants * 4,
          .scores = call.input(1) + n * problem_.pairs(),
          .best_pairs = static_cast<std::int32_t*>(call.writes[gives_indices_ ? 0 : 2]) + n * problem_.rows};
      Walk walk(problem_, image, call.scratch + thread % shares_ * share_);
      const Index found = walk.run();
      std::fill(image.best_pairs + found, image.best_pairs + problem_.rows,
                gives_indices_ ? -1 : problem_.nms.padding_class);
      if (!gives_indices_) write_detections(call, n, image, walk, found);
    });
  }

 private:
  /// The pairs give way to their classes.
  void write_detections(const Call& call, Index n, const Image& image, const Walk& walk, Index found) const {
    float* boxes = call.output() + n * problem_.rows * 4;
    float* scores = static_cast<float*>(call.writes[1]) + n * problem_.rows;
    for (Index row = 0; row < found; ++row) {
      const Index label = image.best_pairs[row] / problem_.boxes;
      const Index index = image.best_pairs[row] % problem_.boxes;
      const Box box = walk.box_at(index, label);
      std::ranges::copy(problem_.nms.clip == Clip::never ? box : problem_.nms.clipped(box), boxes + 4 * row);
      scores[row] = image.scores[index * problem_.classes + label];
      image.best_pairs[row] = static_cast<std::int32_t>(label);
    }
    std::fill(boxes + 4 * found, boxes + 4 * problem_.rows, 0);
    std::fill(scores + found, scores + problem_.rows, 0);
    static_cast<std::int32_t*>(call.writes[3])[n] = static_cast<std::int32_t>(found);
  }

  Problem problem_;
  bool gives_indices_;
  Index walks_;
  Index walks_per_image_;
  Index shares_;
  Index share_;
};

std::optional<Needs> needs(const Step& step) {
  // Classes are compared as floats.
  constexpr Index most_classes = 1 << 24;
  const Operand& scores = step.inputs[1];
  if (!computes_floats(step) || scores.layout.dtype != DType::f32) return std::nullopt;
  const Need floats = floats_in(Form::dense);
  const Need integers{.form = Form::dense, .dtype = DType::i32};
  if (step.op.is<PaddedNms>()) return Needs{.inputs = {floats, floats}, .outputs = {integers}};
  if (scores.shape()[2] > most_classes) return std::nullopt;
  return Needs{.inputs = {floats, floats}, .outputs = {floats, floats, integers, integers}};
}

}  // namespace

const Family multiclass_nms_family{MulticlassNms::name, needs, sole_candidate<NmsKernel>};
const Family padded_nms_family{PaddedNms::name, needs, sole_candidate<NmsKernel>};

}  // namespace ferrule::cpu
