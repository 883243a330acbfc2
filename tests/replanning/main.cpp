// Measures what a new input size costs: the time to plan, and the GPU kernels that have to be compiled.
#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <iostream>
#include <numeric>
#include <random>

#include "api/access.hpp"
#include "ferrule/kernel_cache.hpp"

namespace ferrule {
namespace {

constexpr const char* usage = R"(usage: replanning MODEL DEVICE PRECISION SHAPE LOW HIGH [run] [tune]
Every input has SHAPE, such as 1x3x224xN, where N takes each value from LOW to HIGH once, in a shuffled order.
The first tenth are the warm-up. With `run`, each size also runs twice, and the difference is given.
With `tune`, the engine is built at effort 1, as by default, and not at 0.
)";

/// The processor time of this process, which other programs do not disturb, and the time on the wall.
struct Cost {
  double processor = 0;
  double wall = 0;
};

template <class Body>
Cost milliseconds_of(const Body& body) {
  const auto now = [](clockid_t clock) {
    timespec time{};
    clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
  };
  const Cost start{now(CLOCK_PROCESS_CPUTIME_ID), now(CLOCK_MONOTONIC)};
  body();
  return {now(CLOCK_PROCESS_CPUTIME_ID) - start.processor, now(CLOCK_MONOTONIC) - start.wall};
}

Shape shape_for(const std::string& pattern, std::int64_t size) {
  Shape shape;
  for (std::size_t at = 0; at < pattern.size(); at = std::min(pattern.find('x', at), pattern.size()) + 1) {
    shape.push_back(pattern[at] == 'N' ? size : std::atoll(pattern.c_str() + at));
  }
  return shape;
}

void print(std::string_view what, std::vector<double> times) {
  if (times.empty()) return;
  std::ranges::sort(times);
  const auto at = [&](std::size_t percent) {
    return std::round(times[(times.size() - 1) * percent / 100] * 100) / 100;
  };
  std::cout << join(what, ": median ", at(50), " ms, 95th percentile ", at(95), " ms, worst ", at(100), " ms\n");
}

bool has(const std::vector<std::string>& words, std::string_view word) {
  return std::count(words.begin() + 7, words.end(), word) > 0;
}

Engine build_for(const std::vector<std::string>& words, std::int64_t size) {
  const std::map<std::string, Precision> precisions = {
      {"fp32", Precision::fp32}, {"tf32", Precision::tf32}, {"fp16", Precision::fp16}};
  const Network network = import_model(words[1]);
  BuildOptions options{
      .device = words[2], .precision = precisions.at(words[3]), .threads = 1, .effort = has(words, "tune") ? 1 : 0};
  for (const TensorInfo& input : network.inputs()) options.shapes[input.name] = shape_for(words[4], size);
  return build(network, options);
}

void measure(const std::vector<std::string>& words) {
  std::vector<std::int64_t> sizes(std::stoll(words[6]) - std::stoll(words[5]) + 1);
  std::iota(sizes.begin(), sizes.end(), std::stoll(words[5]));
  const std::int64_t cached = kernel_cache::show().kernels;
  // An extent varies only if the build overrides it, so the size that is built for lies outside the range.
  const Engine engine = build_for(words, sizes.back() + 1);
  std::ranges::shuffle(sizes, std::mt19937(1));
  const std::int64_t built = kernel_cache::show().kernels;
  std::int64_t warm = built;
  std::vector<double> processor;
  std::vector<double> wall;
  std::vector<double> first_runs;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    Types types;
    Tensors inputs;
    for (const TensorInfo& input : engine.inputs()) {
      inputs[input.name] = Tensor(types.emplace_back(input.type.dtype, shape_for(words[4], sizes[i])));
    }
    const Cost cost = milliseconds_of([&] { Access::runtime(engine)->first_stage(types); });
    const auto run = [&] { return has(words, "run") ? milliseconds_of([&] { engine.run(inputs); }).wall : 0; };
    const double first = run();
    const double second = run();
    if (i < sizes.size() / 10) {
      warm = kernel_cache::show().kernels;
      continue;
    }
    processor.push_back(cost.processor);
    wall.push_back(cost.wall);
    if (has(words, "run")) first_runs.push_back(first - second);
  }
  std::cout << join(processor.size(), " sizes after a warm-up of ", sizes.size() / 10, ", on ",
                    engine.info().device_name, "\n");
  print("planning, processor time", processor);
  print("planning, wall time", wall);
  print("first run less second", first_runs);
  std::cout << join("kernels compiled: ", built - cached, " by the build, ", warm - built, " in the warm-up, ",
                    kernel_cache::show().kernels - warm, " afterwards\n");
  std::cout << join("weights held: ", format_bytes(Access::runtime(engine)->backend().weights().bytes()), "\n");
}

}  // namespace
}  // namespace ferrule

int main(int count, char** words) {
  if (count < 7) {
    std::cerr << ferrule::usage;
    return 2;
  }
  // Compiles are counted in an empty cache, unless the caller names one.
  std::string cache = std::filesystem::temp_directory_path() / "ferrule-XXXXXX";
  setenv("FERRULE_CACHE", mkdtemp(cache.data()), 0);
  int status = 0;
  try {
    ferrule::measure({words, words + count});
  } catch (const std::exception& exception) {
    std::cerr << exception.what() << "\n";
    status = 1;
  }
  std::filesystem::remove_all(cache);
  return status;
}
