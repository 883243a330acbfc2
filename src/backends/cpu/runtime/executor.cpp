#include "backends/cpu/runtime/executor.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <limits>
#include <map>

#include "backends/cpu/runtime/kernel.hpp"
#include "backends/cpu/runtime/memory.hpp"
#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "plan/in_place.hpp"

namespace ferrule::cpu {
namespace {

template <class Body>
double milliseconds_of(const Body& body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

const CpuKernel& as_cpu(const Kernel& kernel) { return static_cast<const CpuKernel&>(kernel); }

/// In floats.
std::int64_t whole_lines(std::int64_t bytes) { return round_up(bytes, line_bytes) / 4; }

Tensor host_copy(const Operand& operand, void* address) {
  if (!operand.present || operand.constant) return {};
  const Tensor copy(operand.layout.dtype, operand.shape());
  if (copy.count() > 0) copy_elements(view_of(operand.layout, address), copy);
  return copy;
}

/// Bytes of all ones are a NaN in every floating-point type.
void poison(const Operand& operand, void* address) {
  if (operand.shape().count() == 0) return;
  const Tensor bad(operand.layout.dtype, Shape{});
  std::memset(bad.data(), bad.dtype() == DType::boolean ? 1 : 0xFF, bad.byte_count());
  copy_elements(broadcast_view(bad, operand.shape()), view_of(operand.layout, address));
}

/// Floats of ordinary size, codes of the usual spread, and for other types zeros, which are valid indices.
std::shared_ptr<void> sample_buffer(std::int64_t bytes, DType dtype) {
  std::shared_ptr<void> memory = allocate_bytes(bytes);
  if (dtype == DType::u8 || dtype == DType::i8) {
    std::uint32_t random = 1;
    for (std::uint8_t& code : std::span(static_cast<std::uint8_t*>(memory.get()), bytes)) {
      random = random * 1664525 + 1013904223;
      code = static_cast<std::uint8_t>((random >> 26U) + (random >> 20U & 63U) + (random >> 14U & 63U) -
                                       (dtype == DType::i8 ? 96 : 0));
    }
    return memory;
  }
  if (dtype != DType::f32) {
    std::memset(memory.get(), 0, bytes);
    return memory;
  }
  auto* values = static_cast<float*>(memory.get());
  for (std::int64_t i = 0; i < bytes / 4; ++i) values[i] = static_cast<float>(i * 37 & 127) / 64 - 0.99F;
  return memory;
}

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(std::shared_ptr<ThreadPool> pool, const Caches& caches) : pool_(std::move(pool)), caches_(caches) {}

  void enqueue(const PlanHandle& plan, const Bindings& bindings, std::optional<Stream> /*stream*/) override {
    const Bases bases = bind(*plan, bindings);
    const ThreadPool::Caller caller(*pool_);
    for (const Step& step : plan->steps) as_cpu(*step.kernel).run(call_for(*plan, step, bases));
  }

  void synchronise() override {}

  double time(const PlanHandle& plan, const Bindings& bindings) override {
    return milliseconds_of([&] { enqueue(plan, bindings, std::nullopt); });
  }

  std::vector<double> profile(const PlanHandle& plan, const Bindings& bindings) override {
    const Bases bases = bind(*plan, bindings);
    std::vector<double> times;
    times.reserve(plan->steps.size());
    for (const Step& step : plan->steps) {
      times.push_back(milliseconds_of([&] { as_cpu(*step.kernel).run(call_for(*plan, step, bases)); }));
    }
    return times;
  }

  void trace(const PlanHandle& plan, const Bindings& bindings, const StepObserver& observer) override {
    const Bases bases = bind(*plan, bindings);
    for (const Step& step : plan->steps) {
      const Call call = call_for(*plan, step, bases);
      std::vector<Tensor> read;
      for (const auto* operands : {&step.inputs, &step.extras}) {
        for (const Operand& operand : *operands) read.push_back(host_copy(operand, call.reads[read.size()]));
      }
      const bool is_in_place = updates_in_place(step) && call.reads[0] == call.writes[0];
      for (std::size_t i = 0; i < step.outputs.size() && !is_in_place; ++i) poison(step.outputs[i], call.writes[i]);
      if (call.scratch != nullptr) std::memset(call.scratch, 0xFF, call.scratch_floats * 4);
      as_cpu(*step.kernel).run(call);
      std::vector<Tensor> written;
      for (const Operand& operand : step.outputs) written.push_back(host_copy(operand, call.writes[written.size()]));
      observer(step, read, written);
    }
  }

  /// The kernels take turns and each keeps its best time, since whatever else the machine does can only add to it.
  std::vector<double> time_kernels(const PlanHandle& plan, std::size_t step,
                                   std::span<const std::shared_ptr<const Kernel>> kernels, int effort) override {
    std::int64_t scratch_bytes = 0;
    for (const auto& kernel : kernels) scratch_bytes = std::max(scratch_bytes, kernel->scratch_bytes());
    const std::int64_t scratch_floats = whole_lines(scratch_bytes);
    const std::shared_ptr<void> scratch = sample_buffer(scratch_floats * 4, DType::i32);
    const Samples samples = bind_samples(*plan, plan->steps[step]);
    const Call call{reads_, writes_, static_cast<float*>(scratch.get()), scratch_floats, pool_.get()};
    const bool weights_go_cold = plan->weight_bytes > caches_.last / 2;

    std::vector<double> best(kernels.size(), std::numeric_limits<double>::infinity());
    const double budget_ms = 60.0 * effort;
    double spent_ms = 0;
    for (int round = 0; round < 12 * effort; ++round) {
      if (spent_ms > budget_ms * (round > effort + 1 ? 1 : 8)) break;
      const double leader = *std::ranges::min_element(best);
      for (std::size_t i = 0; i < kernels.size(); ++i) {
        if (round > 1 && best[i] > 1.3 * leader) continue;
        if (weights_go_cold) evict(as_cpu(*kernels[i]).weights());
        const double taken = milliseconds_of([&] { as_cpu(*kernels[i]).run(call); });
        best[i] = std::min(best[i], 1000 * taken);
        spent_ms += taken;
      }
    }
    return best;
  }

  std::int64_t memory_bytes() const override { return arena_bytes_; }

 private:
  static constexpr std::int64_t most_spare_bytes = std::int64_t{64} << 20;
  using Samples = std::map<int, std::shared_ptr<void>>;

  static void collect(std::span<const Tensor> tensors, std::vector<void*>& addresses) {
    addresses.clear();
    for (const Tensor& tensor : tensors) {
      FERRULE_ASSERT(tensor.memory() == Memory::host);
      addresses.push_back(tensor.data());
    }
  }

  Bases bind(const Plan& plan, const Bindings& bindings) {
    if (plan.arena_bytes > arena_capacity_) {
      // A new arena faults every page in again, so it has room to grow. Pages that no plan reaches take no memory.
      const std::int64_t capacity = checked_sum(plan.arena_bytes, std::min(plan.arena_bytes / 4, most_spare_bytes));
      arena_.reset();
      arena_capacity_ = arena_bytes_ = 0;
      arena_ = allocate_bytes(capacity);
      arena_capacity_ = capacity;
    }
    arena_bytes_ = std::max(arena_bytes_, plan.arena_bytes);
    collect(bindings.inputs, inputs_);
    collect(bindings.outputs, outputs_);
    return {arena_.get(), inputs_, outputs_};
  }

  template <class Locate>
  void locate_operands(const Step& step, const Locate& locate) {
    reads_.clear();
    writes_.clear();
    for (const Operand& operand : step.inputs) reads_.push_back(locate(operand));
    for (const Operand& operand : step.extras) reads_.push_back(locate(operand));
    for (const Operand& operand : step.outputs) writes_.push_back(locate(operand));
  }

  /// Valid until the next call.
  Call call_for(const Plan& plan, const Step& step, const Bases& bases) {
    locate_operands(step, [&](const Operand& operand) { return address_of(plan, operand, bases); });
    const std::int64_t floats = step.scratch != Operand::no_buffer ? whole_lines(plan.buffers[step.scratch].bytes) : 0;
    return {reads_, writes_, static_cast<float*>(address_of(plan, step.scratch, bases)), floats, pool_.get()};
  }

  /// Points `reads_` and `writes_` at memory of their own, which the result holds.
  Samples bind_samples(const Plan& plan, const Step& step) {
    Samples samples;
    locate_operands(step, [&](const Operand& operand) -> void* {
      if (operand.buffer == Operand::no_buffer) return nullptr;
      const Buffer& buffer = plan.buffers[operand.buffer];
      if (buffer.kind == Buffer::Kind::constant) return address_of(plan, operand, {});
      std::shared_ptr<void>& memory = samples[operand.buffer];
      if (!memory) memory = sample_buffer(buffer.bytes, operand.layout.dtype);
      return static_cast<char*>(memory.get()) + operand.layout.offset * size_of(operand.layout.dtype);
    });
    return samples;
  }

  std::shared_ptr<ThreadPool> pool_;
  Caches caches_;
  std::shared_ptr<void> arena_;
  std::int64_t arena_capacity_ = 0;
  /// The most that any plan has used of it.
  std::int64_t arena_bytes_ = 0;
  // These keep their capacity, so that only a first run allocates.
  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
  std::vector<void*> reads_;
  std::vector<void*> writes_;
};

}  // namespace

std::unique_ptr<Executor> make_executor(std::shared_ptr<ThreadPool> pool, const Caches& caches) {
  return std::make_unique<CpuExecutor>(std::move(pool), caches);
}

}  // namespace ferrule::cpu
