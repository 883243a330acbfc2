// Reads an image at the positions of a grid, with WIDTH taps along each of its SPATIAL axes: 1 for the nearest
// element, 2 for linear and 4 for cubic interpolation. A thread makes one packet of channels.
#include "result.cuh"

typedef INPUT Input;
enum Outside { zeros, border, reflection };

DEVICE float brought_inside(float x, float last) {
  if (OUTSIDE == zeros) return x;
  constexpr float margin = ALIGNS_CORNERS ? 0 : 0.5f;
  const float length = last + 2 * margin;
  if (OUTSIDE == reflection && length <= 0) return 0;
  if (OUTSIDE == reflection && !(x >= 0 && x <= last)) {
    const float folded = fmodf(fabsf(x + margin), 2 * length);
    x = maths::min(folded, 2 * length - folded) - margin;
  }
  return maths::at_most(maths::at_least(x, 0.f), last);
}

DEVICE float weight_at(float distance) {
  constexpr float a = -0.75f;
  if (WIDTH < 4) return WIDTH == 1 ? 1 : 1 - distance;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

/// The grid has the output's axes, and the coordinates as its lanes.
extern "C" __global__ void __launch_bounds__(256)
    run(SPACE space, Position<SPATIAL> extents, GRID grid, Input input, Result result) {
  let_next_start();
  Result::At at;
  space.locate(thread_index(), at);
  wait_for_previous();
  if (thread_index() >= space.count) return;

  Result::At source = at;
  source[1] = 0;
  const GRID::Lanes coordinates = grid.load(source);
  // A place of -1 is outside.
  int places[SPATIAL][WIDTH];
  float weights[SPATIAL][WIDTH];
#pragma unroll
  for (int axis = 0; axis < SPATIAL; ++axis) {
    const float unit = (float)coordinates[SPATIAL - 1 - axis] + 1, last = extents[axis] - 1;
    float x = ALIGNS_CORNERS ? __fmul_rn(unit / 2, last) : (__fmul_rn(unit, extents[axis]) - 1) / 2;
    if (IN_ELEMENTS) x = coordinates[SPATIAL - 1 - axis];
    if (WIDTH < 4) x = brought_inside(x, last);
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) {
      const float wanted = WIDTH == 1 ? rintf(x) : floorf(x) + (k + 1 - WIDTH / 2),
                  place = brought_inside(wanted, last);
      places[axis][k] = place >= 0 && place <= last ? min((int)place, extents[axis] - 1) : -1;
      weights[axis][k] = weight_at(fabsf(wanted - x));
    }
  }
  float sums[Input::lanes] = {};
  source[1] = at[1];
#pragma unroll
  for (int tap = 0; tap < 1 << WIDTH / 2 * SPATIAL; ++tap) {
    float weight = 1;
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < SPATIAL; ++axis) {
      const int k = (tap >> WIDTH / 2 * axis) % WIDTH;
      source[axis + 2] = places[axis][k], weight *= weights[axis][k], inside &= places[axis][k] >= 0;
    }
    const Input::Lanes cell = input.load_if(inside, input.offset(source));
#pragma unroll
    for (int lane = 0; lane < Input::lanes; ++lane) sums[lane] += (inside ? weight : 0) * cell[lane];
  }
  result.store(at, sums);
}
