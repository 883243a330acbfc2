// The executor's way with large tensors on the host: the batch runs in parts, each while the next is being copied.
//
// All copies stay on the run's own stream, the inputs' before any output's. Each part's kernels go to a stream of its
// own, a lane, so that a part whose small layers leave the GPU half empty shares it with the next.
#include <algorithm>

#include "backends/cuda/batch_parts.hpp"
#include "backends/cuda/executor.hpp"
#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"

namespace ferrule::cuda {
namespace {

/// The copies of a part, which must repay its launches and the waking of the threads that copy.
constexpr std::int64_t least_part_bytes = 8 << 20;
constexpr std::int64_t most_parts = 4;

std::int64_t parts_worth_making(const Bindings& bindings) {
  std::int64_t bytes = 0;
  for (std::size_t i = 0; i < bindings.inputs.size() + bindings.outputs.size(); ++i) {
    const Tensor& tensor = port(bindings, i);
    if (tensor.memory() == Memory::host) bytes += static_cast<std::int64_t>(tensor.byte_count());
  }
  if (bindings.inputs.empty() || bindings.inputs[0].shape().rank() == 0) return 1;
  return std::min({bytes / least_part_bytes, most_parts, bindings.inputs[0].shape()[0]});
}

/// A request does not wait for the compiler.
bool is_ready(const PlanHandle& plan) {
  return plan && std::ranges::all_of(plan->steps, [](const Step& step) { return step.kernel->is_ready(); });
}

/// The rows of each tensor from `first` on, as many as `types` have.
std::vector<Tensor> rows_of(std::span<const Tensor> tensors, const std::vector<TensorType>& types, std::int64_t first) {
  std::vector<Tensor> rows;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Strides strides = dense_strides(tensors[i].shape());
    rows.push_back(strided_view(tensors[i], types[i].shape, strides, first * strides[0]));
  }
  return rows;
}

}  // namespace

void GpuExecutor::cut_into_parts(const PlanHandle& plan, std::int64_t count) {
  // The last reference to a plan frees its weights, which a run may still be reading.
  if (!parts_.bounds.empty()) wait();
  parts_ = {.whole = plan, .wanted = count};
  const std::int64_t batch = plan->inputs[0].shape[0];
  const std::int64_t rows = divide_up(batch, count);
  const PlanHandle usual = plan_for_rows(*plan, rows);
  const PlanHandle last = usual && batch % rows != 0 ? plan_for_rows(*plan, batch % rows) : usual;
  if (!is_ready(usual) || !is_ready(last)) return;
  parts_.plans.assign(divide_up(batch, rows), usual);
  parts_.plans.back() = last;
}

bool GpuExecutor::has_parts(const PlanHandle& plan, const Bindings& bindings) {
  const std::int64_t count = parts_worth_making(bindings);
  if (count < 2) return false;
  if (plan != parts_.whole.lock() || count != parts_.wanted) {
    // Cutting a plan and recording its parts pay only at sizes that come again.
    if (plan != last_plan_) return false;
    cut_into_parts(plan, count);
  }
  return !parts_.plans.empty();
}

void GpuExecutor::bind_parts(const Bindings& bindings) {
  const std::vector<PlanHandle>& plans = parts_.plans;
  // Tensors on the GPU are staged too, so that the parts' addresses never change.
  const std::vector<void*> staged(checked_addresses(bindings).size());
  const std::int64_t arena = round_up(std::max(plans[0]->arena_bytes, plans.back()->arena_bytes), 1024);
  const std::int64_t staging = staging_bytes(*plans[0], staged);
  reserve(arena_, arena * std::ssize(plans));
  reserve(staging_, staging * std::ssize(plans));
  // Parts that finished together would leave all their outputs to be copied at the end.
  while (lanes_.size() < plans.size())
    lanes_.push_back(device_->make_stream(false, static_cast<int>(most_parts - 1 - std::ssize(lanes_))));
  while (part_events_.size() < plans.size()) part_events_.push_back(device_->make_event(false));
  auto* const arenas = static_cast<char*>(arena_.memory.get());
  auto* const stagings = static_cast<char*>(staging_.memory.get());
  std::vector<Bound>& bounds = parts_.bounds;
  if (!bounds.empty() && (bounds[0].arena != arenas || bounds[0].ports[0] != stagings)) bounds.clear();
  for (std::size_t i = bounds.size(); i < plans.size(); ++i)
    bounds.push_back(make_bound(plans[i], staged, arenas + i * arena, stagings + i * staging));
}

bool GpuExecutor::run_parts(const Bindings& bindings, Handle stream) {
  const Driver& calls = driver();
  std::vector<Bound>& bounds = parts_.bounds;
  const std::int64_t rows = bounds[0].plan->inputs[0].shape[0];
  const auto for_each_part = [&](const auto& work) {
    for (std::int64_t i = 0; i < std::ssize(bounds); ++i) {
      const std::vector<Tensor> inputs = rows_of(bindings.inputs, bounds[i].plan->inputs, i * rows);
      const std::vector<Tensor> outputs = rows_of(bindings.outputs, bounds[i].plan->outputs, i * rows);
      work(bounds[i], Bindings{inputs, outputs}, lanes_[i].get(), part_events_[i].get());
    }
  };
  bool on_host = false;
  try {
    for_each_part([&](Bound& bound, const Bindings& own, Handle lane, Handle event) {
      copy_in(bound, own, stream);
      check(calls.record_event(event, stream), "order a part of the batch");
      check(calls.stream_waits(lane, event, 0), "order a part of the batch");
      run(bound, lane);
      check(calls.record_event(event, lane), "order a part of the batch");
    });
    for_each_part([&](const Bound& bound, const Bindings& own, Handle /*lane*/, Handle event) {
      check(calls.stream_waits(stream, event, 0), "order a part of the batch");
      on_host = copy_out(bound, own, stream);
    });
  } catch (...) {
    // Nothing else would wait for them.
    for (const auto& lane : lanes_) calls.wait_for_stream(lane.get());
    throw;
  }
  return on_host;
}

}  // namespace ferrule::cuda
