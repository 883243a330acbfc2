// From a YOLO's table to the boxes that survive NMS, as ScoredRows and suppress() in vision/ choose them.
//
// Stage 1 lists the rows that pass the threshold. Stage 2 compares all pairs of them, which gives each its rank and a
// better box that overlaps it, if there is one. That settles most: a box with no such rival is kept, and one whose
// rival has none is dropped. In stage 3 one block walks what is left, in order.
//
// An image that is unusual in any way is left to the host, which has the error messages and no limits.
#include "common.cuh"

struct alignas(16) Box {
  float left, top, right, bottom;
};
struct alignas(16) Rank {
  float score;
  int row, label, rival;
};
/// The covariance of a rotated box, and the root of its determinant.
struct alignas(16) Moments {
  float xx, yy, xy, area;
};
struct Tally {
  int count, flags;
};
enum Flags { is_unusual = 1, has_passed = 2, has_pixels = 4 };

/// Mirrors the struct in vision/box_selector.cpp. Each list has `capacity` places for each image.
struct Job {
  const void* table;
  /// A byte for each class: 0 if it is not wanted, 1 if it is, and 2 if it has no name.
  const u8* classes_wanted;
  /// Zero before stage 1, and again after stage 3.
  Tally* tallies;
  Box* boxes;
  Rank* ranks;
  Moments* moments;
  int* order;
  int* rivals;
  /// For each image: the number of boxes or -1, and then `most_kept` rows of corners, score, class and extra fields.
  float* results;
  int rows, fields, classes, extra_fields, row_step, field_step, capacity;
  int is_f16, has_objectness, is_rotated, is_relative_to_cells, input_height, input_width, usual_count;
  float threshold, iou, distance_limit, score_slack, likely_score;
};

constexpr int most_kept = 1024;

DEVICE float field(const Job& job, int image, int row, int index) {
  const i64 at = (i64)image * job.rows * job.fields + (i64)row * job.row_step + (i64)index * job.field_step;
  return job.is_f16 ? to_float(((const f16*)job.table)[at]) : ((const float*)job.table)[at];
}

/// Few pairs do, so loops mark those first, without a branch, and then measure only them.
DEVICE bool touch(const Box& a, const Box& b) {
  return (a.left < b.right) & (b.left < a.right) & (a.top < b.bottom) & (b.top < a.bottom);
}

/// The products are rounded before they are added, as on the host.
DEVICE bool overlap(const Box& a, const Box& b, float iou) {
  const float width = fminf(a.right, b.right) - fmaxf(a.left, b.left);
  const float height = fminf(a.bottom, b.bottom) - fmaxf(a.top, b.top);
  const float common = __fmul_rn(width, height);
  const float areas = __fmul_rn(a.right - a.left, a.bottom - a.top) + __fmul_rn(b.right - b.left, b.bottom - b.top);
  return width > 0 && height > 0 && common > iou * (areas - common);
}

#if STAGE == 1

constexpr int slices = 8;

DEVICE Box box_of(const Job& job, int image, int row, bool& has_negative_side) {
  float x = field(job, image, row, 0), y = field(job, image, row, 1);
  float width = field(job, image, row, 2), height = field(job, image, row, 3);
  for (int stride = 8, cell = row; job.is_relative_to_cells; stride *= 2) {
    const int across = (job.input_width + stride - 1) / stride;
    const int cells = across * ((job.input_height + stride - 1) / stride);
    if (cell < cells || stride == 128) {
      x = (x + cell % across) * stride, y = (y + cell / across) * stride;
      width = expf(width) * stride, height = expf(height) * stride;
      break;
    }
    cell -= cells;
  }
  has_negative_side = width < 0 || height < 0;
  return Box{x - width / 2, y - height / 2, x + width / 2, y + height / 2};
}

DEVICE Moments moments_of(const Box& box, float angle) {
  const float width = box.right - box.left, height = box.bottom - box.top;
  const float along = width * width / 12, across = height * height / 12, cosine = cosf(angle), sine = sinf(angle);
  return Moments{along * cosine * cosine + across * sine * sine, along * sine * sine + across * cosine * cosine,
                 (along - across) * cosine * sine, sqrtf(along * across)};
}

