// These tests run on the CPU and on a GPU, which is the stand-in where NVIDIA's driver is not installed.
#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/text.hpp"
#include "support/networks.hpp"

namespace ferrule::testing {

inline std::string stand_in_path() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / FAKE_DRIVER;
}

inline bool uses_stand_in() {
  if (std::getenv("FERRULE_CUDA_DRIVER") == nullptr && dlopen("libcuda.so.1", RTLD_NOW) == nullptr) {
    setenv("FERRULE_CUDA_DRIVER", stand_in_path().c_str(), 1);
  }
  const char* chosen = std::getenv("FERRULE_CUDA_DRIVER");
  return chosen != nullptr && std::strstr(chosen, "fake_driver") != nullptr;
}

inline bool is_long_run() { return std::getenv("FERRULE_TEST_LONG") != nullptr; }

class OnDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    computes_ = !uses_stand_in() || GetParam() == "cpu";
    Network network;
    network.output("y", network.relu(network.input("x", {DType::f32, {1}})));
    try {
      build_here(network);
    } catch (const Exception& exception) {
      if (exception.error().code != ErrorCode::no_device) throw;
      GTEST_SKIP() << exception.error().message;
    }
  }

  static Engine build_here(const Network& network, const Shapes& shapes = {}, int threads = 1) {
    return build(network, {.device = GetParam(), .shapes = shapes, .threads = threads, .effort = 0});
  }
  static LoadOptions here() { return {.device = GetParam(), .threads = 1}; }
  bool computes() const { return computes_; }
  /// The stand-in gives the right shapes and no values.
  ::testing::AssertionResult agree(const Tensors& actual, const Tensors& expected) const {
    if (computes_) return are_close(actual, expected, 1e-4);
    for (const auto& [name, tensor] : expected) {
      if (actual.at(name).type() != tensor.type()) return ::testing::AssertionFailure() << "the type of " << name;
    }
    return ::testing::AssertionSuccess();
  }

 private:
  bool computes_ = true;
};

class OnStandIn : public OnDevice {
 protected:
  void SetUp() override {
    if (!uses_stand_in()) GTEST_SKIP() << "only the stand-in driver fails and reports on request";
    OnDevice::SetUp();
  }

  template <class Function>
  static Function* stand_in(const char* name) {
    return reinterpret_cast<Function*>(dlsym(dlopen(std::getenv("FERRULE_CUDA_DRIVER"), RTLD_NOW), name));
  }
};

inline Tensors image_of(const Shape& shape) { return {{"image", wavy(shape)}}; }

}  // namespace ferrule::testing

#define FERRULE_ON_EACH_DEVICE(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values("cpu", "cuda"), [](const auto& one) { return one.param; })
