// More ways of moving data to the tensor cores than mma.cuh has. Lane 4 * g + q of a warp holds, of an 8 x 8 matrix,
// row g and columns 2 * q and 2 * q + 1.
#pragma once

#include "mma.cuh"

/// `multiply_halves` onto `start`, which saves copying that into the sums.
DEVICE void multiply_onto(float* sums, const u32 (&a)[4], u32 b0, u32 b1, const Vector<float, 4>& start) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%10, %11, %12, %13};"
      : "=f"(sums[0]), "=f"(sums[1]), "=f"(sums[2]), "=f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "f"(start.at[0]), "f"(start.at[1]),
        "f"(start.at[2]), "f"(start.at[3]));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] = start.at[i];
  multiply_halves(sums, a, b0, b1);
#endif
}

/// An MmaSync of codes of type T and int8 weights with only 16 bytes of K: A's rows g and g + 8, and B.
template <class T>
DEVICE void multiply_short(i32* sums, u32 upper, u32 lower, u32 b) {
#if __CUDA_ARCH__ >= 800
#define SHORT_MMA(type)                                                      \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.s32." type                 \
               ".s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
               : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])  \
               : "r"(upper), "r"(lower), "r"(b))
#else
#define SHORT_MMA(type)                                                                                           \
  _Pragma("unroll") for (int i = 0; i < 2; ++i) asm volatile(                                                     \
      "mma.sync.aligned.m8n8k16.row.col.s32." type ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+r"(sums[2 * i]), \
      "+r"(sums[2 * i + 1]) : "r"(i == 0 ? upper : lower), "r"(b))
#endif
  if ((T)-1 < 0) {
    SHORT_MMA("s8");
  } else {
    SHORT_MMA("u8");
  }
}

/// `load_matrices` for two, whose addresses the first 16 lanes give.
DEVICE void load_two_matrices(u32& first, u32& second, u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(first), "=r"(second)
               : "r"(address)
               : "memory");
}

/// `load_matrices`, with each matrix transposed.
DEVICE void load_transposed(u32 (&to)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

/// Starts to copy 16 bytes to shared memory, or zeros if they are not `wanted`. Before sm_80 it also finishes.
template <bool through_l1 = false>
DEVICE void stage_bytes(u32 target, const void* source, bool wanted = true) {
#if __CUDA_ARCH__ >= 800
  if (through_l1 && wanted) return start_cached_copy(target, source);
  start_copy(target, source, wanted ? 16 : 0);
#else
  Vector<u32, 4> words = {};
  if (wanted) words = *(const Vector<u32, 4>*)source;
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(target), "r"(words.at[0]), "r"(words.at[1]),
               "r"(words.at[2]), "r"(words.at[3])
               : "memory");
#endif
}
/// Waits for this thread's copies.
DEVICE void finish_staging() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/// The same place in the shared memory of block `rank` of the cluster, which is this block before sm_90.
template <class T>
DEVICE T* in_cluster(T* pointer, u32 rank) {
#if __CUDA_ARCH__ >= 900
  asm("mapa.u64 %0, %0, %1;" : "+l"(pointer) : "r"(rank));
#endif
  return pointer;
}
/// A barrier for all threads of the cluster, which orders their accesses too.
DEVICE void meet_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}