/// A warp calls it, with a row in each lane.
DEVICE void append(const Job& job, int image, const Rank& rank, bool passes) {
  Box box = {};
  float angle = 0;
  int flags = 0;
  if (passes) {
    bool has_negative_side = false;
    box = box_of(job, image, rank.row, has_negative_side);
    if (job.is_rotated) angle = field(job, image, rank.row, job.fields - 1);
    const bool is_finite = fabsf(box.left + box.top + box.right + box.bottom + angle) < 3e38f;
    const int wanted = job.classes_wanted[rank.label];
    if (!is_finite || wanted == 2 || (job.has_objectness && has_negative_side)) flags |= is_unusual;
    flags |= box.right < 2 && box.bottom < 2 ? has_passed : has_passed | has_pixels;
    passes = wanted == 1;
  }
  for (int gap = 1; gap < 32; gap *= 2) flags |= __shfl_xor_sync(~0u, flags, gap);
  const u32 passing = __ballot_sync(~0u, passes);
  int slot = 0;
  if (threadIdx.x == 0 && flags != 0) {
    atomicOr(&job.tallies[image].flags, flags);
    slot = atomicAdd(&job.tallies[image].count, __popc(passing));
  }
  slot = __shfl_sync(~0u, slot, 0) + __popc(passing & ((1u << threadIdx.x) - 1));
  if (!passes || slot >= job.capacity) return;
  slot += image * job.capacity;
  job.boxes[slot] = box, job.ranks[slot] = rank;
  if (job.is_rotated) job.moments[slot] = moments_of(box, angle);
}

/// A block takes 32 rows, and each of its warps a slice of their classes.
extern "C" __global__ void __launch_bounds__(32 * slices) run(const Job job) {
  __shared__ float scores[slices][32];
  __shared__ int labels[slices][32];
  const int image = blockIdx.y, lane = threadIdx.x, row = blockIdx.x * 32 + lane;
  const auto is_probability = [&](float score) { return score >= -job.score_slack && score <= 1 + job.score_slack; };
  const auto passes = [&](float score) { return score >= job.threshold && score > 0; };
  const float objectness = row >= job.rows ? 0 : job.has_objectness ? field(job, image, row, 4) : 1;
  bool is_sound = is_probability(objectness);
  Rank best = {0, row, 0, -1};
  if (row < job.rows && (!job.has_objectness || passes(objectness))) {
#pragma unroll 5
    for (int label = threadIdx.y; label < job.classes; label += slices) {
      const float score = field(job, image, row, 4 + job.has_objectness + label);
      is_sound &= is_probability(score);
      if (score > best.score) best.score = score, best.label = label;
    }
  }
  if (!is_sound) atomicOr(&job.tallies[image].flags, (int)is_unusual);
  scores[threadIdx.y][lane] = best.score, labels[threadIdx.y][lane] = best.label;
  __syncthreads();
  if (threadIdx.y != 0) return;
  for (int slice = 1; slice < slices; ++slice) {
    const float score = scores[slice][lane];
    const int label = labels[slice][lane];
    if (score > best.score || (score == best.score && label < best.label)) best.score = score, best.label = label;
  }
  best.score *= objectness;
  append(job, image, best, passes(best.score));
}

#elif STAGE == 2

/// Whether the Bhattacharyya distance of two rotated boxes is below `limit`.
DEVICE bool are_nearer(const Box& a, const Moments& m, const Box& b, const Moments& n, float limit) {
  const float dx = (a.left + a.right - b.left - b.right) / 2, dy = (a.top + a.bottom - b.top - b.bottom) / 2;
  const float xx = m.xx + n.xx, yy = m.yy + n.yy, xy = m.xy + n.xy, determinant = xx * yy - xy * xy;
  const float apart = xx * dy * dy + yy * dx * dx - 2 * xy * dx * dy;
  if (apart >= 4 * limit * determinant) return false;
  return apart / (4 * determinant) + logf(determinant / (4 * m.area * n.area)) / 2 < limit;
}

/// What a candidate has learnt of the others.
struct Standing {
  /// How many are better.
  int place;
  /// The best of those that overlap it, which is the likeliest to be kept; or -1.
  int rival;
  float rival_score;
};

/// Compares the candidate in `slot` with the 32 from `first` on, which the warp has brought into shared memory.
DEVICE void compare(const Job& job, int slot, const Box& box, const Rank& own, int first, const Box* boxes,
                    const Rank* ranks, Standing& standing) {
  u32 near = 0;
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    const Rank other = ranks[i];
    const bool is_better = (other.score > own.score) | ((other.score == own.score) & (other.row < own.row));
    standing.place += is_better;
    if (is_better & (other.label == own.label) & (touch(box, boxes[i]) | (job.is_rotated != 0))) near |= 1u << i;
  }
  for (; near != 0; near &= near - 1) {
    const int i = __ffs(near) - 1;
    if (ranks[i].score <= standing.rival_score) continue;
    if (job.is_rotated ? are_nearer(box, job.moments[slot], boxes[i], job.moments[first + i], job.distance_limit)
                       : overlap(box, boxes[i], job.iou))
      standing.rival = first + i, standing.rival_score = ranks[i].score;
  }
}

