#include "backends/cpu/runtime/kernel.hpp"

namespace ferrule::cpu {
namespace {

class ReferenceKernel final : public CpuKernel {
 public:
  explicit ReferenceKernel(Step step) : step_(std::move(step)) {
    // A deferred constant would be fetched from its file at every run.
    for (const auto* operands : {&step_.inputs, &step_.extras}) {
      for (const Operand& operand : *operands) {
        constants_.push_back(operand.constant ? operand.constant.tensor() : Tensor());
      }
    }
  }

  bool is_reference() const override { return !step_.outputs.empty(); }

  void run(const Call& call) const override {
    if (step_.outputs.empty()) return;
    std::vector<Tensor> operands = constants_;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Operand& operand = i < step_.inputs.size() ? step_.inputs[i] : step_.extras[i - step_.inputs.size()];
      if (!operands[i] && call.reads[i] != nullptr) operands[i] = view_of(operand.layout, call.reads[i]);
    }
    const std::vector<Tensor> results = evaluate_step(step_, operands);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i].count() > 0) copy_elements(results[i], view_of(step_.outputs[i].layout, call.writes[i]));
    }
  }

 private:
  Step step_;
  std::vector<Tensor> constants_;
};

}  // namespace

std::shared_ptr<const Kernel> make_reference_kernel(const Step& step) {
  return std::make_shared<ReferenceKernel>(step);
}

}  // namespace ferrule::cpu
