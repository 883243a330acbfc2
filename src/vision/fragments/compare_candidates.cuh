// The third of the kernels that choose boxes. It finds which pairs overlap, and a warp takes two groups at a time.
#include "vision/fragments/jobs.hpp"

using namespace ferrule::fragments;

constexpr int warps = 8;

template <class Shape>
struct alignas(16) Labelled {
  Shape shape;
  int label;
};

/// Each lane brings two boxes, and gets a bit for each lane whose `other` overlaps its `own`.
template <class Shape>
DEVICE u32 overlaps(const Labelled<Shape>& own, const Labelled<Shape>& other, float limit) {
  __shared__ Labelled<Shape> shared[warps][32];
  __syncwarp();
  shared[threadIdx.y][threadIdx.x] = other;
  __syncwarp();
  // The test for rotated boxes is too long to repeat.
  constexpr int unrolled = sizeof(Shape) == sizeof(Upright) ? 32 : 1;
  u32 bits = 0;
#pragma unroll unrolled
  for (int i = 0; i < 32; ++i) {
    const Labelled<Shape> one = shared[threadIdx.y][i];
    if ((one.label == own.label) & overlap(own.shape, one.shape, limit)) bits |= 1u << i;
  }
  return bits;
}

DEVICE void compare(const SelectionJob& job, int image, int count, int better_group, int worse_group) {
  const int lane = threadIdx.x, better_rank = better_group * 32 + lane, worse_rank = worse_group * 32 + lane;
  const Entry* ranked = job.ranked + image * job.capacity;
  const u32 earlier = better_group == worse_group ? (1u << lane) - 1 : ~0u;
  const bool looks_back = job.format.has_angle || better_group / 32 == worse_group / 32;
  const Entry own = ranked[min(looks_back ? worse_rank : better_rank, count - 1)];
  const Entry other = ranked[min(looks_back ? better_rank : worse_rank, count - 1)];
  if (job.format.has_angle) {
    const u32 bits = overlaps<Gaussian>({gaussian(own.box, own.angle), own.label},
                                        {gaussian(other.box, other.angle), other.label}, job.limit);
    if ((bits & earlier) != 0 && worse_rank < count) job.is_hidden[image * job.capacity + worse_rank] = 1;
    return;
  }
  const u32 bits = overlaps<Upright>({upright(own.box), own.label}, {upright(other.box), other.label}, job.limit);
  const int word = looks_back ? better_group % 32 * job.chunk + worse_rank % job.chunk
                              : better_rank % job.chunk * 32 + worse_group % 32;
  job.tile(image, better_group / 32, worse_group / 32)[word] = bits & earlier;
}

extern "C" __global__ void __launch_bounds__(32 * warps) run(const SelectionJob job) {
  let_next_start();
  wait_for_previous();
  const int listed = job.tallies[blockIdx.y].count;
  if (listed > job.capacity) return;
  const int count = min(listed, job.end_chunk * job.chunk), groups = (count + 31) / 32;
  // The pairs of groups are numbered along the rows of a triangle.
  const auto pairs_of = [](int first_groups) { return first_groups * (first_groups + 1) / 2; };
  const int first = pairs_of(32 * job.first_chunk) + threadIdx.y * gridDim.x + blockIdx.x;
  for (int pair = first; pair < pairs_of(groups); pair += gridDim.x * warps) {
    const int worse_group = ((int)sqrtf(8.0f * pair + 1) - 1) / 2;
    compare(job, blockIdx.y, count, pair - pairs_of(worse_group), worse_group);
  }
}
