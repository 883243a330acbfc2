// The headers of this folder are compiled into the library for the host, and by NVRTC into the kernels beside them.
// So they are plain C++14, and use only C's mathematical functions.
#pragma once

#ifdef __CUDACC_RTC__
#define HOST_DEVICE __device__ __forceinline__
#else
#include <math.h>
#define HOST_DEVICE inline
#endif

namespace ferrule {
namespace fragments {

template <class T>
HOST_DEVICE T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
HOST_DEVICE T greater(T a, T b) {
  return a < b ? b : a;
}
template <class T>
HOST_DEVICE T clamped(T value, T least, T most) {
  return lesser(greater(value, least), most);
}

#ifdef __CUDACC_RTC__
HOST_DEVICE float lesser(float a, float b) { return fminf(a, b); }
HOST_DEVICE float greater(float a, float b) { return fmaxf(a, b); }
HOST_DEVICE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
#else
/// A product that the GPU does not fuse with a sum, so that it rounds as the host does.
HOST_DEVICE float rounded_product(float a, float b) { return a * b; }
#endif

HOST_DEVICE bool is_finite(float value) { return fabsf(value) <= 3.4028234e38F; }

}  // namespace fragments
}  // namespace ferrule
