// Ferrule's own declarations of the driver, against NVIDIA's header.
#include <gtest/gtest.h>

#include "backends/cuda/runtime/driver.hpp"

#if __has_include(<cuda.h>)
#include <cuda.h>
#endif

// Drivers keep this call, but the header of CUDA 13 declares only its successor.
#if defined(CUDA_VERSION) && CUDA_VERSION >= 13000
extern "C" CUresult cuStreamGetCaptureInfo_v2(  // NOLINT(readability-identifier-naming)
    CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode**, size_t*);
#endif

namespace ferrule::cuda {
namespace {

#if defined(CUDA_VERSION) && CUDA_VERSION >= 12000

/// Pointers and 64-bit handles are passed alike, as are enumerations and integers, so sizes are what must agree.
template <class Returned, class... Parameters>
std::vector<std::size_t> parameter_sizes(Returned (* /*call*/)(Parameters...)) {
  return {sizeof(Returned), sizeof(Parameters)...};  // NOLINT(bugprone-sizeof-expression)
}

TEST(Declarations, CallsHaveTheDriversParameters) {
  const Driver ours;
  // The header gives this name to a later call, and no longer declares the first one.
  const auto is_undeclared = [](std::string_view member) { return member == "instantiate_old_graph"; };
#define CHECK(member, symbol, ...)                                                                              \
  EXPECT_TRUE(is_undeclared(#member) || parameter_sizes(ours.member) == parameter_sizes(decltype(&(symbol)){})) \
      << #symbol;
  FERRULE_DRIVER_CALLS(CHECK)
  FERRULE_NEWER_DRIVER_CALLS(CHECK)
#undef CHECK
}

TEST(Declarations, StructuresAndConstantsAreTheDrivers) {
  const std::vector<std::pair<std::size_t, std::size_t>> pairs = {
      {sizeof(TensorMap), sizeof(CUtensorMap)},
      {sizeof(LaunchAttribute), sizeof(CUlaunchAttribute)},
      {offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value)},
      {sizeof(KernelNode), sizeof(CUDA_KERNEL_NODE_PARAMS_v1)},
      {offsetof(KernelNode, arguments), offsetof(CUDA_KERNEL_NODE_PARAMS_v1, kernelParams)},
      {sizeof(LaunchConfig), sizeof(CUlaunchConfig)},
      {offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream)},
      {offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs)},
      {cu::error_out_of_memory, CUDA_ERROR_OUT_OF_MEMORY},
      {cu::error_invalid_value, CUDA_ERROR_INVALID_VALUE},
      {cu::pointer_attribute_buffer_id, CU_POINTER_ATTRIBUTE_BUFFER_ID},
      {cu::error_not_ready, CUDA_ERROR_NOT_READY},
      {cu::error_no_device, CUDA_ERROR_NO_DEVICE},
      {cu::device_attribute_l2_cache_size, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
      {cu::device_attribute_multiprocessor_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
      {cu::device_attribute_compute_capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
      {cu::device_attribute_compute_capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
      {cu::device_attribute_max_shared_memory_per_block_optin, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
      {cu::func_attribute_max_dynamic_shared_size_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES},
      {cu::launch_attribute_programmatic_stream_serialization, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION},
      {cu::pointer_attribute_memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE},
      {cu::pointer_attribute_is_legacy_cuda_ipc_capable, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE},
      {cu::stream_capture_mode_relaxed, CU_STREAM_CAPTURE_MODE_RELAXED},
      {cu::pointer_attribute_is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED},
      {cu::pointer_attribute_device_ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL},
      {cu::memorytype_device, CU_MEMORYTYPE_DEVICE},
      {cu::user_object_no_destructor_sync, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC},
      {cu::graph_user_object_move, CU_GRAPH_USER_OBJECT_MOVE},
      {cu::stream_non_blocking, CU_STREAM_NON_BLOCKING},
      {cu::event_disable_timing, CU_EVENT_DISABLE_TIMING},
      {cu::memhostalloc_devicemap, CU_MEMHOSTALLOC_DEVICEMAP},
      {cu::tensor_map_data_type_uint8, CU_TENSOR_MAP_DATA_TYPE_UINT8},
      {cu::tensor_map_data_type_float16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16},
      {cu::tensor_map_data_type_float32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32},
      {cu::tensor_map_data_type_tfloat32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32},
      {cu::tensor_map_l2_promotion_l2_128b, CU_TENSOR_MAP_L2_PROMOTION_L2_128B},
  };
  for (std::size_t i = 0; i < pairs.size(); ++i) EXPECT_EQ(pairs[i].first, pairs[i].second) << "pair " << i;
}

#else

TEST(Declarations, MatchTheHeader) { GTEST_SKIP() << "cuda.h of CUDA 12 or later is not installed"; }

#endif

}  // namespace
}  // namespace ferrule::cuda
