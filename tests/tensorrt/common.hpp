// What a TensorRT program brings itself: a logger, files, and CUDA memory in a context of its own.
#pragma once

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "NvInfer.h"

struct Logger : nvinfer1::ILogger {
  void log(Severity severity, const char* message)
#if NV_TENSORRT_MAJOR >= 8
      noexcept
#endif
      override {
    if (severity != Severity::kINFO) std::fprintf(stderr, "logged: %s\n", message);
  }
};

inline std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return std::string(std::istreambuf_iterator<char>(file), {});
}

inline void write_file(const std::string& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

inline std::string bytes_of(const nvinfer1::IHostMemory* memory) {
  return memory->size() > 0 ? std::string(static_cast<const char*>(memory->data()), memory->size()) : "";
}

inline std::size_t volume(const nvinfer1::Dims& dims) {
  std::size_t count = 1;
  for (int i = 0; i < dims.nbDims; ++i) count *= dims.d[i];
  return count;
}

inline void print_binding(const char* name, const nvinfer1::Dims& dims) {
  std::printf("%s", name);
  for (int i = 0; i < dims.nbDims; ++i) std::printf(" %d", static_cast<int>(dims.d[i]));
  std::printf("\n");
}

/// Unless FERRULE_DEVICE is `cpu`, a GPU with a context that is not the primary one; failing that, the host.
class Device {
 public:
  Device() {
    const char* wanted = std::getenv("FERRULE_DEVICE");
    const char* driver = std::getenv("FERRULE_CUDA_DRIVER");
    if (wanted == nullptr || std::strcmp(wanted, "cpu") != 0)
      driver_ = dlopen(driver != nullptr ? driver : "libcuda.so.1", RTLD_NOW);
    is_gpu_ = call("cuInit", 0);
    if (is_gpu_ && call("cuCtxCreate_v2", &context_, 0, 0)) call("cuStreamCreate", &stream, 1);
  }

  bool is_gpu() const { return is_gpu_; }
  void* allocate(std::size_t bytes) {
    void* address = nullptr;
    if (is_gpu()) return call("cuMemAlloc_v2", &address, bytes), address;
    host_.emplace_back(bytes);
    return host_.back().data();
  }
  void* upload(const std::string& bytes) {
    void* const address = allocate(bytes.size());
    if (!is_gpu()) return std::memcpy(address, bytes.data(), bytes.size());
    call("cuMemcpyHtoD_v2", address, bytes.data(), bytes.size());
    call("cuCtxSynchronize");
    return address;
  }
  std::string download(const void* address, std::size_t size) {
    std::string bytes(size, 0);
    if (!is_gpu()) return bytes.assign(static_cast<const char*>(address), size);
    call("cuStreamSynchronize", stream);
    call("cuMemcpyDtoH_v2", &bytes[0], address, size);
    return bytes;
  }
  void destroy_context() {
    if (is_gpu()) call("cuCtxDestroy_v2", context_);
  }

  cudaStream_t stream = nullptr;

 private:
  template <class... Arguments>
  bool call(const char* name, Arguments... arguments) {
    void* const function = driver_ != nullptr ? dlsym(driver_, name) : nullptr;
    return function != nullptr && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

  void* driver_ = nullptr;
  void* context_ = nullptr;
  bool is_gpu_ = false;
  std::vector<std::vector<char>> host_;
};
