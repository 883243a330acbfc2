// The few calls of NVIDIA's driver that Ferrule uses, declared here so that building needs no CUDA.
// A test checks them against cuda.h where that is installed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace ferrule::cuda {

using Result = int;
/// A context, stream, event, module, function or graph.
using Handle = void*;

struct alignas(64) TensorMap {
  std::array<std::uint64_t, 16> words;
};

struct LaunchAttribute {
  int id = 0;
  alignas(8) std::array<unsigned, 16> value{};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

/// The first version, which every driver takes.
struct KernelNode {
  Handle function;
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  void** arguments;
  void** extra;
};

/// Values of the driver's enumerations, under its own names less the prefix.
namespace cu {
inline constexpr Result error_invalid_value = 1;
inline constexpr Result error_out_of_memory = 2;
inline constexpr Result error_no_device = 100;
inline constexpr Result error_not_ready = 600;
inline constexpr int device_attribute_multiprocessor_count = 16;
inline constexpr int device_attribute_l2_cache_size = 38;
inline constexpr int device_attribute_compute_capability_major = 75;
inline constexpr int device_attribute_compute_capability_minor = 76;
inline constexpr int device_attribute_max_shared_memory_per_block_optin = 97;
inline constexpr int func_attribute_max_dynamic_shared_size_bytes = 8;
inline constexpr int launch_attribute_programmatic_stream_serialization = 6;
inline constexpr int pointer_attribute_memory_type = 2;
inline constexpr int pointer_attribute_buffer_id = 7;
inline constexpr int pointer_attribute_is_managed = 8;
inline constexpr int pointer_attribute_device_ordinal = 9;
inline constexpr int pointer_attribute_is_legacy_cuda_ipc_capable = 10;
inline constexpr unsigned memorytype_device = 2;
inline constexpr int stream_capture_mode_relaxed = 2;
inline constexpr unsigned user_object_no_destructor_sync = 1;
inline constexpr unsigned graph_user_object_move = 1;
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned event_disable_timing = 2;
inline constexpr unsigned memhostalloc_devicemap = 2;
inline constexpr int tensor_map_data_type_uint8 = 0;
inline constexpr int tensor_map_data_type_float16 = 6;
inline constexpr int tensor_map_data_type_float32 = 7;
inline constexpr int tensor_map_data_type_tfloat32 = 11;
inline constexpr int tensor_map_l2_promotion_l2_128b = 2;
}  // namespace cu

/// cudaStreamPerThread: this one handle means another stream on each thread.
inline Handle per_thread_stream() { return reinterpret_cast<Handle>(2); }  // NOLINT(performance-no-int-to-ptr)

// CALL(member, symbol, parameters...). A device address is declared as a pointer, which is passed in the same way.
#define FERRULE_DRIVER_CALLS(CALL)                                                                                   \
  CALL(init, cuInit, unsigned)                                                                                       \
  CALL(version, cuDriverGetVersion, int*)                                                                            \
  CALL(error_name, cuGetErrorName, Result, const char**)                                                             \
  CALL(error_text, cuGetErrorString, Result, const char**)                                                           \
  CALL(device_count, cuDeviceGetCount, int*)                                                                         \
  CALL(device, cuDeviceGet, int*, int)                                                                               \
  CALL(device_name, cuDeviceGetName, char*, int, int)                                                                \
  CALL(device_attribute, cuDeviceGetAttribute, int*, int, int)                                                       \
  CALL(retain_primary_context, cuDevicePrimaryCtxRetain, Handle*, int)                                               \
  CALL(release_primary_context, cuDevicePrimaryCtxRelease, int)                                                      \
  CALL(primary_context_state, cuDevicePrimaryCtxGetState, int, unsigned*, int*)                                      \
  CALL(current_context, cuCtxGetCurrent, Handle*)                                                                    \
  CALL(context_device, cuCtxGetDevice, int*)                                                                         \
  CALL(push_context, cuCtxPushCurrent_v2, Handle)                                                                    \
  CALL(pop_context, cuCtxPopCurrent_v2, Handle*)                                                                     \
  CALL(memory_info, cuMemGetInfo_v2, std::size_t*, std::size_t*)                                                     \
  CALL(allocate, cuMemAlloc_v2, void**, std::size_t)                                                                 \
  CALL(free, cuMemFree_v2, void*)                                                                                    \
  CALL(allocate_host, cuMemHostAlloc, void**, std::size_t, unsigned)                                                 \
  CALL(free_host, cuMemFreeHost, void*)                                                                              \
  CALL(pointer_attribute, cuPointerGetAttribute, void*, int, const void*)                                            \
  CALL(address_range, cuMemGetAddressRange_v2, void**, std::size_t*, const void*)                                    \
  CALL(copy, cuMemcpyAsync, void*, const void*, std::size_t, Handle)                                                 \
  CALL(fill, cuMemsetD32Async, void*, unsigned, std::size_t, Handle)                                                 \
  CALL(create_stream, cuStreamCreateWithPriority, Handle*, unsigned, int)                                            \
  CALL(destroy_stream, cuStreamDestroy_v2, Handle)                                                                   \
  CALL(wait_for_context, cuCtxSynchronize)                                                                           \
  CALL(wait_for_stream, cuStreamSynchronize, Handle)                                                                 \
  CALL(stream_waits, cuStreamWaitEvent, Handle, Handle, unsigned)                                                    \
  CALL(is_capturing, cuStreamIsCapturing, Handle, int*)                                                              \
  CALL(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, int*)                                               \
  CALL(begin_capture, cuStreamBeginCapture_v2, Handle, int)                                                          \
  CALL(end_capture, cuStreamEndCapture, Handle, Handle*)                                                             \
  CALL(create_event, cuEventCreate, Handle*, unsigned)                                                               \
  CALL(destroy_event, cuEventDestroy_v2, Handle)                                                                     \
  CALL(record_event, cuEventRecord, Handle, Handle)                                                                  \
  CALL(query_event, cuEventQuery, Handle)                                                                            \
  CALL(wait_for_event, cuEventSynchronize, Handle)                                                                   \
  CALL(elapsed_time, cuEventElapsedTime, float*, Handle, Handle)                                                     \
  CALL(load_module, cuModuleLoadData, Handle*, const void*)                                                          \
  CALL(unload_module, cuModuleUnload, Handle)                                                                        \
  CALL(module_function, cuModuleGetFunction, Handle*, Handle, const char*)                                           \
  CALL(set_function_attribute, cuFuncSetAttribute, Handle, int, int)                                                 \
  CALL(resident_blocks, cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, Handle, int, std::size_t)                 \
  CALL(launch, cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, \
       void**, void**)                                                                                               \
  CALL(instantiate_old_graph, cuGraphInstantiate, Handle*, Handle, Handle*, char*, std::size_t)                      \
  CALL(launch_on_host, cuLaunchHostFunc, Handle, void (*)(void*), void*)                                             \
  CALL(launch_graph, cuGraphLaunch, Handle, Handle)                                                                  \
  CALL(destroy_graph, cuGraphDestroy, Handle)                                                                        \
  CALL(destroy_executable, cuGraphExecDestroy, Handle)

/// These are null in drivers that are too old for them.
#define FERRULE_NEWER_DRIVER_CALLS(CALL)                                                                             \
  CALL(instantiate_graph, cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long)                          \
  CALL(capture_info, cuStreamGetCaptureInfo_v2, Handle, int*, std::uint64_t*, Handle*, const Handle**, std::size_t*) \
  CALL(update_kernel_node, cuGraphExecKernelNodeSetParams, Handle, Handle, const KernelNode*)                        \
  CALL(create_user_object, cuUserObjectCreate, Handle*, void*, void (*)(void*), unsigned, unsigned)                  \
  CALL(release_user_object, cuUserObjectRelease, Handle, unsigned)                                                   \
  CALL(retain_user_object, cuGraphRetainUserObject, Handle, Handle, unsigned, unsigned)                              \
  CALL(launch_with_attributes, cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)                        \
  CALL(encode_tiled, cuTensorMapEncodeTiled, TensorMap*, int, std::uint32_t, void*, const std::uint64_t*,            \
       const std::uint64_t*, const std::uint32_t*, const std::uint32_t*, int, int, int, int)                         \
  CALL(encode_im2col, cuTensorMapEncodeIm2col, TensorMap*, int, std::uint32_t, void*, const std::uint64_t*,          \
       const std::uint64_t*, const int*, const int*, std::uint32_t, std::uint32_t, const std::uint32_t*, int, int,   \
       int, int)

struct Driver {
#define FERRULE_DECLARE(member, symbol, ...) \
  Result (*member)(__VA_ARGS__) = nullptr;  // NOLINT(bugprone-macro-parentheses)
  FERRULE_DRIVER_CALLS(FERRULE_DECLARE)
  FERRULE_NEWER_DRIVER_CALLS(FERRULE_DECLARE)
#undef FERRULE_DECLARE
  /// Such as 12040 for CUDA 12.4.
  int cuda_version = 0;
};

/// Opens and starts the driver at the first call. Throws ErrorCode::no_device if there is none that works, or in a
/// child that was forked after that.
const Driver& driver();

/// Once kernels are loaded, the driver's own exit handler crashes in a forked child. After this call such a child's
/// `exit` ends, with its status and its streams flushed, before it reaches that handler and any older ones.
void guard_exit_of_children();

/// Throws ErrorCode::device_failure, or out_of_memory, unless `result` is success. `action` ends "could not ...".
void check(Result result, const char* action);

}  // namespace ferrule::cuda
