// Attention on wgmma, as a persistent kernel. An item is GROUPS x 64 queries of one head. One more group fetches keys
// and values, STEP at a time, and runs ahead into the next items; an item's queries come with its first step.
//
// The host defines Score and Blend, the two wgmmas, whose left operands are in registers, and their type HALF.
#include "attention_scores.cuh"
#include "hopper.cuh"
#include "mma.cuh"
#include "result.cuh"

// Operands lie in panels of 64 columns, whose rows are swizzled.
constexpr int terms = (DEPTH + 15) / 16, depth_panels = (DEPTH + 63) / 64, width_panels = (WIDTH + 63) / 64;
constexpr int query_panel = GROUPS * 64 * 128, key_panel = STEP * 128;
constexpr int query_bytes = depth_panels * query_panel, values_start = query_bytes + depth_panels * key_panel;
constexpr int stage_size = values_start + width_panels * key_panel;
typedef Pipeline<SLOTS, stage_size> Stages;

template <int count>
DEVICE void pin_words(u32 (&words)[count][4]) {
#pragma unroll
  for (int i = 0; i < 4 * count; ++i) asm volatile("" : "+r"(words[i / 4][i % 4])::"memory");
}

// If it TAKES_TURNS, one group has the exponentials to itself while the other multiplies. Left alone, they keep in
// step.

/// ptxas moves arithmetic across a barrier, but not across this loop, which in a grid of one row runs once.
DEVICE void await_turn() {
  u32 left = gridDim.y;
#pragma unroll 1
  do asm volatile("bar.sync %0, 256;" ::"r"(1 + threadIdx.x / 128) : "memory");
  while (--left != 0);
}
/// Not before `total` is known, which is never negative.
DEVICE void pass_turn(float total) {
  asm volatile("bar.arrive %0, 256;" ::"r"(total < 0 ? 0 : 1 + (threadIdx.x / 128 + 1) % GROUPS) : "memory");
}

/// One warp's 16 queries.
struct Rows {
  u32 queries[terms][4];
  float sums[width_panels][32];
  RunningSoftmax softmax;

  DEVICE void load_queries(u32 stage) {
    const u32 lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16 + lane % 16;
#pragma unroll
    for (int term = 0; term < terms; ++term) {
      load_matrices(queries[term],
                    stage + term / 4 * query_panel + row * 128 + ((term % 4 * 2 + lane / 16) ^ lane % 8) * 16);
    }
  }

  template <int sure>
  DEVICE void attend(u32 stage, const Masks& masks, int first, const Sequences& lengths) {
    float scores[1][STEP / 2];
    pin_words(queries);
    wgmma_fence();
#pragma unroll
    for (int term = 0; term < terms; ++term) {
      Score::issue(scores[0], queries[term],
                   descriptor_address(stage + query_bytes) + (term / 4 * key_panel + term % 4 * 32) / 16,
                   descriptor_layout(128), term > 0);
    }
    wgmma_commit(), wgmma_wait<0>(), fence_registers(scores);

    float peaks[1][2];
    softmax.find_peaks<STEP, sure>(scores[0], masks, first, lengths, peaks[0]);
    if (TAKES_TURNS) fence_registers(peaks), await_turn(), fence_registers(peaks);
    softmax.weigh<STEP, ONE_STEP ? 0 : 64 * width_panels>(scores[0], sums[0], peaks[0], lengths);
    if (TAKES_TURNS) pass_turn(softmax.totals[0] + softmax.totals[1]);
    u32 weights[STEP / 16][4];
#pragma unroll
    for (int i = 0; i < STEP / 4; ++i)
      weights[i / 4][i % 4] = pack_pair(HALF(), scores[0][2 * i], scores[0][2 * i + 1]);
    pin_words(weights);
    if (!ONE_STEP) fence_registers(sums);
    wgmma_fence();
    // For a transposed operand, both of the descriptor's distances are that between groups of 8 keys.
    const u32 values = ((stage + values_start) & 0x3FFFF) / 16 + (1024 / 16 << 16);
#pragma unroll
    for (int i = 0; i < STEP / 16 * width_panels; ++i) {
      const int panel = i % width_panels, term = i / width_panels;
      Blend::issue(sums[panel], weights[term], values + (panel * key_panel + term * 2048) / 16, descriptor_layout(128),
                   !ONE_STEP || term > 0);
    }
    wgmma_commit(), wgmma_wait<0>(), fence_registers(sums);
  }