/// A block takes 32 candidates at a time, and each of its warps compares them with a share of all.
extern "C" __global__ void __launch_bounds__(1024) run(const Job job) {
  __shared__ Box boxes[32][32];
  __shared__ Rank ranks[32][32];
  __shared__ Standing standings[32][33];
  const int lane = threadIdx.x, warp = threadIdx.y, base = blockIdx.y * job.capacity;
  const int count = job.tallies[blockIdx.y].count;
  if (count > job.capacity) return;
  for (int first = blockIdx.x * 32; first < count; first += gridDim.x * 32) {
    const int slot = base + min(first + lane, count - 1);
    const Box box = job.boxes[slot];
    const Rank own = job.ranks[slot];
    Standing standing = {0, -1, 0};
    for (int others = warp * 32; others < count; others += 1024) {
      const int index = base + min(others + lane, count - 1);
      boxes[warp][lane] = job.boxes[index], ranks[warp][lane] = job.ranks[index];
      if (others + lane >= count) ranks[warp][lane].score = 0;
      __syncwarp();
      compare(job, slot, box, own, base + others, boxes[warp], ranks[warp], standing);
      __syncwarp();
    }
    standings[warp][lane] = standing;
    __syncthreads();
    // Now each warp sums up for one candidate.
    standing = standings[lane][warp];
    for (int gap = 1; gap < 32; gap *= 2) {
      standing.place += __shfl_xor_sync(~0u, standing.place, gap);
      const int rival = __shfl_xor_sync(~0u, standing.rival, gap);
      const float score = __shfl_xor_sync(~0u, standing.rival_score, gap);
      if (score > standing.rival_score) standing.rival = rival, standing.rival_score = score;
    }
    if (lane == 0 && first + warp < count)
      job.order[base + standing.place] = base + first + warp, job.rivals[base + first + warp] = standing.rival;
    __syncthreads();
  }
}

#else

constexpr int block_threads = 1024, run_length = 16;

/// It lives in shared memory, and the whole block calls each function.
struct Walk {
  /// The last run may reach past those that are kept.
  Box boxes[most_kept + run_length];
  int labels[most_kept + run_length], slots[most_kept];
  int count;
  /// Set when the rest are surplus, or too many.
  bool has_ended, has_overflowed;
  /// The next 32 that no kept box hides, and for each a bit for those before it that would.
  Box group_boxes[32];
  Rank group_ranks[32];
  u32 hiders[32];
  int group_slots[32], warp_counts[32];

  /// How many threads before this one have `is_set`. `total` gets how many do in all.
  DEVICE int position(bool is_set, int& total) {
    const int lane = threadIdx.x, warp = threadIdx.y;
    const u32 set = __ballot_sync(~0u, is_set);
    __syncthreads();
    if (lane == 0) warp_counts[warp] = __popc(set);
    __syncthreads();
    int through = warp_counts[lane];
    for (int gap = 1; gap < 32; gap *= 2) {
      const int earlier = __shfl_up_sync(~0u, through, gap);
      if (lane >= gap) through += earlier;
    }
    total = __shfl_sync(~0u, through, 31);
    return __shfl_sync(~0u, through, warp) - __popc(set >> lane);
  }

  /// Drops from `order` the boxes whose rival is sure to be kept, and gives the number left. A rotated box yields even
  /// to one that has yielded.
  DEVICE int prune(const Job& job, int* order, int listed) {
    int left = 0;
    for (int first = 0; first < listed; first += block_threads) {
      const int index = first + threadIdx.y * 32 + threadIdx.x;
      const int slot = index < listed ? order[index] : -1;
      const int rival = slot >= 0 ? job.rivals[slot] : -1;
      const bool stays = slot >= 0 && (rival < 0 || (!job.is_rotated && job.rivals[rival] >= 0));
      int staying = 0;
      const int place = left + position(stays, staying);
      if (stays) order[place] = slot;
      left += staying;
    }
    __syncthreads();
    return left;
  }

