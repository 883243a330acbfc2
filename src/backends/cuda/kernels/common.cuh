// Types and conventions of every kernel. Plain C++14 for sm_50 and later, with no header of NVIDIA's.
#pragma once

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

#define DEVICE __device__ __forceinline__

// NVRTC parses and instantiates under one lock, which bounds a build on many cores. This spares it a dead branch.
#if __cplusplus >= 201703L
#define STATIC_IF if constexpr
#else
#define STATIC_IF if
#endif

DEVICE float to_float(float value) { return value; }
DEVICE float to_float(f16 value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}
DEVICE void assign(float& target, float value) { target = value; }
DEVICE void assign(f16& target, float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(target.bits) : "f"(value)); }

/// Two floats as the halves of a word, `low` at the lower address.
DEVICE u32 pack_halves(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  f16 a, b;
  assign(a, low), assign(b, high);
  return a.bits | (u32)b.bits << 16;
#endif
}
DEVICE float low_half(u32 pair) { return to_float(f16{(u16)pair}); }
DEVICE float high_half(u32 pair) { return to_float(f16{(u16)(pair >> 16)}); }

template <class To, class From>
DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "a cast keeps every bit");
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

/// N neighbouring elements that move in one access.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T at[N];
};

// A kernel may start while the one before it still runs. So it calls `let_next_start` first of all, and each of
// its threads calls `wait_for_previous` before it reads or writes anything but constants, and before it returns.
// Memory that is read after the wait must not be read through __ldg or a `const __restrict__` pointer, whose loads
// the compiler may move ahead of it.
DEVICE void let_next_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
DEVICE void wait_for_previous() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Divides numbers below 2^31 with a multiplication. Mirrors `Divisor` in divisor.hpp.
struct Divisor {
  u32 value, multiplier, shift;
  DEVICE u32 quotient(u32 number) const { return (__umulhi(number, multiplier) + number) >> shift; }
  /// Leaves the quotient in `number`, and returns the remainder.
  DEVICE u32 peel(u32& number) const {
    const u32 whole = quotient(number), rest = number - whole * value;
    number = whole;
    return rest;
  }
};

/// A run of memory. Mirrors `Span` in kernel.hpp.
struct Span {
  const char* data;
  i64 bytes;
};

struct Status {
  volatile i64* words;
  i64 step;
  /// The kernel goes on without touching that element, and the run fails when it is waited for.
  DEVICE void bad_index(i64 index, i64 extent) const { words[1] = index, words[2] = extent, words[0] = step + 1; }
};
