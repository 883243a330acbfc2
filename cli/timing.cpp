#include "timing.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <functional>
#include <numeric>
#include <random>

#include "base/element_traits.hpp"
#include "terminal.hpp"

namespace ferrule::cli {
namespace {

using Reals = std::vector<double>;

constexpr std::size_t fewest_runs = 3;
constexpr std::size_t most_runs = 1'000'000;

/// Sorted.
Reals sample(double seconds, const std::function<double()>& run, int fewest_warm_ups = 1) {
  const Stopwatch warm_up;
  for (int runs = 0; runs < fewest_warm_ups || warm_up.seconds() < seconds / 10; ++runs) run();
  Reals times;
  const Stopwatch stopwatch;
  while (times.size() < fewest_runs || (stopwatch.seconds() < seconds && times.size() < most_runs)) {
    times.push_back(run());
  }
  std::ranges::sort(times);
  return times;
}

double median(const Reals& sorted) { return (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2; }

std::function<double()> by_wall_clock(const std::function<void()>& run) {
  return [run] {
    const Stopwatch stopwatch;
    run();
    return stopwatch.seconds() * 1000;
  };
}

std::int64_t bytes_of(const Tensors& tensors) {
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += tensor.byte_count();
  return static_cast<std::int64_t>(bytes);
}

Tensors on_device(const Engine& engine, const Tensors& tensors) {
  Tensors copies;
  for (const auto& [name, tensor] : tensors) engine.copy(tensor, copies[name] = engine.allocate(tensor.type()));
  return copies;
}

Tensor random_input(const TensorType& type) {
  const Tensor values(DType::f32, type.shape);
  std::minstd_rand generator(1);
  const float range = type.dtype == DType::u8 ? 256 : 2;
  const float least = is_float(type.dtype) ? -1 : 0;
  for (float& value : values.values<float>()) value = least + range * static_cast<float>(generator() >> 7) / (1 << 24);
  return (type.dtype == DType::boolean ? values.as(DType::u8) : values).as(type.dtype);
}

}  // namespace

Spread spread_of(Reals times) {
  std::ranges::sort(times);
  return {std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size()), median(times),
          times.back()};
}

double percentile(const Reals& sorted, double percent) {
  const auto count = static_cast<double>(sorted.size());
  return sorted[static_cast<std::size_t>(std::clamp(std::ceil(percent * count / 100), 1.0, count)) - 1];
}

Tensors random_inputs(const std::vector<TensorInfo>& inputs, const Shapes& shapes) {
  Tensors tensors;
  for (const TensorInfo& input : inputs) tensors[input.name] = random_input({input.type.dtype, shapes.at(input.name)});
  return tensors;
}

Timing measure(const Engine& engine, const Tensors& inputs, double seconds) {
  const bool is_host = engine.info().device == "cpu";
  Context context = engine.context();
  // Only a run tells the shapes of outputs that depend on the data.
  const Tensors outputs = context.run(inputs);
  const Tensors device_inputs = is_host ? inputs : on_device(engine, inputs);
  const Tensors device_outputs = is_host ? outputs : on_device(engine, outputs);

  // A new context holds no buffers for copies.
  if (!is_host) context = engine.context();
  const Reals times = sample(seconds, [&] { return context.time(device_inputs, device_outputs); });
  Timing timing{.median = median(times),
                .p99 = percentile(times, 99),
                .least = times[0],
                .with_copies = median(times),
                .runs = std::ssize(times),
                .working_bytes = context.memory_bytes() + bytes_of(inputs) + bytes_of(outputs)};
  if (is_host) return timing;
  const auto from_host_to_host = by_wall_clock([&] {
    context.enqueue(inputs, outputs);
    context.synchronise();
  });
  // A context spends its first eleven runs on finding out whether to cut a large batch into parts.
  timing.with_copies = median(sample(seconds / 4, from_host_to_host, 11));
  return timing;
}

ChangingTiming measure_changing(const Engine& engine, const std::function<Shapes()>& draw,
                                const std::function<Tensors(const Shapes&)>& fill, double seconds) {
  constexpr std::size_t most_requests = 1000;
  const bool is_host = engine.info().device == "cpu";
  Context context = engine.context();
  const auto time = [&](const Shapes& shapes) {
    const Tensors inputs = is_host ? fill(shapes) : on_device(engine, fill(shapes));
    const Stopwatch stopwatch;
    const Tensors outputs = context.launch(inputs);
    context.synchronise();
    return stopwatch.seconds() * 1000;
  };
  std::vector<Shapes> requests;
  Reals first_calls;
  const Stopwatch stopwatch;
  while (requests.size() < fewest_runs || (stopwatch.seconds() < seconds && requests.size() < most_requests)) {
    const Shapes shapes = draw();
    const double milliseconds = time(shapes);
    if (std::ranges::find(requests, shapes) == requests.end()) first_calls.push_back(milliseconds);
    requests.push_back(shapes);
  }
  Reals again(requests.size());
  std::ranges::transform(requests, again.begin(), time);
  return {std::ssize(requests), std::ssize(first_calls), spread_of(first_calls), spread_of(again)};
}

std::vector<StepTime> profile(const Engine& engine, const Tensors& inputs, double seconds) {
  Context context = engine.context();
  std::vector<StepTime> steps = context.profile(inputs);
  std::vector<Reals> times(steps.size());
  const Stopwatch stopwatch;
  for (std::size_t runs = 0; runs < fewest_runs || (stopwatch.seconds() < seconds && runs < 100); ++runs) {
    const std::vector<StepTime> run = context.profile(inputs);
    for (std::size_t i = 0; i < steps.size(); ++i) times[i].push_back(run.at(i).milliseconds);
  }
  for (std::size_t i = 0; i < steps.size(); ++i) {
    std::ranges::sort(times[i]);
    steps[i].milliseconds = median(times[i]);
  }
  return steps;
}

std::int64_t peak_resident_bytes() {
  // getrusage would also count what the parent had before it started this program.
  std::FILE* status = std::fopen("/proc/self/status", "re");
  if (status == nullptr) return 0;
  long long kibibytes = 0;
  std::array<char, 256> line{};
  while (std::fgets(line.data(), line.size(), status) != nullptr) std::sscanf(line.data(), "VmHWM: %lld", &kibibytes);
  std::fclose(status);
  return kibibytes * 1024;
}

}  // namespace ferrule::cli
