#include "backends/cuda/gemm/families.hpp"

#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "plan/quantised.hpp"

namespace ferrule::cuda {
namespace {

bool is_stem(const Problem& problem, const Properties& device) {
  Layout image{problem.main.layout.dtype, problem.main.layout.shape, problem.main.layout.strides};
  image.shape[0] = 1;
  for (int axis = 1; axis < image.shape.rank(); ++axis) image.strides[axis] = std::abs(image.strides[axis]);
  return problem.kind == Problem::Kind::convolution && !problem.bands && !problem.is_dynamic &&
         problem.filters.size() == 1 && problem.outputs.size() == 1 && span_of(image) < std::int64_t{1} << 30 &&
         suits_stem(problem.filters[0].weights.type().shape, std::array{problem.main.z, problem.main.y, problem.main.x},
                    problem.a_type, device);
}

/// Without tensor cores, a band of narrow groups spends too long on its zeros.
bool is_mostly_zeros(const Problem& problem, const Properties& device) {
  return problem.bands && !uses_tensor_cores(problem, device) &&
         round_up(problem.bands->channels, 8) > 4 * problem.bands->group_channels;
}

/// Elsewhere FP8 is better widened to FP16. It has no `NonFinite`, which weights with gaps would need.
bool lacks_fp8(const Problem& problem, const Properties& device) {
  const bool has_instruction = device.tier == Tier::hopper || has_mma_sync(problem.a_type, device);
  return is_float8(problem.a_type) && (!has_instruction || problem.pads_weights());
}

/// Six MMAs stand for one product, which pays only on the cards for data centres. On those the tensor cores have 15
/// times FP32's rate or more, and on the others from 2 to 8 times.
bool gains_by_splitting(const Problem& problem, const Properties& device) {
  const bool has_fast_cores = device.architecture == 80 || (device.architecture >= 90 && device.architecture < 110);
  return problem.is_fp32() && !problem.weight_blocks && device.tier != Tier::plain && has_fast_cores;
}

std::optional<Needs> needs(const Step& step, const Properties& device) {
  const std::optional<Problem> problem = problem_of(step);
  if (!problem || is_mostly_zeros(*problem, device) || lacks_fp8(*problem, device)) return std::nullopt;
  Needs stated = needs_of(step, *problem);
  if (is_stem(*problem, device)) {
    stated.inputs[0] = {};
  } else if (!problem->prologue.empty() && !(problem->main.is_matrix() && suits_hopper(*problem, device))) {
    return std::nullopt;
  }
  if (problem->next && !suits_hopper(*problem, device)) return std::nullopt;
  return stated;
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  std::optional<Problem> found = problem_of(step);
  if (!found) return {};
  if (is_stem(*found, toolkit.properties())) {
    return stem_candidates(std::make_shared<Problem>(std::move(*found)), toolkit);
  }
  found->splits_operands = gains_by_splitting(*found, toolkit.properties());
  std::vector<Candidate> all;
  for (const ProblemHandle& problem : variants_of(std::move(*found))) {
    std::vector<Candidate> some = suits_hopper(*problem, toolkit.properties()) ? hopper_candidates(problem, toolkit)
                                                                               : warp_candidates(problem, toolkit);
    all.insert(all.end(), std::move_iterator(some.begin()), std::move_iterator(some.end()));
  }
  return all;
}

bool takes_epilogue(const Graph& graph, const Node& node) {
  return (node.op.is<Conv>() || node.op.is<ConvTranspose>() || node.op.is<MatMul>() ||
          node.op.is<WeightOnlyMatMul>()) &&
         graph.constant(node.input(1));
}

[[maybe_unused]] const bool registered = register_family({.needs = needs,
                                                          .candidates = candidates,
                                                          .takes_epilogue = takes_epilogue,
                                                          .rewrite = rewrite_for_gemms,
                                                          .priority = 10,
                                                          .name = "gemm"});

}  // namespace
}  // namespace ferrule::cuda
