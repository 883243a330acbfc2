#include "engine/refit.hpp"

#include "api/access.hpp"
#include "engine/build.hpp"

namespace ferrule {

Value Network::constant(const Tensor& tensor, const std::string& name) {
  return guarded([&] {
    return value_of(static_cast<std::int32_t>(Access::model(*this).graph.add_constant(host_copy(tensor), name)));
  });
}

Tensors Network::weights() const {
  return guarded([&] {
    Graph needed = Access::model(*this).graph;
    needed.remove_dead_code();
    Tensors weights;
    for (const auto& [name, constant] : named_weights(needed)) weights[name] = host_copy(constant.tensor());
    return weights;
  });
}

Engine Engine::refit(const Tensors& weights) const {
  return guarded([&] {
    const Runtime& runtime = *Access::runtime(*this);
    const LoadOptions& loaded = runtime.options();
    const BuildOptions options{.device = runtime.backend().traits().device,
                               .threads = loaded.threads,
                               .effort = 0,
                               .memory_limit = loaded.memory_limit,
                               .seed = loaded.seed,
                               .allocator = loaded.allocator};
    return Access::make_engine(build_runtime(with_weights(runtime.blueprint(), weights), options));
  });
}

}  // namespace ferrule
