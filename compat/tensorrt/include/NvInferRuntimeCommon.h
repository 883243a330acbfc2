// Types that every part of the interface uses.
//
// The library's objects have no virtual methods but their destructors, so that a call on a null one can report
// why it is null. The library sees `detail::Extents`; only inline code sees `Dims`, whose width depends on the era.
#pragma once

#include <cstddef>
#include <cstdint>

#include "NvInferVersion.h"

#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#else
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
#endif
struct cudnnContext;
struct cublasContext;

#define TENSORRTAPI __attribute__((visibility("default")))

namespace nvinfer1 {

using AsciiChar = char;

enum class DataType : int32_t { kFLOAT, kHALF, kINT8, kINT32, kBOOL, kUINT8, kFP8, kBF16, kINT64 };
enum class TensorIOMode : int32_t { kNONE, kINPUT, kOUTPUT };
enum class TensorFormat : int32_t { kLINEAR, kNCHW = kLINEAR, kCHW2, kNC2HW2 = kCHW2, kHWC8, kNHWC8 = kHWC8 };
enum class OptProfileSelector : int32_t { kMIN, kOPT, kMAX };
enum class DimensionType : int32_t { kSPATIAL, kCHANNEL, kINDEX, kSEQUENCE };

class Dims32 {
 public:
  static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims;
  int32_t d[MAX_DIMS];
#if NV_TENSORRT_MAJOR < 7
  DimensionType type[MAX_DIMS];
#endif
};

class Dims64 {
 public:
  static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims;
  int64_t d[MAX_DIMS];
};

namespace detail {
using Extents = Dims64;
#if NV_TENSORRT_MAJOR >= 10
using Extent = int64_t;
#else
using Extent = int32_t;
#endif
}  // namespace detail

#if NV_TENSORRT_MAJOR >= 10
using Dims = Dims64;
#else
using Dims = Dims32;
#endif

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

#define FERRULE_TENSORRT_AXIS(name, index)    \
  detail::Extent& name() { return d[index]; } \
  detail::Extent name() const { return d[index]; }

class DimsHW : public Dims2 {
 public:
  using Dims2::Dims2;
  FERRULE_TENSORRT_AXIS(h, 0)
  FERRULE_TENSORRT_AXIS(w, 1)
};

class DimsCHW : public Dims3 {
 public:
  using Dims3::Dims3;
  FERRULE_TENSORRT_AXIS(c, 0)
  FERRULE_TENSORRT_AXIS(h, 1)
  FERRULE_TENSORRT_AXIS(w, 2)
};

class DimsNCHW : public Dims4 {
 public:
  using Dims4::Dims4;
  FERRULE_TENSORRT_AXIS(n, 0)
  FERRULE_TENSORRT_AXIS(c, 1)
  FERRULE_TENSORRT_AXIS(h, 2)
  FERRULE_TENSORRT_AXIS(w, 3)
};

#undef FERRULE_TENSORRT_AXIS

/// The values are copied when a layer takes them.
class Weights {
 public:
  DataType type;
  const void* values;
  int64_t count;
};

class ILogger;

namespace detail {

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

TENSORRTAPI void forgetLogger(ILogger* logger) noexcept;

/// What the objects that a program frees have in common. They may be freed in any order.
class TENSORRTAPI Object {
 public:
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object();
  void destroy() noexcept;

 protected:
  Object() = default;
};

}  // namespace detail

/// Objects may outlive their logger; their errors then go to standard error.
class ILogger {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };
  /// It is not `noexcept`, so that an override may be either.
  virtual void log(Severity severity, const char* message) = 0;
  ILogger() = default;
  ILogger(const ILogger&) = default;
  ILogger& operator=(const ILogger&) = default;
  virtual ~ILogger() { detail::forgetLogger(this); }
};

class TENSORRTAPI IHostMemory : public detail::Object {
 public:
  void* data() const noexcept;
  std::size_t size() const noexcept;
  DataType type() const noexcept { return DataType::kINT8; }

 protected:
  IHostMemory() = default;
};

}  // namespace nvinfer1

static inline int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
