#include "backends/cpu/backend.hpp"

#include <cstdlib>

#include "backends/cpu/kernels/narrow/kernels.hpp"
#include "backends/cpu/rewrites.hpp"
#include "backends/cpu/runtime/executor.hpp"
#include "base/fail.hpp"

namespace ferrule::cpu {
namespace {

constexpr int most_threads = 1024;

const Family* family_of(const Op& op) {
  for (const Family* family : {&pointwise_family,
                               &conv_family,
                               &matmul_family,
                               &pool_family,
                               &conv_transpose_family,
                               &attention_family,
                               &layer_norm_family,
                               &softmax_family,
                               &reduce_family,
                               &arg_reduce_family,
                               &arg_max_pool_family,
                               &group_norm_family,
                               &resize_family,
                               &pad_family,
                               &gather_family,
                               &local_response_family,
                               &separable_family,
                               &multiclass_nms_family,
                               &padded_nms_family,
                               &gather_elements_family,
                               &gather_nd_family,
                               &count_family,
                               &non_zero_family,
                               &top_k_family,
                               &recurrence_family,
                               &col2im_family,
                               &grid_sample_family,
                               &roi_align_family,
                               &scatter_elements_family,
                               &scatter_nd_family,
                               &cumulative_family,
                               &fourier_family,
                               &random_family,
                               &literal_family,
                               &range_family,
                               &quantised_product_family,
                               &dynamic_quantize_family,
                               &weight_only_family,
                               &banded_family}) {
    if (family->op == op.name()) return family;
  }
  return nullptr;
}

const Routines& choose_routines() {
  const std::span<const Routines> available = available_routines();
  if (available.empty()) {
    fail(ErrorCode::no_device, "this processor lacks SSSE3",
         "in a virtual machine, choose the host's processor model instead of a generic one");
  }
  const char* wanted = std::getenv("FERRULE_CPU_TARGET");
  if (wanted == nullptr || *wanted == '\0') return available.front();
  std::vector<std::string> names;
  for (const Routines& routines : available) {
    if (routines.name == wanted) return routines;
    names.emplace_back(routines.name);
  }
  fail(ErrorCode::no_device, join("FERRULE_CPU_TARGET is ", quote(wanted), ", which this processor does not have"),
       join("unset it, or choose among ", quote_all(names)));
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Routines& simd, int threads)
      : pool_(std::make_shared<ThreadPool>(threads, usable_cores())),
        device_{&simd, cache_sizes(), threads, pool_.get(), &weights()},
        traits_{.device = "cpu",
                .description =
                    join(processor_name(), ", ", simd.name, ", ", threads, threads == 1 ? " thread" : " threads"),
                .target = join("cpu/", simd.name, "/", threads),
                .computes_bf16 = simd.narrow->multiply_bf16 != nullptr,
                .quantises_in_programs = true,
                .prefers_unsigned_codes = true,
                .shares_scratch = true,
                .shortlist = 6} {}

  const Traits& traits() const override { return traits_; }

  bool takes_epilogue(const Graph& /*graph*/, const Node& node) const override {
    const Family* family = family_of(node.op);
    return family != nullptr && family->takes_epilogue;
  }

  bool takes_quantised(const Graph& graph, const Node& node) const override {
    return has_quantised_kernel(graph, node);
  }

  void rewrite(Graph& graph, Precision /*precision*/, FusionChoices& /*choices*/) const override {
    apply_rewrites(graph, device_);
  }

  std::optional<Needs> needs(const Step& step) const override {
    const Family* family = family_of(step.op);
    return family != nullptr ? family->needs(step) : std::nullopt;
  }

  std::vector<Candidate> candidates(const Step& step) override { return family_of(step.op)->candidates(step, device_); }
  std::shared_ptr<const Kernel> reference_kernel(const Step& step) override { return make_reference_kernel(step); }
  void prepare(std::span<const std::shared_ptr<const Kernel>> /*kernels*/) override {}

  Tensor allocate(const TensorType& type) override { return uninitialised_tensor(type); }
  void copy(const Tensor& source, const Tensor& target) override { copy_elements(source, target); }
  std::unique_ptr<Executor> make_executor() override { return cpu::make_executor(pool_, device_.caches); }

 private:
  std::shared_ptr<ThreadPool> pool_;
  Device device_;
  Traits traits_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(int threads) {
  if (threads < 0 || threads > most_threads) {
    fail(ErrorCode::invalid_argument, join("cannot run on ", threads, " threads"),
         join("use from 1 to ", most_threads, ", or 0 for the cores that this process may use"));
  }
  return std::make_shared<CpuBackend>(choose_routines(),
                                      threads == 0 ? std::min(usable_cores(), most_threads) : threads);
}

}  // namespace ferrule::cpu
