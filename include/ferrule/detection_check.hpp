// Bounding what quantisation does to a detector's detections. It is in the library ferrule_vision.
#pragma once

#include "ferrule/detector.hpp"

namespace ferrule::vision {

struct DetectionCheck {
  /// The network in FP32 on the CPU. Its `prepare` makes calibration samples from images.
  Detector detector;
  /// For `BuildOptions::task_error`: the share of detections, on either side, that have none of their class on the
  /// other with an IoU of 0.5. A partner's score may be well below the threshold.
  TaskError error;
};

/// Nothing unless the network has a head that Detector knows. `build` gives the shapes, threads and metadata.
FERRULE_API std::optional<DetectionCheck> check_detections(const Network& network, const BuildOptions& build = {},
                                                           const DetectorOptions& options = {});

}  // namespace ferrule::vision
