#pragma once

#include "footage.hpp"

namespace ferrule::cli {

/// The lines of `detect --json`. Thousands are written each second, so they are put together as text.
class DetectionJson {
 public:
  explicit DetectionJson(std::vector<std::string> labels) : labels_(std::move(labels)) {}

  std::string line(const Footage& footage, const Frame& frame, std::span<const vision::Detection> found);

 private:
  void add(std::string& text, const vision::Detection& box, const Shape& image);

  std::vector<std::string> labels_;
  /// Those that have been used, as JSON.
  std::map<int, std::string> quoted_labels_;
};

}  // namespace ferrule::cli
