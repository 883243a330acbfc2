#include "backends/cpu/backend.hpp"

#include "backends/cpu/runtime/executor.hpp"
#include "backends/cpu/runtime/kernel.hpp"
#include "base/fail.hpp"

namespace ferrule::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads)
      : pool_(std::make_shared<ThreadPool>(threads)),
        traits_{.device = "cpu", .description = processor_name(), .target = join("cpu/reference/", threads)} {}

  const Traits& traits() const override { return traits_; }
  bool takes_epilogue(const Graph& /*graph*/, const Node& /*node*/) const override { return false; }
  void rewrite(Graph& /*graph*/, Precision /*precision*/) const override {}
  std::optional<Needs> needs(const Step& /*step*/) const override { return std::nullopt; }
  std::vector<Candidate> candidates(const Step& /*step*/) override { return {}; }
  std::shared_ptr<const Kernel> reference_kernel(const Step& step) override { return make_reference_kernel(step); }
  void prepare(std::span<const std::shared_ptr<const Kernel>> /*kernels*/) override {}

  Tensor allocate(const TensorType& type) override { return uninitialised_tensor(type); }
  void copy(const Tensor& source, const Tensor& target) override { copy_elements(source, target); }
  std::unique_ptr<Executor> make_executor() override { return cpu::make_executor(pool_, cache_sizes()); }

 private:
  std::shared_ptr<ThreadPool> pool_;
  Traits traits_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(int threads) {
  return std::make_shared<CpuBackend>(threads == 0 ? usable_cores() : threads);
}

}  // namespace ferrule::cpu