  DEVICE void decide_group(const Job& job, int size) {
    const int lane = threadIdx.x, warp = threadIdx.y;
    const bool hides = lane < warp && warp < size && group_ranks[warp].rival >= 0 &&
                       group_ranks[lane].label == group_ranks[warp].label &&
                       overlap(group_boxes[lane], group_boxes[warp], job.iou);
    const u32 hiding = __ballot_sync(~0u, hides);
    if (lane == 0) hiders[warp] = hiding;
    __syncthreads();
    if (warp == 0) {
      // Each pass settles at least one more member.
      u32 keeps = 0;
      for (u32 before = 1; keeps != before;)
        before = keeps, keeps = __ballot_sync(~0u, lane < size && (hiders[lane] & before) == 0);
      const int place = count + __popc(keeps & ((1u << lane) - 1));
      const bool is_kept = keeps >> lane & 1;
      const bool is_wanted = is_kept && (place < job.usual_count || group_ranks[lane].score >= job.likely_score);
      const u32 wanted = __ballot_sync(~0u, is_wanted);
      if (is_wanted && place < most_kept)
        boxes[place] = group_boxes[lane], labels[place] = group_ranks[lane].label, slots[place] = group_slots[lane];
      __syncwarp();
      if (lane == 0) {
        count += __popc(wanted);
        has_overflowed = count > most_kept;
        has_ended = has_overflowed || wanted != keeps;
      }
    }
    __syncthreads();
  }

  /// Whether one of the boxes kept from `first` on hides this one.
  DEVICE bool is_hidden(const Job& job, const Box& box, int label, int first) const {
    for (; first < count; first += run_length) {
      u32 near = 0;
#pragma unroll
      for (int i = 0; i < run_length; ++i) {
        if ((labels[first + i] == label) & touch(box, boxes[first + i])) near |= 1u << i;
      }
      for (near &= (1u << min(count - first, run_length)) - 1; near != 0; near &= near - 1) {
        if (overlap(box, boxes[first + __ffs(near) - 1], job.iou)) return true;
      }
    }
    return false;
  }

  /// Each thread brings a candidate, or -1.
  DEVICE void take(const Job& job, int slot) {
    bool is_alive = slot >= 0;
    Box box = {};
    Rank rank = {};
    if (is_alive) box = job.boxes[slot], rank = job.ranks[slot], rank.rival = job.rivals[slot];
    for (int tested = 0; !has_ended;) {
      if (is_alive && rank.rival >= 0) is_alive = !is_hidden(job, box, rank.label, tested);
      tested = count;
      int alive = 0;
      const int place = position(is_alive, alive);
      if (alive == 0) break;
      if (is_alive && place < 32)
        group_boxes[place] = box, group_ranks[place] = rank, group_slots[place] = slot, is_alive = false;
      __syncthreads();
      decide_group(job, min(alive, 32));
      if (alive <= 32) break;
    }
  }

  DEVICE void write(const Job& job, int image, float* rows) const {
    const int width = 6 + job.extra_fields;
    for (int at = threadIdx.y * 32 + threadIdx.x; at < count * width; at += block_threads) {
      const int kept = at / width, index = at % width;
      const Rank rank = job.ranks[slots[kept]];
      rows[at] = index < 4    ? (&boxes[kept].left)[index]
                 : index == 4 ? rank.score
                 : index == 5 ? (float)rank.label
                              : field(job, image, rank.row, job.fields - width + index);
    }
  }
};

extern "C" __global__ void __launch_bounds__(block_threads) run(const Job job) {
  __shared__ Walk walk;
  const int image = blockIdx.x, thread = threadIdx.y * 32 + threadIdx.x;
  const Tally tally = job.tallies[image];
  const bool is_in_fractions = (tally.flags & (has_passed | has_pixels)) == has_passed;
  const bool is_for_host = (tally.flags & is_unusual) != 0 || is_in_fractions || tally.count > job.capacity;
  if (thread == 0) walk.count = 0, walk.has_ended = walk.has_overflowed = is_for_host;
  __syncthreads();
  int* order = job.order + image * job.capacity;
  const int left = is_for_host ? 0 : walk.prune(job, order, tally.count);
  for (int first = 0; first < left && !walk.has_ended; first += block_threads)
    walk.take(job, first + thread < left ? order[first + thread] : -1);
  float* results = job.results + (i64)image * (1 + most_kept * (6 + job.extra_fields));
  if (!walk.has_overflowed) walk.write(job, image, results + 1);
  if (thread == 0) results[0] = walk.has_overflowed ? -1 : walk.count, job.tallies[image] = Tally{0, 0};
}

#endif
