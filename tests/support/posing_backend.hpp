#pragma once

#include "plan/backend.hpp"

namespace ferrule::testing {

/// Another back end, which it passes off as one that compiles. An engine then plans for it as for a GPU: one open plan
/// serves extents of 1 too, with kernels from classes of sizes.
class PosingBackend final : public Backend {
 public:
  explicit PosingBackend(std::shared_ptr<Backend> real) : real_(std::move(real)), traits_(real_->traits()) {
    traits_.compiles = true;
  }

  const Traits& traits() const override { return traits_; }
  bool takes_epilogue(const Graph& graph, const Node& node) const override {
    return real_->takes_epilogue(graph, node);
  }
  void rewrite(Graph& graph, Precision precision, FusionChoices& choices) const override {
    real_->rewrite(graph, precision, choices);
  }
  std::optional<Needs> needs(const Step& step) const override { return real_->needs(step); }
  std::vector<Candidate> candidates(const Step& step) override { return real_->candidates(step); }
  std::shared_ptr<const Kernel> reference_kernel(const Step& step) override { return real_->reference_kernel(step); }
  void prepare(std::span<const std::shared_ptr<const Kernel>> kernels) override { real_->prepare(kernels); }
  Tensor allocate(const TensorType& type) override { return real_->allocate(type); }
  void copy(const Tensor& source, const Tensor& target) override { real_->copy(source, target); }
  std::unique_ptr<Executor> make_executor() override { return real_->make_executor(); }

 private:
  std::shared_ptr<Backend> real_;
  Traits traits_;
};

}  // namespace ferrule::testing
