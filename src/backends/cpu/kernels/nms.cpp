// MulticlassNms. Only the pairs that the walk reaches are ever sorted: each round scans the scores for the best of
// those that are left, and the first round usually fills every row.
#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "backends/cpu/kernels/family.hpp"
#include "ops/detection.hpp"

namespace ferrule::cpu {
namespace {

using Box = MulticlassNms::Box;
using Clip = MulticlassNms::Clip;
using Pixels = MulticlassNms::Pixels;

/// A pair's score above its class and box. A greater key comes earlier in the walk.
using Key = std::uint64_t;
constexpr std::uint32_t sign_bit = 0x80000000U;

Key key_of(float score, Index rank) {
  const auto bits = std::bit_cast<std::uint32_t>(score == 0 ? 0.0F : score);
  return Key{(bits & sign_bit) != 0 ? ~bits : bits | sign_bit} << 32 | ~static_cast<std::uint32_t>(rank);
}

float score_of(Key key) {
  const auto bits = static_cast<std::uint32_t>(key >> 32);
  return std::bit_cast<float>((bits & sign_bit) != 0 ? bits & ~sign_bit : ~bits);
}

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
  float* best_boxes;
  float* best_scores;
  std::int32_t* best_classes;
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
    std::fill(image_.best_boxes + 4 * written_, image_.best_boxes + 4 * problem_.rows, 0);
    std::fill(image_.best_scores + written_, image_.best_scores + problem_.rows, 0);
    std::fill(image_.best_classes + written_, image_.best_classes + problem_.rows, nms_.padding_class);
    return written_;
  }

 private:
  bool is_done() const {
    return written_ == problem_.rows || open_classes_ == 0 || visited_ == limit_of(nms_.candidates);
  }

  Box box_at(Index box, Index label) const {
    const float* corners = image_.boxes + 4 * (box * problem_.variants + (problem_.variants == 1 ? 0 : label));
    const Box found = {corners[0], corners[1], corners[2], corners[3]};
    return nms_.clip == Clip::before ? nms_.clipped(found) : found;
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
    const float high = score_of(ceiling - 1);
    float low = nms_.inclusive ? threshold : std::nextafter(threshold, infinity);
    Key floor = 0;
    Index count = 0;
    const auto keep_the_best = [&] {
      std::nth_element(keys_, keys_ + wanted - 1, keys_ + count, std::greater());
      count = wanted;
      floor = keys_[wanted - 1];
      low = score_of(floor);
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
    const Index rank = ~static_cast<std::uint32_t>(key);
    const Index label = rank / problem_.boxes;
    Tally& tally = tallies_[label];
    ++visited_;
    if (!tally.is_open) return;
    Box box = box_at(rank % problem_.boxes, label);
    if (keep(nms_.ordered(box), nms_.class_agnostic ? 0 : label, tally.threshold)) {
      ++tally.kept;
      if (tally.threshold > 0.5F) tally.threshold *= static_cast<float>(nms_.eta);
      if (nms_.clip != Clip::never) box = nms_.clipped(box);
      if (nms_.clip != Clip::after || MulticlassNms::has_area(box)) {
        std::ranges::copy(box, image_.best_boxes + 4 * written_);
        image_.best_scores[written_] = score_of(key);
        image_.best_classes[written_++] = static_cast<std::int32_t>(label);
      }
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

class NmsKernel final : public CpuKernel {
 public:
  NmsKernel(const Step& step, const Device& device)
      : problem_{.nms = *step.op.as<MulticlassNms>(),
                 .simd = device.simd,
                 .boxes = step.inputs[1].shape()[1],
                 .classes = step.inputs[1].shape()[2],
                 .variants = step.inputs[0].shape()[2],
                 .rows = step.outputs[1].shape()[1]},
        images_(step.inputs[1].shape()[0]),
        shares_(images_ == 1 ? 1 : device.threads),
        share_(thread_share(Walk::scratch_floats(problem_))) {}

  std::int64_t scratch_bytes() const override { return shares_ * share_ * static_cast<Index>(sizeof(float)); }

  void run(const Call& call) const override {
    call.pool->run(images_, [&](Index n, int thread) {
      const Image image{.boxes = call.input(0) + n * problem_.boxes * problem_.variants * 4,
                        .scores = call.input(1) + n * problem_.pairs(),
                        .best_boxes = call.output() + n * problem_.rows * 4,
                        .best_scores = static_cast<float*>(call.writes[1]) + n * problem_.rows,
                        .best_classes = static_cast<std::int32_t*>(call.writes[2]) + n * problem_.rows};
      const Index found = Walk(problem_, image, call.scratch + thread % shares_ * share_).run();
      static_cast<std::int32_t*>(call.writes[3])[n] = static_cast<std::int32_t>(found);
    });
  }

 private:
  Problem problem_;
  Index images_;
  Index shares_;
  Index share_;
};

std::optional<Needs> needs(const Step& step) {
  // Classes are compared as floats.
  constexpr Index most_classes = 1 << 24;
  const Operand& scores = step.inputs[1];
  if (!computes_floats(step) || scores.layout.dtype != DType::f32 || scores.shape()[2] > most_classes ||
      scores.shape().count() == 0 || step.outputs[1].shape().count() == 0) {
    return std::nullopt;
  }
  const Need floats = floats_in(Form::dense);
  const Need integers{.form = Form::dense, .dtype = DType::i32};
  return Needs{.inputs = {floats, floats}, .outputs = {floats, floats, integers, integers}};
}

}  // namespace

const Family multiclass_nms_family{MulticlassNms::name, needs, sole_candidate<NmsKernel>};

}  // namespace ferrule::cpu
