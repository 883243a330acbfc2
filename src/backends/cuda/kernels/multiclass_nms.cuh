// Stage 1 finds the peaks, and in stage 2 each block walks an image.
#include "suppression.cuh"

struct Pairs {
  const Settings& settings;
  const BOXES& boxes;
  const SCORES& scores;
  int image;

  DEVICE float score(int index, int label) const { return scores.load(Position<3>{{image, index, label}})[0]; }
  DEVICE Box box(int index, int label) const {
    const auto stored = boxes.load(Position<4>{{image, index, label, 0}});
    const Box box = {{(float)stored[0], (float)stored[1], (float)stored[2], (float)stored[3]}};
    return CLIP == clip_before ? clipped(box, settings) : box;
  }
  DEVICE u64 operator()(u32 pair) const {
    const int index = min(pair / CLASSES, settings.boxes - 1u), label = pair % CLASSES;
    const float value = score(index, label);
    const bool counts = pair / CLASSES < settings.boxes && label != settings.background_class &&
                        exceeds(value, settings.score_threshold) &&
                        (CLIP != clip_before || has_area(box(index, label)));
    return counts ? make_key(ordered_bits(value), label * settings.boxes + index) : 0;
  }
};

struct Outputs {
  const FOUND_BOXES& boxes;
  const FOUND_SCORES& scores;
  const LABELS& labels;

  DEVICE void write(int row, int /*index*/, const Box& box, float score, int label) const {
    const Position<2> at = {{(int)blockIdx.x, row}};
    boxes.store(Position<3>{{at[0], row, 0}}, FOUND_BOXES::Lanes::of(box.at));
    scores.store(at, filled<FOUND_SCORES::Element, 1>(score));
    labels.store(at, filled<i32, 1>(label));
  }
};

/// `space` is the images by their pairs, rounded up to whole groups.
extern "C" __global__ void __launch_bounds__(ranking_threads)
    run(SPACE space, Settings settings, u64* peaks, Tally* tallies, Rival* kept, BOXES boxes, SCORES scores,
        FOUND_BOXES found_boxes, FOUND_SCORES found_scores, LABELS labels, COUNTS counts) {
  let_next_start();
  wait_for_previous();
#if STAGE == 1
  Position<2> at;
  space.locate(thread_index(), at);
  if (thread_index() < space.count)
    store_peak(Pairs{settings, boxes, scores, at[0]}(at[1]), peaks + thread_index() / 32);
#else
  const Pairs pairs = {settings, boxes, scores, (int)blockIdx.x};
  const int found =
      suppress(pairs, space.extents[1].value / 32, peaks, tallies, kept, Outputs{found_boxes, found_scores, labels});
  if (threadIdx.x == 0) counts.store(Position<1>{{pairs.image}}, filled<i32, 1>(found));
#endif
}
