#include "backends/cuda/backend.hpp"

#include <algorithm>

#include "backends/cuda/executor.hpp"
#include "backends/cuda/runtime/compiler.hpp"
#include "backends/cuda/runtime/kernel_store.hpp"
#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/hash.hpp"
#include "ops/movement.hpp"
#include "ops/pool.hpp"
#include "ops/resize.hpp"

namespace ferrule::cuda {
namespace {

/// The highest priority first.
std::vector<Family>& families() {
  static std::vector<Family> all;
  return all;
}

/// The node as a step with dense operands, to ask the families about.
Step step_of(const Graph& graph, const Node& node) {
  const auto operand_of = [&](ValueId value) -> Operand {
    if (value == ValueId::none) return {};
    return {dense_layout(graph.type(value)), graph.dtype(value), graph.constant(value), Operand::no_buffer, true};
  };
  Step step{.op = node.op};
  std::ranges::transform(node.inputs, std::back_inserter(step.inputs), operand_of);
  std::ranges::transform(node.outputs, std::back_inserter(step.outputs), operand_of);
  return step;
}

class GpuBackend final : public Backend {
 public:
  GpuBackend(std::optional<int> ordinal, Device::Allocator allocator)
      : toolkit_{std::make_shared<Device>(ordinal, std::move(allocator)), &weights()} {
    const Properties& properties = toolkit_.properties();
    try {
      require_compiler(properties);
    } catch (const Exception&) {
      if (kernel_cache::show().kernels == 0) throw;
    }
    constexpr std::array<const char*, 3> tiers = {"plain", "mma", "hopper"};
    traits_ = {.device = join("cuda:", properties.ordinal),
               .description = properties.name,
               .handicap = properties.handicap,
               .target = join("cuda/sm_", properties.architecture, "/", properties.multiprocessors, "/",
                              tiers[static_cast<std::size_t>(properties.tier)]),
               .memory = Memory::cuda,
               .stores_f16 = true,
               .stores_bf16 = true,
               .computes_bf16 = true,
               .quantises_in_programs = true,
               .runs_branches_together = true,
               .overwrites_extras = true,
               .compiles = true,
               .shortlist = 8};
  }

  const Traits& traits() const override { return traits_; }
  const std::shared_ptr<Device>& device() const { return toolkit_.device; }

  bool takes_epilogue(const Graph& graph, const Node& node) const override {
    return std::ranges::any_of(families(), [&](const Family& family) {
      return family.takes_epilogue != nullptr && family.takes_epilogue(graph, node);
    });
  }

  bool takes_quantised(const Graph& graph, const Node& node) const override {
    // These only move or compare codes, as they do any other type.
    if (node.op.is<Pool>() || node.op.is<Resize>() || node.op.is<Pad>()) return true;
    return needs(step_of(graph, node)).has_value();
  }

  /// Every kernel with an epilogue runs it as a Program.
  bool takes_quantised_epilogue(const Graph& /*graph*/, const Node& /*node*/) const override { return true; }

  void rewrite(Graph& graph, Precision precision, FusionChoices& choices) const override {
    for (const Family& family : families()) {
      if (family.rewrite != nullptr) family.rewrite(graph, {toolkit_.properties(), precision, choices});
    }
  }

  std::optional<Needs> needs(const Step& step) const override {
    for (const Family& family : families()) {
      if (std::optional<Needs> stated = needs_of(family, step)) return stated;
    }
    return std::nullopt;
  }

  std::vector<Candidate> candidates(const Step& step) override {
    std::vector<Candidate> all;
    int leading = 0;
    for (const Family& family : families()) {
      const std::optional<Needs> stated = needs_of(family, step);
      if (!stated || !meets(step, *stated)) continue;
      if (all.empty()) leading = family.priority;
      for (Candidate& candidate : family.candidates(step, toolkit_)) {
        // Estimates are good within a family, but only timing can show that a general kernel beats a special one.
        candidate.needs_timing = candidate.needs_timing || family.priority < leading;
        all.push_back(std::move(candidate));
      }
    }
    return all;
  }

  std::optional<Candidate> general_candidate(const Step& step) override {
    for (const Family& family : families()) {
      const std::optional<Needs> stated = family.general != nullptr ? needs_of(family, step) : std::nullopt;
      if (stated && meets(step, *stated)) return family.general(step, toolkit_);
    }
    return std::nullopt;
  }

  std::shared_ptr<const Kernel> reference_kernel(const Step& step) override {
    const auto idle = [](const Addresses& /*addresses*/) { return std::vector<Launch>(); };
    return step.outputs.empty() ? make_kernel({.bind = idle}) : make_kernel({});
  }

  void prepare(std::span<const std::shared_ptr<const Kernel>> kernels) override {
    std::vector<ModuleHandle> modules;
    for (const auto& kernel : kernels) {
      const std::vector<ModuleHandle>& used = gpu_kernel(*kernel).modules();
      modules.insert(modules.end(), used.begin(), used.end());
    }
    toolkit_.device->load(modules);
  }

  Tensor allocate(const TensorType& type) override {
    if (!type.shape.is_concrete()) return Tensor(type);  // which refuses it
    const std::int64_t bytes = checked_product(type.shape.count(), static_cast<std::int64_t>(size_of(type.dtype)));
    const std::shared_ptr<void> memory = toolkit_.device->allocate(static_cast<std::size_t>(bytes));
    return Tensor::wrap(memory.get(), type, {.memory = Memory::cuda, .owner = memory});
  }

  void copy(const Tensor& source, const Tensor& target) override {
    FERRULE_ASSERT(source.type() == target.type() && source.is_dense() && target.is_dense());
    toolkit_.device->copy(source.data(), target.data(), source.byte_count());
  }

  std::unique_ptr<Executor> make_executor() override { return std::make_unique<GpuExecutor>(toolkit_.device); }

 private:
  std::optional<Needs> needs_of(const Family& family, const Step& step) const {
    return family.needs != nullptr ? family.needs(step, toolkit_.properties()) : std::nullopt;
  }

  Toolkit toolkit_;
  Traits traits_;
};

}  // namespace

bool register_family(const Family& family) noexcept {
  const auto rank = [](const Family& one) { return std::pair(-one.priority, one.name); };
  families().insert(std::ranges::upper_bound(families(), rank(family), {}, rank), family);
  return true;
}

std::shared_ptr<const void> Toolkit::packed(std::string_view name, std::span<const Constant> sources,
                                            const std::function<Tensor()>& pack) const {
  std::uint64_t key = hash_text(name);
  for (const Constant& source : sources) key = hash_combine(key, source.id());
  return weights->get(key, [&] {
    const Tensor tensor = pack();
    return WeightCache::Entry{device->upload(tensor.data(), tensor.byte_count()),
                              static_cast<std::int64_t>(tensor.byte_count())};
  });
}

std::shared_ptr<Device> device_of(const Backend& backend) {
  const auto* gpu = dynamic_cast<const GpuBackend*>(&backend);
  return gpu != nullptr ? gpu->device() : nullptr;
}

std::shared_ptr<Backend> make_backend(std::optional<int> ordinal, Device::Allocator allocator) {
  return std::make_shared<GpuBackend>(ordinal, std::move(allocator));
}

}  // namespace ferrule::cuda
