// Stage 1 finds the peaks, and in stage 2 each block walks one class of one image.
#include "suppression.cuh"

struct Pairs {
  const Settings& settings;
  const BOXES& boxes;
  const SCORES& scores;
  int image, list;

  DEVICE float score(int index, int /*label*/) const { return scores.load(Position<3>{{image, list, index}})[0]; }
  DEVICE Box box(int index, int /*label*/) const {
    const auto stored = boxes.load(Position<3>{{image, index, 0}});
    return Box{{(float)stored[0], (float)stored[1], (float)stored[2], (float)stored[3]}};
  }
  DEVICE u64 operator()(u32 index) const {
    const float value = score(min(index, settings.boxes - 1u), 0);
    return index < settings.boxes && value > settings.score_threshold ? make_key(ordered_bits(value), index) : 0;
  }
};

struct Outputs {
  const INDICES& indices;
  int image, list;

  DEVICE void write(int row, int index, const Box& /*box*/, float /*score*/, int /*label*/) const {
    indices.store(Position<3>{{image, list, row}}, filled<i32, 1>(index));
  }
};

/// `space` is the images by their classes by their boxes, rounded up to whole groups.
extern "C" __global__ void __launch_bounds__(ranking_threads)
    run(SPACE space, Settings settings, u64* peaks, Tally* tallies, Rival* kept, BOXES boxes, SCORES scores,
        INDICES indices) {
  let_next_start();
  Position<3> at;
  space.locate(STAGE == 1 ? thread_index() : blockIdx.x * space.extents[2].value, at);
  const Pairs pairs = {settings, boxes, scores, at[0], at[1]};
  wait_for_previous();
#if STAGE == 1
  if (thread_index() < space.count) store_peak(pairs(at[2]), peaks + thread_index() / 32);
#else
  suppress(pairs, space.extents[2].value / 32, peaks, tallies, kept, Outputs{indices, at[0], at[1]});
#endif
}
