// Resizing and padding, from tables. Along an axis that changes, each output position has WIDTHS::at(axis) taps; the
// other axes have a width of 0. Unless it BLENDS, there is one tap, and elements of any type are copied.
#include "result.cuh"

typedef INPUT Input;
typedef Value<Input::Element> Number;
constexpr int rank = Input::rank, lanes = Input::lanes;

/// A source of -1 stands for the fill.
struct alignas(8) Tap {
  int source;
  float weight;
};

struct Cell {
  Offset offset;
  float weight;
  bool inside;
};

DEVICE Cell find_cell(const Tap* table, const Position<rank>& starts, const Input& input, Result::At at, u32 index) {
  Cell cell = {0, 1, true};
#pragma unroll
  for (int axis = rank - 1; axis >= 0; --axis) {
    const u32 width = WIDTHS::at(axis) > 0 ? WIDTHS::at(axis) : 1;
    if (WIDTHS::at(axis) == 0) continue;
    const Tap tap = table[starts[axis] + at[axis] * width + index % width];
    index /= width;
    at[axis] = tap.source, cell.weight *= tap.weight, cell.inside &= !FILLS || tap.source >= 0;
  }
  cell.offset = input.offset(at);
  return cell;
}

/// Each axis's taps begin at `starts` in `table`.
extern "C" __global__ void __launch_bounds__(256)
    run(SPACE space, const Tap* table, Position<rank> starts, FILL fill, Input input, Result result) {
  let_next_start();
  Result::At at;
  space.locate(min(thread_index(), space.count - 1), at);
  constexpr int batch = TAPS <= 8 ? TAPS : TAPS % 4 == 0 ? 4 : 1;
  Cell cells[batch];
#pragma unroll
  for (int i = 0; i < batch; ++i) cells[i] = find_cell(table, starts, input, at, i);
  wait_for_previous();
  if (thread_index() >= space.count) return;

  const Result::Extras extras = result.fetch(at);
  const bool inside = cells[0].inside;
  const Number outside = FILLS ? convert<Number>(fill.load(0)[0]) : 0;
  Number values[lanes] = {};
#pragma unroll 1
  for (int first = 0; first < TAPS; first += batch) {
    Input::Lanes packets[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first > 0) cells[i] = find_cell(table, starts, input, at, first + i);
      packets[i] = input.load_if(cells[i].inside, cells[i].offset);
    }
#pragma unroll
    for (int i = 0; i < batch * lanes; ++i) {
#if BLENDS
      values[i % lanes] += packets[i / lanes][i % lanes] * cells[i / lanes].weight;
#else
      values[i] = packets[0][i];
#endif
    }
  }
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane) values[lane] = inside ? values[lane] : outside;
  result.store(at, values, extras);
}
