// Warp-level matrix products, from sm_75.
#pragma once

#include "codes.cuh"

/// 16 x 8 sums += a (16 x 16 halves) times b.
DEVICE void multiply_halves(float* sums, const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#elif __CUDA_ARCH__ >= 750
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(i == 0 ? b0 : b1));
  }
#endif
}

/// The mma.sync for these operands: 16 x 8 accumulators += A, which has 32 bytes of K, times B. `prepare` is applied
/// once to each fragment of A.
template <class A, class B>
struct MmaSync;

struct TakesOperandsAsTheyAre {
  static DEVICE void prepare(u32 (&)[4]) {}
};

#if __CUDA_ARCH__ >= 800
#define MMA_SYNC(shape_and_types, kind)                                                                      \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : kind(d[0]), kind(d[1]), kind(d[2]), kind(d[3])                                                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#define INTEGER_MMA_SYNC(types) MMA_SYNC("m16n8k32.row.col.s32." types ".s32", "+r")
#else
// Turing's instruction has 8 rows and 16 bytes of K.
#define INTEGER_MMA_SYNC(types)                                                                                  \
  _Pragma("unroll") for (int i = 0; i < 4; ++i) asm("mma.sync.aligned.m8n8k16.row.col.s32." types                \
                                                    ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+r"(d[i % 2 * 2]), \
                                                    "+r"(d[i % 2 * 2 + 1]) : "r"(a[i]), "r"(i < 2 ? b0 : b1))
#endif

#define DEFINE_MMA_SYNC(A, B, Accumulator, instruction)                                        \
  template <>                                                                                  \
  struct MmaSync<A, B> : TakesOperandsAsTheyAre {                                              \
    static DEVICE void run(Accumulator* d, const u32 (&a)[4], u32 b0, u32 b1) { instruction; } \
  }

DEFINE_MMA_SYNC(f16, f16, float, multiply_halves(d, a, b0, b1));
DEFINE_MMA_SYNC(i8, i8, i32, INTEGER_MMA_SYNC("s8.s8"));
DEFINE_MMA_SYNC(u8, i8, i32, INTEGER_MMA_SYNC("u8.s8"));

#if __CUDA_ARCH__ >= 800
DEFINE_MMA_SYNC(bf16, bf16, float, MMA_SYNC("m16n8k16.row.col.f32.bf16.bf16.f32", "+f"));
// These need sm_89 and NVRTC 12.4.
DEFINE_MMA_SYNC(e4m3, e4m3, float, MMA_SYNC("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f"));
DEFINE_MMA_SYNC(e4m3, e5m2, float, MMA_SYNC("m16n8k32.row.col.f32.e4m3.e5m2.f32", "+f"));
DEFINE_MMA_SYNC(e5m2, e4m3, float, MMA_SYNC("m16n8k32.row.col.f32.e5m2.e4m3.f32", "+f"));
DEFINE_MMA_SYNC(e5m2, e5m2, float, MMA_SYNC("m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f"));

/// TF32.
template <>
struct MmaSync<f32, f32> {
  /// The tensor cores cut a float short; half a unit added first makes that a rounding.
  static DEVICE void prepare(u32 (&a)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) a[i] += (a[i] & 0x7F800000) != 0x7F800000 ? 0x1000 : 0;
  }
  static DEVICE void run(float* d, const u32 (&a)[4], u32 b0, u32 b1) {
    MMA_SYNC("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  }
};
#endif

/// A GEMM's MmaSync, whose sums are promoted if it asks for that.
template <class Config>
DEVICE void mma_sync(typename Config::Accumulator* d, const u32 (&a)[4], u32 b0, u32 b1) {
  typedef MmaSync<typename Config::A, typename Config::B> Instruction;
  if (Config::promoted_slices == 0) return Instruction::run(d, a, b0, b1);
  typename Config::Accumulator partial[4] = {};
  Instruction::run(partial, a, b0, b1);
#pragma unroll
  for (int i = 0; i < 4; ++i) d[i] += partial[i];
}

DEVICE u32 shared_address(const void* pointer) {
  u32 address;
  asm("{ .reg .u64 t; cvta.to.shared.u64 t, %1; cvt.u32.u64 %0, t; }" : "=r"(address) : "l"(pointer));
  return address;
}

/// Four 8 x 16-byte matrices. Lane i gives the address of row i % 8 of matrix i / 8.
DEVICE void load_matrices(u32 (&words)[4], u32 address) {
#if __CUDA_ARCH__ >= 750
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
#endif
}

#if __CUDA_ARCH__ >= 800
/// Starts to fill 16 bytes of shared memory with `bytes` from `source` and then zeros.
DEVICE void start_copy(u32 target, const void* source, u32 bytes = 16) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(bytes) : "memory");
}
/// A predicate, unlike a branch, lets the assembler spread the copies and their addresses among the MMAs.
DEVICE void start_copy_if(bool wanted, u32 target, const void* source, u32 bytes) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], 16, %2; }" ::"r"(target),
               "l"(source), "r"(bytes), "r"((u32)wanted)
               : "memory");
}
/// `start_copy` through L1, for what a multiprocessor reads again.
DEVICE void start_cached_copy(u32 target, const void* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(target), "l"(source) : "memory");
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING>
DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
#endif
