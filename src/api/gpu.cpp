#include "api/access.hpp"
#include "backends/cuda/backend.hpp"
#include "backends/cuda/joined_plan.hpp"
#include "backends/cuda/shared_gpu.hpp"

namespace ferrule {

std::shared_ptr<Gpu> gpu_of(const Engine& engine) {
  std::shared_ptr<cuda::Device> device = cuda::device_of(Access::runtime(engine)->backend());
  return device ? cuda::share_gpu(std::move(device)) : nullptr;
}

struct JoinedContext::State {
  std::shared_ptr<const Runtime> runtime;
  std::unique_ptr<Executor> executor;
};

struct JoinedContext::Joined {
  PlanHandle plan;
  std::vector<Tensor> inputs;
};

JoinedContext::JoinedContext(const Engine& engine) : state_(std::make_shared<State>(State{Access::runtime(engine)})) {
  state_->executor = state_->runtime->backend().make_executor();
}

std::shared_ptr<const JoinedContext::Joined> JoinedContext::join(const Gpu::Fragment& before, const Tensors& inputs,
                                                                 const Gpu::Fragment& after) const {
  const Runtime& runtime = *state_->runtime;
  if (runtime.blueprint().rules.has_random_state()) return nullptr;
  const auto joined = std::make_shared<Joined>();
  runtime.blueprint().rules.arrange(inputs, joined->inputs);
  const StageRequest request{nullptr, joined->inputs, &runtime.deciding()};
  Types types;
  for (const Tensor& input : joined->inputs) {
    if (request.folds(types.size())) return nullptr;
    types.push_back(input.type());
  }
  const StageHandle stage = guarded([&] { return runtime.first_stage(types); });
  if (stage->next() != nullptr) return nullptr;
  joined->plan = cuda::join_fragments(before, *stage->plan, after);
  return joined;
}

void JoinedContext::run(const Joined& joined, std::span<const Tensor> outputs) {
  FERRULE_ASSERT(std::ranges::equal(outputs, joined.plan->outputs, {}, &Tensor::type));
  guarded([&] {
    state_->executor->enqueue(joined.plan, {joined.inputs, outputs}, std::nullopt);
    state_->executor->synchronise();
  });
}

}  // namespace ferrule
