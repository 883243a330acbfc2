// Types that every part of the interface uses.
//
// The library's objects have no virtual methods but their destructors, so that a call on a null one can report why it
// is null. The methods that programs override are not `noexcept`, so that an override may be either.
#pragma once

#include <cstddef>
#include <cstdint>

#include "NvInferLegacyDims.h"

#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#else
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
#endif
struct cudnnContext;
struct cublasContext;

#define TENSORRTAPI __attribute__((visibility("default")))
#define TRTNOEXCEPT
#define _TENSORRT_FINAL final
#define _TENSORRT_OVERRIDE override
#define TRT_DEPRECATED
#define TRT_DEPRECATED_API TENSORRTAPI
#define TRT_DEPRECATED_BECAUSE(reason)
#define TRT_DEPRECATED_ENUM
#define TRT_NODISCARD
#define TRT_NODISCARD_BECAUSE(reason)

/// A setter and a getter for a number, an enumerator or a pointer that a `detail::Object` keeps.
#define FERRULE_OPTION(Name, Type, initial)                                        \
  bool set##Name(Type value) noexcept { return keep(#Name, 0, (int64_t)(value)); } \
  Type get##Name() const noexcept { return (Type)(kept(#Name, 0, (int64_t)(initial))); }
/// The same for a text.
#define FERRULE_TEXT_OPTION(Name, initial)                                    \
  bool set##Name(const char* text) noexcept { return keepText(#Name, text); } \
  const char* get##Name() const noexcept { return keptText(#Name, initial); }
/// A mask with a bit for each enumerator, as in setFlags, setFlag, clearFlag and getFlag.
#define FERRULE_FLAGS_OPTION(Name, Type)                                                                   \
  FERRULE_OPTION(Name##s, uint32_t, 0)                                                                     \
  bool set##Name(Type flag) noexcept { return set##Name##s(get##Name##s() | 1U << (int32_t)(flag)); }      \
  bool clear##Name(Type flag) noexcept { return set##Name##s(get##Name##s() & ~(1U << (int32_t)(flag))); } \
  bool get##Name(Type flag) const noexcept { return (get##Name##s() >> (int32_t)(flag) & 1U) != 0; }

namespace nvinfer1 {

using char_t = char;
using AsciiChar = char;
using InterfaceKind = const char*;

/// The values are copied when a layer takes them.
class Weights {
 public:
  DataType type;
  const void* values;
  int64_t count;
};

class InterfaceInfo {
 public:
  InterfaceKind kind;
  int32_t major;
  int32_t minor;
};

class IVersionedInterface {
 public:
  virtual APILanguage getAPILanguage() const { return APILanguage::kCPP; }
  virtual InterfaceInfo getInterfaceInfo() const { return InterfaceInfo{"", 1, 0}; }
  virtual ~IVersionedInterface() = default;
};

/// While an object has one, that object's errors go to it and not to the logger.
class IErrorRecorder : public IVersionedInterface {
 public:
  using ErrorDesc = const char*;
  using RefCount = int32_t;
  static constexpr std::size_t kMAX_DESC_LENGTH = 127;

  virtual int32_t getNbErrors() const = 0;
  virtual ErrorCode getErrorCode(int32_t index) const = 0;
  virtual ErrorDesc getErrorDesc(int32_t index) const = 0;
  virtual bool hasOverflowed() const = 0;
  virtual void clear() = 0;
  virtual bool reportError(ErrorCode code, ErrorDesc description) = 0;
  virtual RefCount incRefCount() = 0;
  virtual RefCount decRefCount() = 0;
};

/// Gives the GPU memory of the engines that a builder or a runtime makes, and of their contexts.
class IGpuAllocator : public IVersionedInterface {
 public:
  virtual void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) = 0;
  virtual void* reallocate(void*, uint64_t, uint64_t) { return nullptr; }
  virtual void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t) {
    return allocate(size, alignment, flags);
  }
  virtual bool deallocateAsync(void* memory, cudaStream_t) { return deallocate(memory); }
#if NV_TENSORRT_MAJOR >= 10
  virtual bool deallocate(void* memory) = 0;
#else
  virtual bool deallocate(void* memory) { return free(memory), true; }
  virtual void free(void*) {}
#endif
};

