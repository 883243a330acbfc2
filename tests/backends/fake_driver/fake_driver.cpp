// A stand-in for NVIDIA's driver, for FERRULE_CUDA_DRIVER. Its memory is the host's and it runs no kernel, but it
// refuses the launches and tensor maps that a real one would. It reads these variables at each call:
//
//   FAKE_CUDA_ARCHITECTURE  90 by default      FAKE_CUDA_VERSION  13000 by default
//   FAKE_CUDA_MEMORY        bytes in all       FAKE_CUDA_FAIL     the name of a call that is to fail
//
// Streams, events, modules and graphs are on the heap, so that one which is lost or destroyed twice shows there.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ext/malloc_allocator.h>
#include <map>
#include <mutex>
#include <new>
#include <tuple>

namespace {

using Handle = void*;
constexpr int invalid_value = 1;

std::int64_t setting(const char* name, std::int64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtoll(text, nullptr, 10) : otherwise;
}
int architecture() { return static_cast<int>(setting("FAKE_CUDA_ARCHITECTURE", 90)); }
std::size_t total_memory() { return setting("FAKE_CUDA_MEMORY", std::int64_t{16} << 30); }
int shared_limit() {
  return (architecture() == 90 ? 227 : architecture() >= 80 ? 99 : architecture() == 75 ? 64 : 48) << 10;
}

/// The call that brings this to zero fails.
std::atomic<std::int64_t> countdown = 0;

int outcome(const char* call, bool valid = true) {
  if (--countdown == 0) return 999;
  const char* failing = std::getenv("FAKE_CUDA_FAIL");
  if (failing != nullptr && std::strcmp(failing, call) == 0) return 999;
  return valid ? 0 : invalid_value;
}

std::mutex mutex;
std::size_t used = 0;
/// From a reset until the context is next retained.
std::atomic<bool> is_context_gone = false;
std::atomic<std::uint64_t> resets = 0;
/// Kept clear of `operator new`, which tests make fail: a shortage on the host must not pass for a full GPU.
using Allocations = std::map<const char*, std::size_t, std::less<>,
                             __gnu_cxx::malloc_allocator<std::pair<const char* const, std::size_t>>>;
Allocations& allocations() {
  static auto& all = *new (std::nothrow) Allocations;
  return all;
}

std::pair<const char*, std::size_t> allocation_of(const void* address) {
  const std::lock_guard lock(mutex);
  auto found = allocations().upper_bound(static_cast<const char*>(address));
  if (found == allocations().begin()) return {};
  --found;
  return address < found->first + found->second ? std::pair<const char*, std::size_t>(*found)
                                                : std::pair<const char*, std::size_t>();
}

int make_handle(const char* call, Handle* handle) {
  const int result = outcome(call);
  *handle = result == 0 ? std::malloc(64) : nullptr;
  return result;
}

int lend_handle(const char* call, Handle* handle) {
  static char anything;
  *handle = &anything;
  return outcome(call);
}

bool is_valid_launch(const unsigned* grid, const unsigned* block, unsigned shared) {
  return grid[0] > 0 && grid[0] < 1U << 31 && grid[1] - 1 < 65535 && grid[2] - 1 < 65535 &&
         block[0] * block[1] * block[2] - 1 < 1024 && static_cast<int>(shared) <= shared_limit();
}

bool is_valid_map(int type, unsigned rank, const void* address, const std::uint64_t* extents,
                  const std::uint64_t* strides, unsigned inner_box, int swizzle) {
  const unsigned inner_bytes = inner_box * (type == 6 ? 2 : 4);
  bool valid = reinterpret_cast<std::uintptr_t>(address) % 16 == 0 && rank - 1 < 5 && inner_bytes % 16 == 0 &&
               (swizzle == 0 || inner_bytes <= 16U << swizzle);
  for (unsigned i = 0; i < rank; ++i) valid = valid && extents[i] - 1 < std::uint64_t{1} << 32;
  for (unsigned i = 0; i + 1 < rank; ++i) valid = valid && strides[i] % 16 == 0 && strides[i] < std::uint64_t{1} << 40;
  return valid;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
#define SUCCEEDS(name)                  \
  int name() { return outcome(#name); } \
  static_assert(true)
#define MAKES_HANDLE(name)                                        \
  int name(Handle* handle) { return make_handle(#name, handle); } \
  static_assert(true)
#define DESTROYS_HANDLE(name) \
  int name(Handle handle) {   \
    std::free(handle);        \
    return outcome(#name);    \
  }                           \
  static_assert(true)

extern "C" {
/// Gives what was left of the last one.
std::int64_t fake_cuda_set_countdown(std::int64_t calls) { return countdown.exchange(calls); }

SUCCEEDS(cuInit);
SUCCEEDS(cuCtxPopCurrent_v2);
SUCCEEDS(cuStreamSynchronize);
SUCCEEDS(cuStreamWaitEvent);
SUCCEEDS(cuStreamBeginCapture_v2);
SUCCEEDS(cuEventRecord);
SUCCEEDS(cuEventSynchronize);
SUCCEEDS(cuGraphLaunch);
SUCCEEDS(cuMemsetD32Async);
MAKES_HANDLE(cuStreamCreate);
MAKES_HANDLE(cuEventCreate);
MAKES_HANDLE(cuGraphInstantiate);
DESTROYS_HANDLE(cuStreamDestroy_v2);
DESTROYS_HANDLE(cuEventDestroy_v2);
DESTROYS_HANDLE(cuModuleUnload);
DESTROYS_HANDLE(cuGraphDestroy);
DESTROYS_HANDLE(cuGraphExecDestroy);

int cuDevicePrimaryCtxRetain(Handle* context) {
  is_context_gone = false;
  return lend_handle("cuDevicePrimaryCtxRetain", context);
}
int cuDevicePrimaryCtxReset_v2() {
  const std::lock_guard lock(mutex);
  for (const auto& [address, bytes] : allocations()) std::free(const_cast<char*>(address));
  allocations().clear();
  used = 0;
  ++resets;
  is_context_gone = true;
  return 0;
}
/// The real driver reads freed memory.
int cuCtxPushCurrent_v2() {
  if (is_context_gone) std::abort();
  return outcome("cuCtxPushCurrent_v2");
}
int cuModuleGetFunction(Handle* function) { return lend_handle("cuModuleGetFunction", function); }
/// Like the real driver, it does not survive the `exit` of a forked child.
int cuModuleLoadData(Handle* handle) {
  static const pid_t owner = getpid();
  [[maybe_unused]] static const int registered = std::atexit([] {
    if (getpid() != owner) std::abort();
  });
  return make_handle("cuModuleLoadData", handle);
}

int cuDriverGetVersion(int* version) {
  *version = static_cast<int>(setting("FAKE_CUDA_VERSION", 13000));
  return 0;
}
int cuGetErrorName(int result, const char** name) {
  *name = result == invalid_value ? "CUDA_ERROR_INVALID_VALUE" : "CUDA_ERROR_UNKNOWN";
  return 0;
}
int cuGetErrorString(int /*result*/, const char** text) {
  *text = "refused by the fake driver";
  return 0;
}
int cuDeviceGetCount(int* count) {
  *count = 1;
  return 0;
}
int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}
int cuDeviceGetName(char* name, int size) {
  std::snprintf(name, size, "fake GPU");
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute) {
  *value = attribute == 75   ? architecture() / 10
           : attribute == 76 ? architecture() % 10
           : attribute == 97 ? shared_limit()
                             : 132;
  return 0;
}
int cuCtxGetCurrent(Handle* context) {
  *context = nullptr;
  return 0;
}
int cuCtxGetDevice(int* device) {
  *device = 0;
  return 0;
}
int cuStreamIsCapturing(Handle /*stream*/, int* status) {
  *status = 0;
  return 0;
}
int cuStreamEndCapture(Handle /*stream*/, Handle* graph) { return make_handle("cuStreamEndCapture", graph); }
int cuEventElapsedTime(float* milliseconds) {
  *milliseconds = 1;
  return 0;
}
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks) {
  *blocks = 1;
  return 0;
}
int cuFuncSetAttribute(Handle /*function*/, int /*attribute*/, int value) {
  return outcome("cuFuncSetAttribute", value <= shared_limit());
}

int cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  const std::lock_guard lock(mutex);
  *total = total_memory();
  *free = *total - std::min(used, *total);
  return 0;
}
int cuMemAlloc_v2(void** address, std::size_t bytes) {
  const std::lock_guard lock(mutex);
  if (used + bytes > total_memory()) return 2;
  *address = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
  allocations()[static_cast<char*>(*address)] = bytes;
  used += bytes;
  return 0;
}
int cuMemFree_v2(void* address) {
  const std::lock_guard lock(mutex);
  used -= allocations().extract(static_cast<char*>(address)).mapped();
  std::free(address);
  return 0;
}
int cuMemHostAlloc(void** address, std::size_t bytes) {
  *address = std::malloc(bytes);
  return 0;
}
int cuMemFreeHost(void* address) {
  std::free(address);
  return 0;
}
int cuPointerGetAttribute(void* value, int attribute, const void* address) {
  constexpr int buffer_id = 7;
  if (attribute == buffer_id) {
    *static_cast<std::uint64_t*>(value) = reinterpret_cast<std::uintptr_t>(address) + resets;
  } else {
    *static_cast<unsigned*>(value) = 2;
  }
  return outcome("cuPointerGetAttribute", allocation_of(address).first != nullptr);
}
int cuMemGetAddressRange_v2(const void** base, std::size_t* size, const void* address) {
  std::tie(*base, *size) = allocation_of(address);
  return outcome("cuMemGetAddressRange_v2", *base != nullptr);
}
int cuMemcpyAsync(void* target, const void* source, std::size_t bytes) {
  std::memmove(target, source, bytes);
  return outcome("cuMemcpyAsync");
}

int cuLaunchKernel(Handle /*function*/, unsigned x, unsigned y, unsigned z, unsigned i, unsigned j, unsigned k,
                   unsigned shared) {
  return outcome("cuLaunchKernel", is_valid_launch(std::array{x, y, z}.data(), std::array{i, j, k}.data(), shared));
}
int cuLaunchKernelEx(const unsigned* config) {
  return outcome("cuLaunchKernel", is_valid_launch(config, config + 3, config[6]));
}

int cuTensorMapEncodeTiled(void* /*map*/, int type, unsigned rank, void* address, const std::uint64_t* extents,
                           const std::uint64_t* strides, const unsigned* box, const unsigned* /*steps*/,
                           int /*interleave*/, int swizzle) {
  const bool box_fits = std::all_of(box, box + rank, [](unsigned side) { return side - 1 < 256; });
  return outcome("cuTensorMapEncodeTiled",
                 box_fits && is_valid_map(type, rank, address, extents, strides, box[0], swizzle));
}
int cuTensorMapEncodeIm2col(void* /*map*/, int type, unsigned rank, void* address, const std::uint64_t* extents,
                            const std::uint64_t* strides, const int* lower, const int* upper, unsigned channels,
                            unsigned pixels, const unsigned* steps, int /*interleave*/, int swizzle) {
  const auto is_corner = [](int corner) { return corner >= -128 && corner < 128; };
  const bool fits = channels <= 256 && pixels <= 1024 && std::all_of(lower, lower + 2, is_corner) &&
                    std::all_of(upper, upper + 2, is_corner) &&
                    std::all_of(steps, steps + rank, [](unsigned step) { return step - 1 < 8; });
  return outcome("cuTensorMapEncodeIm2col",
                 fits && is_valid_map(type, rank, address, extents, strides, channels, swizzle));
}
}
// NOLINTEND(readability-identifier-naming)
