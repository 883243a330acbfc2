// The first of the four kernels that choose boxes. It lists the rows of a YOLO's table that pass the threshold, and
// flags an image that is unusual in any way. That one is left to the host, which has the error messages and no limits.
#include "vision/fragments/jobs.hpp"

using namespace ferrule::fragments;

constexpr int slices = 8;

/// A warp calls it, with a row in each lane.
DEVICE void append(const SelectionJob& job, int image, const Entry& entry, bool is_wanted, int flags) {
  for (int gap = 1; gap < 32; gap *= 2) flags |= __shfl_xor_sync(~0u, flags, gap);
  const u32 wanted = __ballot_sync(~0u, is_wanted);
  int slot = 0;
  if (threadIdx.x == 0 && flags != 0) {
    atomicOr(&job.tallies[image].flags, flags);
    slot = atomicAdd(&job.tallies[image].count, __popc(wanted));
  }
  slot = __shfl_sync(~0u, slot, 0) + __popc(wanted & ((1u << threadIdx.x) - 1));
  if (!is_wanted || slot >= job.capacity) return;
  slot += image * job.capacity;
  job.listed[slot] = entry;
  // The bits of positive floats are in their order. Of equal scores, the first row is the better.
  job.keys[slot] = (u64)bit_cast<u32>(entry.score) << 32 | ~(u32)entry.row;
}

/// A block takes 32 rows, and each of its warps a slice of their classes.
template <class Real>
DEVICE void list(const SelectionJob& job, BestClass (&bests)[slices][32]) {
  const RowFormat& format = job.format;
  const int image = blockIdx.y, lane = threadIdx.x, row = min((int)blockIdx.x * 32 + lane, job.rows - 1);
  const auto field = [&](int index) { return to_float(((const Real*)job.table)[job.place(image, row, index)]); };
  const float objectness = format.objectness(field);
  BestClass best = {};
  if (!format.has_objectness || passes(objectness, job.threshold)) best = format.best_class(field, threadIdx.y, slices);
  bests[threadIdx.y][lane] = best;
  const bool has_fault = __syncthreads_or(!is_probability(best.fault) || !is_probability(objectness));
  if (threadIdx.y != 0) return;

  for (int slice = 1; slice < slices; ++slice) best.offer(bests[slice][lane].score, bests[slice][lane].label);
  Entry entry = {Box{}, best.score * objectness, best.label, row, 0};
  int flags = has_fault ? Tally::is_unusual : 0;
  ClassUse use = ClassUse::unwanted;
  if (row == blockIdx.x * 32 + lane && passes(entry.score, job.threshold)) {
    use = job.class_uses[entry.label];
    entry.angle = format.angle(field);
    const CentredBox box = format.box(field, row);
    entry.box = box.corners();
    flags |= is_in_fractions(entry.box) ? Tally::has_passed : Tally::has_passed | Tally::has_pixels;
    if (!is_finite(entry.box, entry.angle) || use == ClassUse::unnamed || format.has_impossible_side(box))
      flags |= Tally::is_unusual;
  }
  append(job, image, entry, use == ClassUse::wanted, flags);
}

extern "C" __global__ void __launch_bounds__(32 * slices) run(const SelectionJob job) {
  __shared__ BestClass bests[slices][32];
  let_next_start();
  wait_for_previous();
  job.element == Element::f16 ? list<f16>(job, bests) : list<float>(job, bests);
}
