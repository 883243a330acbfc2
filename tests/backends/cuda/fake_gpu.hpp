#pragma once

#include <cstdlib>
#include <filesystem>

#include "backends/cuda/backend.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {

/// Sets an environment variable for its lifetime.
class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

/// Tests on the fake driver, which compile kernels with the real NVRTC and run none.
class FakeGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      cuda::make_backend(std::nullopt);
    } catch (const Exception& exception) {
      if (exception.error().message.find("NVRTC") == std::string::npos) throw;
      GTEST_SKIP() << exception.error().message;
    }
  }

 private:
  Variable driver_{"FERRULE_CUDA_DRIVER", std::filesystem::read_symlink("/proc/self/exe").parent_path() / FAKE_DRIVER};
};

}  // namespace ferrule::testing