class IGpuAsyncAllocator : public IGpuAllocator {
 public:
  void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t stream) override = 0;
  bool deallocateAsync(void* memory, cudaStream_t stream) override = 0;
  void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) override {
    return allocateAsync(size, alignment, flags, nullptr);
  }
  bool deallocate(void* memory) override { return deallocateAsync(memory, nullptr); }
};

class ILogger;

namespace detail {

TENSORRTAPI void forgetLogger(ILogger* logger) noexcept;

/// What the library's objects have in common. Those that a program frees may be freed in any order.
class TENSORRTAPI Object {
 public:
  Object();
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object();
  void destroy() noexcept;

  /// The objects that this one makes later have it too.
  void setErrorRecorder(IErrorRecorder* recorder) noexcept;
  IErrorRecorder* getErrorRecorder() const noexcept;
  ILogger* getLogger() const noexcept;

  /// For the library.
  struct Common;
  Common* const common;

 protected:
  /// Settings go by a name and a number.
  bool keep(const char* name, int64_t index, int64_t value) noexcept;
  int64_t kept(const char* name, int64_t index, int64_t otherwise) const noexcept;
  bool keepText(const char* name, const char* text) noexcept;
  const char* keptText(const char* name, const char* otherwise) const noexcept;
  /// Warns that this call has no effect, and gives true.
  bool ignore(const char* call, const char* consequence) const noexcept;
  /// Reports that Ferrule cannot do what this call asks, and gives false.
  bool refuse(const char* call, const char* remedy) const noexcept;
};

}  // namespace detail

/// Objects may outlive their logger; their errors then go to standard error.
class ILogger : public IVersionedInterface {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };
  virtual void log(Severity severity, const char* message) = 0;
  ILogger() = default;
  ILogger(const ILogger&) = default;
  ILogger& operator=(const ILogger&) = default;
  ~ILogger() override { detail::forgetLogger(this); }
};

template <>
constexpr int32_t EnumMax<ILogger::Severity>() noexcept {
  return 5;
}

class ILoggerFinder : public IVersionedInterface {
 public:
  virtual ILogger* findLogger() = 0;
};

namespace detail {
TENSORRTAPI void* bytesOf(const Object* memory) noexcept;
TENSORRTAPI std::size_t lengthOf(const Object* memory) noexcept;
/// The logger that was last given to the library.
TENSORRTAPI ILogger* lastLogger() noexcept;
}  // namespace detail

/// Programs of releases 6 and 7 derive from it. Both forms have the same virtual table.
class TENSORRTAPI IHostMemory : public detail::Object {
 public:
#if NV_TENSORRT_MAJOR == 6 || NV_TENSORRT_MAJOR == 7
  virtual void* data() const = 0;
  virtual std::size_t size() const = 0;
  virtual DataType type() const = 0;
  virtual void destroy() = 0;
#else
  void* data() const noexcept { return detail::bytesOf(this); }
  std::size_t size() const noexcept { return detail::lengthOf(this); }
  DataType type() const noexcept { return DataType::kINT8; }

 private:
  virtual void* virtualData() const = 0;
  virtual std::size_t virtualSize() const = 0;
  virtual DataType virtualType() const = 0;
  virtual void virtualDestroy() = 0;
#endif
};

static inline ILogger* getLogger() noexcept { return detail::lastLogger(); }

}  // namespace nvinfer1

static inline int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
static inline int32_t getInferLibMajorVersion() noexcept { return NV_TENSORRT_MAJOR; }
static inline int32_t getInferLibMinorVersion() noexcept { return NV_TENSORRT_MINOR; }
static inline int32_t getInferLibPatchVersion() noexcept { return NV_TENSORRT_PATCH; }
static inline int32_t getInferLibBuildVersion() noexcept { return NV_TENSORRT_BUILD; }
using nvinfer1::getLogger;