  /// The four lanes of a row exchange pairs, so that each stores 8 neighbours.
  DEVICE void store(const Result& result, Position<4> at, int queries_in_all) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const Normaliser normalised(sum_among<4>(softmax.totals[row]));
#pragma unroll
      for (int first = 0; first < WIDTH / 8; first += 4) {
        Packet<HALF, 8> packet;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float* const pair = sums[first / 8] + (first % 8 + i) * 4 + 2 * row;
          packet.words[i] = pack_pair(HALF(), normalised(pair[0]), normalised(pair[1]));
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int bit = 1 + i / 2, low = i % 2 * (3 - bit);
          u32 &own = packet.words[low], &other = packet.words[low + bit];
          const u32 received = __shfl_xor_sync(~0u, lane & bit ? own : other, bit);
          own = lane & bit ? received : own, other = lane & bit ? other : received;
        }
        const Position<4> target = {{at[0], at[1], at[2] + 8 * row + lane / 4, first + lane % 4}};
        if (target[2] >= queries_in_all || target[3] >= WIDTH / 8) continue;
#if QUANTISES
        result.store(target, packet);
#else
        result.output.store(target, packet);
#endif
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(GROUPS * 128 + 128, 1)
    run(const __grid_constant__ TensorMap queries, const __grid_constant__ TensorMap keys,
        const __grid_constant__ TensorMap values, SPACE items, Sequences lengths, MASK mask, VISIBLE visible,
        REACH reach, Result result) {
  let_next_start();
  extern __shared__ u8 memory[];
  const u32 start = (shared_address(memory) + 1023) & ~1023u;
  Stages pipeline = {start, start + Stages::BYTES};
  const bool fetches = __shfl_sync(~0u, threadIdx.x / 128, 0) == GROUPS;
  if (threadIdx.x / 32 == 4 * GROUPS) {
    pipeline.init(threadIdx.x % 32, 1, 4 * GROUPS), publish_barriers();
    if (threadIdx.x % 32 == 0) prefetch_map(queries), prefetch_map(keys), prefetch_map(values);
  }
  __syncthreads();
  const auto locate = [&](u32 item) {
    Position<4> at = {};
    items.locate(item, at);
    at[2] *= GROUPS * 64;
    return at;
  };
  constexpr bool skips = HAS_REACH && !ONE_STEP;
  const auto end_of = [&](const Position<4>& at) {
    return skips ? keys_in_reach(reach, at, GROUPS * 64, lengths) : lengths.keys;
  };
  // Causal items grow from first to last, so every other round is dealt backwards.
  const auto next_item = [](u32 item) {
    return skips && MASK_HAS_ROWS ? (item / gridDim.x + 1) * gridDim.x * 2 - 1 - item : item + gridDim.x;
  };
  wait_for_previous();

  if (fetches) {
    if (GROUPS > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    for (u32 item = blockIdx.x; threadIdx.x % 128 < (skips ? 32 : 1) && item < items.count; item = next_item(item)) {
      const Position<4> at = locate(item);
      const int end = end_of(at);
#pragma unroll 1
      for (int first = 0; (!skips || threadIdx.x % 32 == 0) && first < end; first += STEP, pipeline.advance()) {
        pipeline.producer_acquire(first == 0 ? stage_size : stage_size - query_bytes);
#pragma unroll
        for (int panel = 0; panel < depth_panels; ++panel) {
          if (first == 0)
            tma_load_4d(pipeline.stage() + panel * query_panel, queries, 64 * panel, at[2], at[1], at[0],
                        pipeline.full());
          tma_load_4d(pipeline.stage() + query_bytes + panel * key_panel, keys, 64 * panel, first, at[1], at[0],
                      pipeline.full());
        }
#pragma unroll
        for (int panel = 0; panel < width_panels; ++panel) {
          tma_load_4d(pipeline.stage() + values_start + panel * key_panel, values, 64 * panel, first, at[1], at[0],
                      pipeline.full());
        }
      }
    }
    return;
  }

  if (GROUPS > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
  if (TAKES_TURNS && threadIdx.x / 128 == GROUPS - 1) pass_turn(0);
  for (u32 item = blockIdx.x; item < items.count; item = next_item(item)) {
    Position<4> at = locate(item);
    const int end = end_of(at);
    at[2] += threadIdx.x / 32 * 16;
    const auto release = [&] {
      if (threadIdx.x % 32 == 0) barrier_arrive(pipeline.empty());
      pipeline.advance();
    };
    const Masks masks = {mask, visible};
    Rows rows;
    rows.softmax.start(masks, at, lengths.queries);
#pragma unroll
    for (int i = 0; i < (ONE_STEP ? 0 : 32 * width_panels); ++i) rows.sums[i / 32][i % 32] = 0;
    pipeline.consumer_wait();
    rows.load_queries(pipeline.stage());
    int first = 0;
#pragma unroll 1
    for (; !ONE_STEP && first + STEP < end; first += STEP) {
      rows.attend<STEP>(pipeline.stage(), masks, first, lengths);
      release(), pipeline.consumer_wait();
    }
    rows.attend<ONE_STEP ? STEP - 16 : 0>(pipeline.stage(), masks, first, lengths);
    release();
    rows.store(result, at, lengths.queries);
  }
}
