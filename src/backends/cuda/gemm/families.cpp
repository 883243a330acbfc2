#include "backends/cuda/gemm/families.hpp"

#include "ops/convolution.hpp"
#include "ops/matmul.hpp"

namespace ferrule::cuda {
namespace {

bool is_stem(const Problem& problem, const Properties& device) {
  const Layout& input = problem.main.layout;
  const Layout image{input.dtype,
                     {input.shape[1], input.shape[2], input.shape[3]},
                     {std::abs(input.strides[1]), std::abs(input.strides[2]), std::abs(input.strides[3])}};
  return problem.kind == Problem::Kind::convolution && problem.filters.size() == 1 && problem.outputs.size() == 1 &&
         span_of(image) < std::int64_t{1} << 30 &&
         suits_stem(problem.filters[0].weights.type().shape, std::array{problem.main.y, problem.main.x},
                    problem.precision, device);
}

std::optional<Needs> needs(const Step& step, const Properties& device) {
  const std::optional<Problem> problem = problem_of(step);
  if (!problem) return std::nullopt;
  Needs stated = needs_of(step, *problem);
  if (is_stem(*problem, device)) stated.inputs[0] = {};
  return stated;
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  std::optional<Problem> found = problem_of(step);
  if (!found) return {};
  const ProblemHandle problem = std::make_shared<Problem>(std::move(*found));
  if (is_stem(*problem, toolkit.properties())) return stem_candidates(problem, toolkit);
  return suits_hopper(*problem, toolkit.properties()) ? hopper_candidates(problem, toolkit)
                                                      : warp_candidates(problem, toolkit);
}

bool takes_epilogue(const Graph& graph, const Node& node) {
  return (node.op.is<Conv>() || node.op.is<ConvTranspose>() || node.op.is<MatMul>()) && graph.constant(node.input(1));
}

[[maybe_unused]] const bool registered = register_family({.needs = needs,
                                                          .candidates = candidates,
                                                          .takes_epilogue = takes_epilogue,
                                                          .rewrite = rewrite_for_products,
                                                          .priority = 10,
                                                          .name = "gemm"});

}  // namespace
}  // namespace ferrule::cuda
