#include <algorithm>
#include <utility>

#include "core/build_settings.hpp"

namespace ferrule::tensorrt {
namespace {

constexpr const char* whole = "Building engine";

}  // namespace

Phases::Phases(const std::optional<Monitor>& monitor) : monitor_(monitor) {
  if (monitor_) monitor_->start(whole, "", 1);
}

bool Phases::report(const Progress& progress) {
  if (!monitor_) return true;
  const auto steps = static_cast<int>(std::clamp<std::int64_t>(progress.total, 1, INT32_MAX));
  if (progress.activity != phase_ || steps != steps_) {
    if (!phase_.empty()) monitor_->finish(std::exchange(phase_, ""));
    phase_ = progress.activity;
    steps_ = steps;
    next_step_ = 0;
    monitor_->start(phase_, whole, steps);
  }
  // A monitor hears of each step once, in order.
  const auto step = static_cast<int>(std::clamp<std::int64_t>(progress.done, 0, steps - 1));
  if (step < next_step_) return true;
  next_step_ = step + 1;
  return monitor_->step(phase_, step);
}

void Phases::finish() {
  if (!monitor_) return;
  if (!phase_.empty()) monitor_->finish(std::exchange(phase_, ""));
  monitor_->finish(whole);
}

}  // namespace ferrule::tensorrt
