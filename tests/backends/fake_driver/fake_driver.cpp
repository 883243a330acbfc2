// A stand-in for NVIDIA's driver, for FERRULE_CUDA_DRIVER. Its memory is the host's and it runs no kernel, but it
// refuses the launches and tensor maps that a real one would. It reads these variables at each call:
//
//   FAKE_CUDA_ARCHITECTURE  90 by default      FAKE_CUDA_VERSION  13000 by default
//   FAKE_CUDA_MEMORY        bytes in all       FAKE_CUDA_FAIL     the name of a call that is to fail
//   FAKE_CUDA_DEVICES       1 by default, or 2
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

#include "shared.hpp"

namespace {

constexpr int context_is_destroyed = 709;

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

/// Each device's primary context, which is its address.
struct Primary {
  /// Since it was last reset.
  std::atomic<int> retains = 0;
};
std::array<Primary, 2> primaries;
thread_local std::array<Primary*, 8> context_stack{};
thread_local std::size_t context_top = 0;

Primary* current() { return context_stack.at(context_top); }
bool is_uninitialised() { return current() != nullptr && current()->retains == 0; }
int current_device() { return current() != nullptr ? static_cast<int>(current() - primaries.data()) : 0; }

std::mutex mutex;
std::size_t used = 0;
std::atomic<std::uint64_t> resets = 0;
std::atomic<void*> last_pinned = nullptr;
struct Allocation {
  const char* base = nullptr;
  std::size_t bytes = 0;
  /// -1 for pinned host memory.
  int device = 0;
};
/// Kept clear of `operator new`, which tests make fail: a shortage on the host must not pass for a full GPU.
using Allocations = std::map<const char*, Allocation, std::less<>,
                             __gnu_cxx::malloc_allocator<std::pair<const char* const, Allocation>>>;
Allocations& allocations() {
  static auto& all = *new (std::nothrow) Allocations;
  return all;
}

Allocation allocation_of(const void* address) {
  const std::lock_guard lock(mutex);
  auto found = allocations().upper_bound(static_cast<const char*>(address));
  if (found == allocations().begin()) return {};
  --found;
  return address < found->first + found->second.bytes ? found->second : Allocation();
}

int allocate(void** address, std::size_t bytes, int device) {
  if (is_uninitialised()) return context_is_destroyed;
  if (const int result = disturb_capture(); result != 0) return result;
  const std::lock_guard lock(mutex);
  if (device >= 0 && used + bytes > total_memory()) return 2;
  auto* const base = static_cast<char*>(std::aligned_alloc(256, (bytes + 255) / 256 * 256));
  allocations()[base] = {base, bytes, device};
  used += device >= 0 ? bytes : 0;
  *address = base;
  return 0;
}

int release(void* address) {
  if (const int result = disturb_capture(); result != 0) return result;
  const std::lock_guard lock(mutex);
  const Allocation allocation = allocations().extract(static_cast<char*>(address)).mapped();
  used -= allocation.device >= 0 ? allocation.bytes : 0;
  std::free(address);
  return 0;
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
  const unsigned inner_bytes = inner_box * (type == 0 ? 1 : type == 6 ? 2 : 4);
  bool valid = reinterpret_cast<std::uintptr_t>(address) % 16 == 0 && rank - 1 < 5 && inner_bytes % 16 == 0 &&
               (swizzle == 0 || inner_bytes <= 16U << swizzle);
  for (unsigned i = 0; i < rank; ++i) valid = valid && extents[i] - 1 < std::uint64_t{1} << 32;
  for (unsigned i = 0; i + 1 < rank; ++i) valid = valid && strides[i] % 16 == 0 && strides[i] < std::uint64_t{1} << 40;
  return valid;
}

}  // namespace

int outcome(const char* call, bool valid) {
  if (--countdown == 0) return 999;
  const char* failing = std::getenv("FAKE_CUDA_FAIL");
  if (failing != nullptr && std::strcmp(failing, call) == 0) return 999;
  return valid ? 0 : invalid_value;
}

int make_handle(const char* call, Handle* handle) {
  const int result = outcome(call);
  *handle = result == 0 ? std::malloc(64) : nullptr;
  return result;
}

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
MAKES_HANDLE(cuStreamCreate);
MAKES_HANDLE(cuStreamCreateWithPriority);
MAKES_HANDLE(cuEventCreate);
MAKES_HANDLE(cuGraphInstantiate);
DESTROYS_HANDLE(cuStreamDestroy_v2);
DESTROYS_HANDLE(cuEventDestroy_v2);
DESTROYS_HANDLE(cuModuleUnload);
DESTROYS_HANDLE(cuGraphExecDestroy);

