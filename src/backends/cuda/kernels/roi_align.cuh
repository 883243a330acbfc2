// Pools regions of an image into bins. A thread makes one packet of channels of one bin. Places are worked out in
// the reference's own types, since a sample's cell must not depend on rounding.
#include "result.cuh"

typedef INPUT Input;
enum Mode { average, largest, whole_cells };

struct Settings {
  double scale;
  int images, input[2], bins[2], unused;
};

/// One bin's taps along one axis.
struct Side {
  double origin, spacing, share;
  int extent, taps;

  DEVICE Side(double from, double to, int bin, int bins, int cells, double scale) : extent(cells), taps(0) {
    const auto is_finite = [](double x) { return fabs(x) < maths::infinity(); };
    if (MODE == whole_cells) {
      const float start = roundf(from * scale), length = maths::max(roundf(to * scale) - start + 1, 1.f) / bins;
      const auto inside = [&](double at) { return fmin(fmax(at + start, 0.0), (double)extent); };
      origin = inside(floorf(bin * length));
      if (is_finite(start) && is_finite(length)) taps = inside(ceilf((bin + 1) * length)) - origin;
      return;
    }
    const double start = from * scale - (HALF_PIXEL ? 0.5 : 0), whole = (to - from) * scale;
    const double length = (float)(HALF_PIXEL ? whole : maths::max(whole, 1.0)) / bins;
    const double samples = SAMPLES > 0 ? SAMPLES : ceil(length);
    if (!is_finite(start) || !is_finite(length) || samples < 1) return;
    spacing = length / samples, share = MODE == average ? 1 / samples : 1;
    origin = start + bin * length + spacing / 2;
    // Of a huge region only the samples near the image are visited.
    const double skipped = SAMPLES > 0 ? 0 : fmin(fmax(floor((-1 - origin) / spacing), 0.0), samples);
    origin += skipped * spacing;
    taps = 2 * (SAMPLES > 0 ? SAMPLES : (int)ceil(fmin(samples - skipped, (extent + 2) / spacing + 1)));
  }

  DEVICE int place(int tap, float& weight) const {
    weight = 1;
    if (MODE == whole_cells) return (int)origin + tap;
    const double x = origin + tap / 2 * spacing, inside = fmin(fmax(x, 0.0), extent - 1.0),
                 part = inside - floor(inside);
    weight = x < -1 || x > extent ? 0 : (tap % 2 ? part : 1 - part) * share;
    return min((int)inside + tap % 2, extent - 1);
  }
};

extern "C" __global__ void __launch_bounds__(256)
    run(SPACE space, Settings settings, Status status, REGIONS regions, IMAGES images, Input input, Result result) {
  let_next_start();
  Result::At at;
  space.locate(thread_index(), at);
  wait_for_previous();
  if (thread_index() >= space.count) return;

  const i64 image = images.load(Position<1>{{at[0]}})[0];
  if (image < 0 || image >= settings.images) return status.bad_index(image, settings.images);
  const REGIONS::Lanes box = regions.load(Position<2>{{at[0], 0}});
  const Side down(box[1], box[3], at[2], settings.bins[0], settings.input[0], settings.scale);
  const Side across(box[0], box[2], at[3], settings.bins[1], settings.input[1], settings.scale);
  float values[Input::lanes];
#pragma unroll
  for (int lane = 0; lane < Input::lanes; ++lane)
    values[lane] = MODE != average && down.taps > 0 && across.taps > 0 ? -maths::infinity() : 0;
  for (int column = 0; column < across.taps; ++column) {
    float column_weight, row_weight;
    const int x = across.place(column, column_weight);
    for (int row = 0; row < down.taps; ++row) {
      const Input::Lanes cell = input.load(Result::At{{(int)image, at[1], down.place(row, row_weight), x}});
#pragma unroll
      for (int lane = 0; lane < Input::lanes; ++lane) {
        const float term = row_weight * column_weight * cell[lane];
        values[lane] = MODE == average ? values[lane] + term : maths::max(values[lane], term);
      }
    }
  }
  result.store(at, values);
}
