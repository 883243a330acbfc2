// DetectNet's clustering for one class, as ops/detection.hpp describes it. A block takes an image. Corners are whole
// numbers in doubles, so their sums do not depend on the order.
#include "view.cuh"

constexpr int threads = 512;

struct Settings {
  double cell_width, cell_height, coverage_threshold, epsilon, least_height, group_threshold;
  int label, columns, cells, rows;
};

struct Group {
  /// The grouping reads the corners as (x, y, width, height).
  double corners[4];
  /// For a proposal, the first proposal that it is known to be connected to. For a group, its size.
  int number;
};

/// Gives the threads that are `wanted` the places from `count` on, in their order. The whole block calls it.
DEVICE int append(bool wanted, int& count) {
  __shared__ int counts[threads / 32];
  const u32 votes = __ballot_sync(~0u, wanted);
  __syncthreads();
  if (threadIdx.x % 32 == 0) counts[threadIdx.x / 32] = __popc(votes);
  __syncthreads();
  int place = count + __popc(votes & ((1u << threadIdx.x % 32) - 1));
  for (int warp = 0; warp < threads / 32; ++warp)
    place += warp < threadIdx.x / 32 ? counts[warp] : 0, count += counts[warp];
  return place;
}

DEVICE bool are_alike(const double (&a)[4], const double (&b)[4], double epsilon) {
  const double delta = epsilon * ((b[2] < a[2] ? b[2] : a[2]) + (b[3] < a[3] ? b[3] : a[3])) / 2;
  return fabs(a[0] - b[0]) <= delta && fabs(a[1] - b[1]) <= delta && fabs(a[0] + a[2] - b[0] - b[2]) <= delta &&
         fabs(a[1] + a[3] - b[1] - b[3]) <= delta;
}

/// Numbers only fall, and settle on each component's first member in whatever order the threads run.
DEVICE void connect(Group* proposals, int count, double epsilon) {
  for (bool changed = true; __syncthreads_or(changed);) {
    changed = false;
    for (int i = threadIdx.x; i < count; i += threads) {
      const Group own = proposals[i];
      int first = proposals[own.number].number;
#pragma unroll 4
      for (int j = 0; j < count; ++j) {
        const Group other = proposals[j];
        if (other.number < first && are_alike(own.corners, other.corners, epsilon)) first = other.number;
      }
      if (first < own.number) proposals[i].number = first, changed = true;
    }
  }
}

DEVICE Group group_of(const Group* proposals, int count, int first) {
  Group group = {};
  for (int j = first; j < count; ++j) {
    if (proposals[j].number != first) continue;
    ++group.number;
#pragma unroll
    for (int k = 0; k < 4; ++k) group.corners[k] += proposals[j].corners[k];
  }
#pragma unroll
  for (int k = 0; k < 4; ++k) group.corners[k] = rintf((float)group.corners[k] * (1.f / group.number));
  return group;
}

DEVICE bool swallows(const Group& outer, const Group& inner, double epsilon) {
  const auto holds = [&](int axis) {
    const double margin = rint(epsilon * outer.corners[axis + 2]);
    return inner.corners[axis] >= outer.corners[axis] - margin &&
           inner.corners[axis] + inner.corners[axis + 2] <= outer.corners[axis] + outer.corners[axis + 2] + margin;
  };
  return (outer.number > max(3, inner.number) || inner.number < 3) && holds(0) && holds(1);
}

/// Each image has room for its cells twice over in `scratch`.
extern "C" __global__ void __launch_bounds__(threads, 1)
    run(Settings settings, Group* scratch, COVERAGE coverage, OFFSETS offsets, TABLE table) {
  let_next_start();
  const int image = blockIdx.x;
  Group *const proposals = scratch + (u64)image * 2 * settings.cells, *const groups = proposals + settings.cells;
  wait_for_previous();

  int proposed = 0;
  for (int first = 0; first < settings.cells; first += threads) {
    const int cell = min(first + (int)threadIdx.x, settings.cells - 1), row = cell / settings.columns,
              column = cell % settings.columns;
    const float covered = coverage.load(Position<4>{{image, settings.label, row, column}})[0];
    const auto corners = offsets.load(Position<4>{{image, 0, row, column}});
    const bool wanted = first + threadIdx.x < settings.cells && covered >= (float)settings.coverage_threshold;
    Group proposal;
    proposal.number = append(wanted, proposed);
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      proposal.corners[k] =
          trunc((float)corners[k] + (k % 2 ? row * settings.cell_height : column * settings.cell_width));
    }
    if (wanted) proposals[proposal.number] = proposal;
  }
  const bool merges = settings.group_threshold > 0;
  if (merges) connect(proposals, proposed, settings.epsilon);
  __syncthreads();

  int grouped = 0;
  for (int i = threadIdx.x; i - (int)threadIdx.x < proposed; i += threads) {
    Group group = {};
    if (i < proposed && proposals[i].number == i) {
      group = merges ? group_of(proposals, proposed, i) : proposals[i];
      if (!merges) group.number = 1;
    }
    const bool wanted = group.number > 0 && group.number > settings.group_threshold;
    const int place = append(wanted, grouped);
    if (wanted) groups[place] = group;
  }
  __syncthreads();

  int written = 0;
  for (int i = threadIdx.x; i - (int)threadIdx.x < grouped; i += threads) {
    const Group group = groups[min(i, grouped - 1)];
    bool wanted = i < grouped && !(group.corners[3] - group.corners[1] < settings.least_height);
    for (int j = 0; merges && wanted && j < grouped; ++j)
      wanted = j == i || !swallows(groups[j], group, settings.epsilon);
    const int row = append(wanted, written);
    // DIGITS passes its results through FP16.
    float values[5];
#pragma unroll
    for (int k = 0; k < 4; ++k) values[k] = to_float(convert<f16>(group.corners[k]));
    values[4] = to_float(convert<f16>(logf(group.number)));
    if (wanted && row < settings.rows) table.store(Position<3>{{image, row, 0}}, TABLE::Lanes::of(values));
  }
  for (int row = written + threadIdx.x; row < settings.rows; row += threads)
    table.store(Position<3>{{image, row, 0}}, TABLE::Lanes());
}
