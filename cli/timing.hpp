#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "ferrule/engine.hpp"

namespace ferrule::cli {

/// Times are in milliseconds, for one run.
struct Timing {
  /// By the device's own clock, with the inputs already in its memory.
  double median = 0;
  double p99 = 0;
  double least = 0;
  /// From host memory to host memory, by the wall clock.
  double with_copies = 0;
  std::int64_t runs = 0;
  /// The context's working memory, with the inputs and outputs.
  std::int64_t working_bytes = 0;
};

struct Spread {
  double mean = 0;
  double median = 0;
  double most = 0;
};

Spread spread_of(std::vector<double> times);
/// The least of the times that this share of them does not exceed.
double percentile(const std::vector<double>& sorted, double percent);

/// Requests of changing sizes, by the wall clock, with the inputs already in the device's memory.
struct ChangingTiming {
  std::int64_t requests = 0;
  std::int64_t sizes = 0;
  /// The first call at each size.
  Spread first_call;
  /// All the requests, when they come a second time.
  Spread steady;
};

/// Seeded data. Integers other than pixels are 0 or 1, which are safe as indices and masks.
Tensors random_inputs(const std::vector<TensorInfo>& inputs, const Shapes& shapes);

Timing measure(const Engine& engine, const Tensors& inputs, double seconds);
/// The engine should not have run yet. `draw` gives the next request's shapes, and `fill` its data.
ChangingTiming measure_changing(const Engine& engine, const std::function<Shapes()>& draw,
                                const std::function<Tensors(const Shapes&)>& fill, double seconds);
/// The median time of each step, over the runs that fit in `seconds`.
std::vector<StepTime> profile(const Engine& engine, const Tensors& inputs, double seconds);

/// The most memory that this process has had resident.
std::int64_t peak_resident_bytes();

}  // namespace ferrule::cli