int cuDevicePrimaryCtxRetain(Handle* context, int device) {
  ++primaries.at(device).retains;
  *context = &primaries.at(device);
  return outcome("cuDevicePrimaryCtxRetain");
}
int cuDevicePrimaryCtxRelease(int device) {
  --primaries.at(device).retains;
  return 0;
}
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = primaries.at(device).retains > 0 ? 1 : 0;
  return 0;
}
/// As cudaSetDevice before CUDA 12: makes the primary context current, and does not initialise it.
void fake_cuda_set_device(int device) { context_stack.at(context_top) = &primaries.at(device); }
int cuDevicePrimaryCtxReset_v2() {
  const std::lock_guard lock(mutex);
  for (const auto& [address, allocation] : allocations()) std::free(const_cast<char*>(address));
  allocations().clear();
  used = 0;
  ++resets;
  for (Primary& primary : primaries) primary.retains = 0;
  return 0;
}
/// The real driver reads freed memory.
int cuCtxPushCurrent_v2(Handle context) {
  if (static_cast<Primary*>(context)->retains == 0) std::abort();
  const int result = outcome("cuCtxPushCurrent_v2");
  if (result == 0) context_stack.at(++context_top) = static_cast<Primary*>(context);
  return result;
}
int cuCtxPopCurrent_v2(Handle* context) {
  *context = context_stack.at(context_top--);
  return outcome("cuCtxPopCurrent_v2");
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
  *count = static_cast<int>(setting("FAKE_CUDA_DEVICES", 1));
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
  *context = current();
  return 0;
}
int cuCtxGetDevice(int* device) {
  *device = current_device();
  return outcome("cuCtxGetDevice", !is_uninitialised() || setting("FAKE_CUDA_VERSION", 13000) < 11000);
}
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
  if (is_uninitialised()) return context_is_destroyed;
  const std::lock_guard lock(mutex);
  *total = total_memory();
  *free = *total - std::min(used, *total);
  return 0;
}
int cuMemAlloc_v2(void** address, std::size_t bytes) { return allocate(address, bytes, current_device()); }
int cuMemFree_v2(void* address) { return release(address); }
int cuMemHostAlloc(void** address, std::size_t bytes) {
  const int result = allocate(address, bytes, -1);
  last_pinned = *address;
  return result;
}
void* fake_cuda_last_pinned() { return last_pinned; }
int cuMemFreeHost(void* address) { return release(address); }
int cuPointerGetAttribute(void* value, int attribute, const void* address) {
  constexpr int buffer_id = 7;
  constexpr int is_managed = 8;
  constexpr int device_ordinal = 9;
  const Allocation allocation = allocation_of(address);
  if (attribute == buffer_id) {
    *static_cast<std::uint64_t*>(value) = reinterpret_cast<std::uintptr_t>(address) + resets;
  } else {
    const int memory_type = allocation.device >= 0 ? 2 : 1;
    *static_cast<int*>(value) = attribute == device_ordinal ? allocation.device
                                : attribute == is_managed   ? 0
                                                            : memory_type;
  }
  return outcome("cuPointerGetAttribute", allocation.base != nullptr);
}
int cuMemGetAddressRange_v2(const void** base, std::size_t* size, const void* address) {
  const Allocation allocation = allocation_of(address);
  *base = allocation.base;
  *size = allocation.bytes;
  return outcome("cuMemGetAddressRange_v2", *base != nullptr);
}
int cuMemcpyAsync(void* target, const void* source, std::size_t bytes, Handle stream) {
  std::memmove(target, source, bytes);
  return add_work("cuMemcpyAsync", stream);
}

int cuLaunchKernel(Handle /*function*/, unsigned x, unsigned y, unsigned z, unsigned i, unsigned j, unsigned k,
                   unsigned shared, Handle stream) {
  return add_work("cuLaunchKernel", stream,
                  is_valid_launch(std::array{x, y, z}.data(), std::array{i, j, k}.data(), shared));
}
int cuLaunchKernelEx(const unsigned* config) {
  Handle stream = nullptr;
  std::memcpy(static_cast<void*>(&stream), config + 8, sizeof stream);
  return add_work("cuLaunchKernel", stream, is_valid_launch(config, config + 3, config[6]));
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
  const auto is_corner = [most = rank == 5 ? 16 : 128](int corner) { return corner >= -most && corner < most; };
  const bool fits = channels <= 256 && pixels <= 1024 && std::all_of(lower, lower + rank - 2, is_corner) &&
                    std::all_of(upper, upper + rank - 2, is_corner) &&
                    std::all_of(steps, steps + rank, [](unsigned step) { return step - 1 < 8; });
  return outcome("cuTensorMapEncodeIm2col",
                 fits && is_valid_map(type, rank, address, extents, strides, channels, swizzle));
}
}
// NOLINTEND(readability-identifier-naming)
