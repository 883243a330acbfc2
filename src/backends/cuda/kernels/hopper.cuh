// Hopper's mbarriers, TMA and wgmma. Shared memory goes by its 32-bit address.
#pragma once

struct alignas(64) TensorMap {
  u64 words[16];
};

DEVICE u32 cluster_rank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}
/// The same place in the shared memory of block `rank` of the cluster.
DEVICE u32 in_block(u32 address, u32 rank) {
  u32 mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}
DEVICE void cluster_sync() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

DEVICE void barrier_init(u32 barrier, u32 count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}
DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}
DEVICE void barrier_expect(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
DEVICE void barrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
DEVICE void barrier_arrive_in(u32 barrier, u32 rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(barrier, rank)) : "memory");
}
/// Each try sleeps for a while. After seconds of them it traps, so a fault cannot hang the card.
DEVICE void barrier_wait(u32 barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred p; .reg .u32 n;\n"
      "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra done; mov.u32 n, 0;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra done;\n"
      "add.u32 n, n, 1; setp.lt.u32 p, n, 4000000; @p bra again; trap;\n"
      "done: }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

/// A position in a circular pipeline of STAGES buffers, each with a barrier that says it is full and one that says it
/// is empty. It moves by additions alone, since whatever runs between two steps' MMAs leaves the tensor cores idle.
template <int STAGES, int STAGE_BYTES>
struct Pipeline {
  static constexpr int BYTES = STAGES * STAGE_BYTES, BARRIER_BYTES = STAGES * 16;
  u32 memory, barriers;
  u32 slot, round;

  DEVICE void init(int lane, u32 writers, u32 readers) const {
    for (int i = lane; i < STAGES; i += 32)
      barrier_init(barriers + i * 16, writers), barrier_init(barriers + i * 16 + 8, readers);
  }
  DEVICE void seek(u32 count) { slot = count % STAGES, round = count / STAGES; }
  DEVICE void advance() {
    if (++slot == STAGES) slot = 0, ++round;
  }
  DEVICE u32 stage() const { return memory + slot * STAGE_BYTES; }
  DEVICE u32 full() const { return barriers + slot * 16; }
  DEVICE u32 empty() const { return full() + 8; }
  DEVICE void producer_acquire(u32 bytes) const {
    if (round > 0) barrier_wait(empty(), ~round & 1);
    barrier_expect(full(), bytes);
  }
  DEVICE void consumer_wait() const { barrier_wait(full(), round & 1); }
};

DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }
DEVICE void prefetch_bytes(const void* source, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes) : "memory");
}
/// One warp of each block of the grid brings its share of `span` into L2.
DEVICE void prefetch_together(const Span& span, int lane) {
  constexpr u32 PIECE = 4096;
  for (u32 first = (lane * gridDim.x + blockIdx.x) * PIECE; first < (u32)span.bytes; first += 32 * gridDim.x * PIECE) {
    prefetch_bytes(span.data + first, min(PIECE, (u32)span.bytes - first));
  }
}
DEVICE void bulk_load(u32 target, const void* source, u32 bytes, u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
               "l"(source), "r"(bytes), "r"(barrier)
               : "memory");
}
/// To the same place, and barrier, in both blocks of a cluster of two.
DEVICE void bulk_load_multicast(u32 target, const void* source, u32 bytes, u32 barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
      "%4;" ::"r"(target),
      "l"(source), "r"(bytes), "r"(barrier), "h"((u16)3)
      : "memory");
}
DEVICE void tma_load_2d(u32 target, const TensorMap& map, int channel, int row, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          target),
      "l"(&map), "r"(channel), "r"(row), "r"(barrier)
      : "memory");
}
DEVICE void tma_load_4d(u32 target, const TensorMap& map, int channel, int x, int y, int image, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], "
      "[%6];" ::"r"(target),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(barrier)
      : "memory");
}
DEVICE void tma_load_5d(u32 target, const TensorMap& map, int channel, int x, int y, int z, int image, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5, %6}], "
      "[%7];" ::"r"(target),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image), "r"(barrier)
      : "memory");
}
/// One tap of the windows that start at (x, y) and go on across lines and images.
DEVICE void tma_load_im2col(u32 target, const TensorMap& map, int channel, int x, int y, int image, u16 right, u16 down,
                            u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(target),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(barrier), "h"(right), "h"(down)
      : "memory");
}
/// The same for volumes.
DEVICE void tma_load_im2col(u32 target, const TensorMap& map, int channel, int x, int y, int z, int image, u16 right,
                            u16 down, u16 back, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10};" ::"r"(target),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image), "r"(barrier), "h"(right), "h"(down), "h"(back)
      : "memory");
}
/// 16 bytes to another block's shared memory, counted by that block's barrier.
DEVICE void store_async(u32 target, const uint4& words, u32 barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(target),
      "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(barrier)
      : "memory");
}
template <class T>
DEVICE Vector<T, 4> load_shared(u32 address) {
  uint4 words;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "r"(address)
               : "memory");
  return bit_cast<Vector<T, 4>>(words);
}

// A wgmma matrix descriptor is two words. The first holds the address, and adding n moves it on by 16 n bytes. The
// second describes swizzled rows. The swizzle follows the address, so an operand may start at any row.
DEVICE u32 descriptor_address(u32 address) { return (address & 0x3FFFF) / 16 + 0x10000; }
/// For rows of `row_bytes`, whose groups of 8 start `group_rows` rows apart.
__device__ constexpr u32 descriptor_layout(u32 row_bytes, u32 group_rows = 8) {
  return group_rows * row_bytes / 16 | (row_bytes == 128 ? 1u : row_bytes == 64 ? 2u : 3u) << 30;
}
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}
/// Waits for MMAs that a loop left pending. ptxas 12.9 and 13.0 may move conversions of the accumulators above a
/// plain wait there, but not above this loop, which in a grid of one row runs once.
DEVICE void wgmma_drain() {
  u32 left = gridDim.y;
#pragma unroll 1
  do wgmma_wait<0>();
  while (--left != 0);
}
DEVICE void fence_register(float& accumulator) { asm volatile("" : "+f"(accumulator)::"memory"); }
DEVICE void fence_register(u32& operand) { asm volatile("" : "+r"(operand)::"memory"); }
DEVICE void fence_register(i32& accumulator) { asm volatile("" : "+r"(accumulator)::"memory"); }
/// Keeps the compiler from moving accesses to the accumulators across this point, which would make it serialise wgmma.
template <class T, int MMAS, int COUNT>
DEVICE void fence_registers(T (&accumulators)[MMAS][COUNT]) {
#pragma unroll
  for (int i = 0; i < MMAS * COUNT; ++i) fence_register(accumulators[i / COUNT][i % COUNT]);
}
