// Shapes. The library sees `detail::Extents`; only inline code sees `Dims`, whose layout depends on the release.
#pragma once

#include "NvInferEnums.h"

namespace nvinfer1 {

class Dims32 {
 public:
  static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims;
  int32_t d[MAX_DIMS];
#if NV_TENSORRT_MAJOR < 8
  DimensionType type[MAX_DIMS];
#endif
};

class Dims64 {
 public:
  static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims;
  int64_t d[MAX_DIMS];
};

#if NV_TENSORRT_MAJOR >= 10
using Dims = Dims64;
#else
using Dims = Dims32;
#endif

namespace detail {

using Extents = Dims64;
using Extent = decltype(+Dims().d[0]);

template <class To, class From>
To convert(const From& from) {
  To to = To();
  to.nbDims = from.nbDims;
  for (int32_t i = 0; i < from.nbDims && i < 8; ++i) to.d[i] = static_cast<decltype(+to.d[0])>(from.d[i]);
  return to;
}

template <class From>
Extents widen(const From& dims) {
  return convert<Extents>(dims);
}

}  // namespace detail

class Dims2 : public Dims {
 public:
  Dims2() : Dims2(0, 0) {}
  Dims2(detail::Extent d0, detail::Extent d1) : Dims() { nbDims = 2, d[0] = d0, d[1] = d1; }
};

class Dims3 : public Dims2 {
 public:
  Dims3() : Dims3(0, 0, 0) {}
  Dims3(detail::Extent d0, detail::Extent d1, detail::Extent d2) : Dims2(d0, d1) { nbDims = 3, d[2] = d2; }
};

class Dims4 : public Dims3 {
 public:
  Dims4() : Dims4(0, 0, 0, 0) {}
  Dims4(detail::Extent d0, detail::Extent d1, detail::Extent d2, detail::Extent d3) : Dims3(d0, d1, d2) {
    nbDims = 4, d[3] = d3;
  }
};

#define FERRULE_AXIS(name, index)             \
  detail::Extent& name() { return d[index]; } \
  detail::Extent name() const { return d[index]; }

class DimsHW : public Dims2 {
 public:
  using Dims2::Dims2;
  FERRULE_AXIS(h, 0)
  FERRULE_AXIS(w, 1)
};

class DimsCHW : public Dims3 {
 public:
  using Dims3::Dims3;
  FERRULE_AXIS(c, 0)
  FERRULE_AXIS(h, 1)
  FERRULE_AXIS(w, 2)
};

class DimsNCHW : public Dims4 {
 public:
  using Dims4::Dims4;
  FERRULE_AXIS(n, 0)
  FERRULE_AXIS(c, 1)
  FERRULE_AXIS(h, 2)
  FERRULE_AXIS(w, 3)
};

#undef FERRULE_AXIS

}  // namespace nvinfer1
