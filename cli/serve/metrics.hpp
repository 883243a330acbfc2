// Counts for Prometheus. Any thread may use them.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "serve/batcher.hpp"

namespace ferrule::serve {

/// The labels that tell a model's samples apart.
std::string model_labels(const std::string& name, const std::string& version);

class Metrics {
 public:
  void count_response(int status);
  void count_inference(const std::string& labels, int status, double seconds);
  /// In Prometheus's text format. `batchers` go by their labels.
  std::string text(const std::map<std::string, Batcher::Counts>& batchers) const;

 private:
  /// In seconds.
  static constexpr std::array bounds = {0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025,
                                        0.05,    0.1,    0.25,  0.5,    1.0,   2.5,  10.0};

  struct Inferences {
    std::map<int, std::int64_t> by_status;
    /// Those that succeeded within each bound, and their total time.
    std::array<std::int64_t, bounds.size()> within{};
    double seconds = 0;
  };

  mutable std::mutex mutex_;
  std::map<int, std::int64_t> responses_;
  std::map<std::string, Inferences> inferences_;
};

}  // namespace ferrule::serve
