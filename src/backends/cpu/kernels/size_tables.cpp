// Tensors that follow from the input sizes alone. They are computed when the kernel is made.
#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/family.hpp"
#include "ops/sequence.hpp"
#include "plan/literal.hpp"

namespace ferrule::cpu {
namespace {

class TableKernel final : public CpuKernel {
 public:
  TableKernel(const Step& step, const Device& /*device*/)
      : table_(evaluate_step(step, std::vector<Tensor>(step.inputs.size()))[0].as(step.outputs[0].layout.dtype)) {}

  void run(const Call& call) const override { std::memcpy(call.writes[0], table_.data(), table_.byte_count()); }

 private:
  Tensor table_;
};

std::optional<Needs> needs(const Step& step) {
  if (!std::ranges::all_of(step.inputs, [](const Operand& input) { return bool{input.constant}; })) return std::nullopt;
  return Needs{.inputs = std::vector(step.inputs.size(), Need{Form::packed}), .outputs = {Need{Form::dense}}};
}

}  // namespace

const Family literal_family{Literal::name, needs, sole_candidate<TableKernel>};
const Family range_family{Range::name, needs, sole_candidate<TableKernel>};

}  // namespace ferrule::cpu
