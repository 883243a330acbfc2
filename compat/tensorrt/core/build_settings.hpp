// What a builder and its configuration say, in either language.
#pragma once

#include "core/calibration.hpp"
#include "core/plan.hpp"
#include "core/table.hpp"

namespace ferrule::tensorrt {

/// An IProgressMonitor.
struct Monitor {
  std::function<void(const std::string& phase, const std::string& parent, int steps)> start;
  /// False ends the build.
  std::function<bool(const std::string& phase, int step)> step;
  std::function<void(const std::string& phase)> finish;
};

struct BuildSettings {
  std::string device = default_device();
  /// BuilderFlags, without the `k`.
  Names flags;
  bool wants_dla = false;
  /// The name of the network, and so of the engine.
  std::string name;
  std::int64_t max_batch = 1;
  /// TensorRT's level, from 0 to 5.
  int optimisation_level = 3;
  std::vector<Profile> profiles;
  std::vector<ProfileValues> profile_values;
  /// Patterns.
  std::vector<std::string> keep_fp32;
  std::optional<Calibrator> calibrator;
  std::optional<Profile> calibration_profile;
  /// For timing: INT8 with made-up ranges, if there are no others.
  bool invents_ranges = false;
  std::optional<Monitor> monitor;
  ProgressCallback progress;
  DeviceAllocator allocator;
};

/// Tells a monitor of a build's activities, as phases within one that lasts as long as this does.
class Phases {
 public:
  explicit Phases(const std::optional<Monitor>& monitor);
  Phases(const Phases&) = delete;
  Phases& operator=(const Phases&) = delete;
  ~Phases() = default;

  /// False if the monitor ends the build.
  bool report(const Progress& progress);
  void finish();

 private:
  const std::optional<Monitor>& monitor_;
  std::string phase_;
  int steps_ = 0;
  int next_step_ = 0;
};

}  // namespace ferrule::tensorrt
