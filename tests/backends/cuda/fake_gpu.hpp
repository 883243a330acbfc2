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

/// A back end that compiles nothing of its own accord.
class Planner final : public Backend {
 public:
  explicit Planner(Backend& real) : real_(real) {}
  const Traits& traits() const override { return real_.traits(); }
  bool takes_epilogue(const Graph& graph, const Node& node) const override { return real_.takes_epilogue(graph, node); }
  bool takes_quantised(const Graph& graph, const Node& node) const override {
    return real_.takes_quantised(graph, node);
  }
  bool takes_quantised_epilogue(const Graph& graph, const Node& node) const override {
    return real_.takes_quantised_epilogue(graph, node);
  }
  void rewrite(Graph& graph, Precision precision, FusionChoices& choices) const override {
    real_.rewrite(graph, precision, choices);
  }
  std::optional<Needs> needs(const Step& step) const override { return real_.needs(step); }
  std::vector<Candidate> candidates(const Step& step) override { return real_.candidates(step); }
  std::shared_ptr<const Kernel> reference_kernel(const Step& step) override { return real_.reference_kernel(step); }
  void prepare(std::span<const std::shared_ptr<const Kernel>> /*kernels*/) override {}
  Tensor allocate(const TensorType& type) override { return real_.allocate(type); }
  void copy(const Tensor& source, const Tensor& target) override { real_.copy(source, target); }
  std::unique_ptr<Executor> make_executor() override { return real_.make_executor(); }

 private:
  Backend& real_;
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
