// The last of the kernels that choose boxes: greedy NMS on the bits that say which boxes overlap. A block takes an
// image, a chunk at a time, with an entry in each thread.
#include "vision/fragments/jobs.hpp"

using namespace ferrule::fragments;

constexpr int chunk = SelectionJob::chunk, most_kept = SelectionJob::most_kept;
constexpr int for_host = -1, for_next_pass = -2;

/// It lives in shared memory, and the whole block calls each function.
struct Walk {
  /// A bit for each entry of the chunk. Each round reads one set and writes the other.
  Vector<u32, 4> keeps[2][8];
  /// A bit for each entry that a kept box of an earlier chunk overlaps.
  u32 hidden[32 * 32];
  /// Their ranks.
  int kept[most_kept];

  DEVICE u32& keeps_of(int set, int group) { return keeps[set][group / 4].at[group % 4]; }

  DEVICE bool is_hidden_by_earlier(const SelectionJob& job, int image, int index, int kept_count) {
    u32 bits = 0;
#pragma unroll 8
    for (int k = threadIdx.y; k < kept_count; k += 32)
      bits |= job.tile(image, kept[k] / chunk, index)[kept[k] % chunk * 32 + threadIdx.x];
    if (bits != 0) atomicOr(&hidden[index * 32 + threadIdx.x], bits);
    __syncthreads();
    return hidden[index * 32 + threadIdx.y] >> threadIdx.x & 1;
  }

  /// An entry is kept unless a better one that is kept overlaps it. Each round applies that rule to all, and settles
  /// one more link of every chain of overlaps. Both sets then hold the answer.
  DEVICE void settle(const u32 (&rivals)[32], bool is_alive) {
    const int lane = threadIdx.x, group = threadIdx.y;
    const u32 alive = __ballot_sync(~0u, is_alive);
    u32 before = alive;
    if (lane == 0) keeps_of(0, group) = alive;
    __syncthreads();
    for (int set = 0;; set ^= 1) {
      u32 hits = 0;
#pragma unroll
      for (int quad = 0; quad < 8; ++quad) {
        if (4 * quad > group || alive == 0) break;
        const Vector<u32, 4> words = keeps[set][quad];
#pragma unroll
        for (int i = 0; i < 4; ++i) hits |= rivals[4 * quad + i] & words.at[i];
      }
      const u32 now = __ballot_sync(~0u, is_alive && hits == 0);
      if (lane == 0) keeps_of(set ^ 1, group) = now;
      if (!__syncthreads_or(now != before)) return;
      before = now;
    }
  }

  /// Adds the chunk's boxes to `kept`. False once the rest are surplus.
  DEVICE bool take(const SelectionJob& job, int image, int index, int count, int& kept_count) {
    const int lane = threadIdx.x, group = threadIdx.y, own = group * 32 + lane, rank = index * chunk + own;
    const bool exists = rank < count, is_upright = !job.format.has_angle;
    const float score = exists ? job.ranked[image * job.capacity + rank].score : 0;
    // A rotated box yields even to one that has yielded, so the comparison has settled it.
    bool is_alive = exists && (is_upright || job.is_hidden[image * job.capacity + rank] == 0);
    const u32* tile = job.tile(image, index, index);
    u32 rivals[32];
#pragma unroll
    for (int i = 0; i < 32; ++i) rivals[i] = exists && is_upright && i <= group ? tile[i * chunk + own] : 0;
    if (is_upright && index > 0) is_alive &= !is_hidden_by_earlier(job, image, index, kept_count);
    settle(rivals, is_alive);

    int place = lane < group ? __popc(keeps_of(0, lane)) : 0;
    for (int gap = 1; gap < 32; gap *= 2) place += __shfl_xor_sync(~0u, place, gap);
    place += kept_count + __popc(keeps_of(0, group) & ((1u << lane) - 1));
    const bool is_cut = exists && is_surplus(score, place);
    const bool is_kept = (keeps_of(0, group) >> lane & 1) != 0 && !is_cut;
    if (is_kept && place < most_kept) kept[place] = rank;
    kept_count += __syncthreads_count(is_kept);
    return !__syncthreads_or(is_cut);
  }

  /// The number of boxes, or else why there is none.
  DEVICE int take_all(const SelectionJob& job, int image, int count) {
    int kept_count = 0;
    for (int index = 0; index * chunk < count; ++index) {
      if (index == job.end_chunk) return job.is_last_pass ? for_host : for_next_pass;
      const bool goes_on = take(job, image, index, count, kept_count);
      if (kept_count > most_kept) return for_host;
      if (!goes_on) break;
    }
    return kept_count;
  }

  DEVICE void write(const SelectionJob& job, int image, int kept_count, float* rows) const {
    const int width = job.result_fields();
#pragma unroll 2
    for (int at = threadIdx.y * 32 + threadIdx.x; at < kept_count * width; at += chunk) {
      const Entry& entry = job.ranked[image * job.capacity + kept[at / width]];
      const int index = at % width;
      // The corners and the score are an entry's first words, and the label is the next.
      const int word = ((const int*)&entry)[min(index, 5)];
      rows[at] = index < 5    ? bit_cast<float>(word)
                 : index == 5 ? (float)word
                              : read_real(job.table, job.element,
                                          job.place(image, entry.row, job.format.fields - width + index));
    }
  }
};

extern "C" __global__ void __launch_bounds__(chunk) run(const SelectionJob job) {
  __shared__ Walk walk;
  let_next_start();
  const int image = blockIdx.x, thread = threadIdx.y * 32 + threadIdx.x;
  walk.hidden[thread] = 0;
  wait_for_previous();
  const Tally tally = job.tallies[image];
  __syncthreads();
  if ((tally.flags & Tally::is_done) != 0) {
    if (thread == 0) job.tallies[image] = Tally{0, 0};
    return;
  }
  const bool are_fractions = (tally.flags & (Tally::has_passed | Tally::has_pixels)) == Tally::has_passed;
  const bool is_for_host = (tally.flags & Tally::is_unusual) != 0 || are_fractions || tally.count > job.capacity;
  const int kept_count = is_for_host ? for_host : walk.take_all(job, image, tally.count);
  if (kept_count == for_next_pass) return;
  float* results = job.results + (i64)image * (1 + most_kept * job.result_fields());
  walk.write(job, image, kept_count, results + 1);
  if (thread != 0) return;
  results[0] = kept_count;
  job.tallies[image] = Tally{0, job.is_last_pass ? 0 : (int)Tally::is_done};
}
