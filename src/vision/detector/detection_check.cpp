#include "ferrule/detection_check.hpp"

#include <algorithm>
#include <cmath>

#include "base/elements.hpp"
#include "ferrule/error.hpp"
#include "vision/detector/detector_input.hpp"
#include "vision/input/image_axes.hpp"

namespace ferrule::vision {
namespace {

using Detections = std::vector<Detection>;

bool are_partners(const Detection& a, const Detection& b) {
  const auto area = [](const Detection& box) { return (box.right - box.left) * (box.bottom - box.top); };
  const float shared = std::max(std::min(a.right, b.right) - std::max(a.left, b.left), 0.0F) *
                       std::max(std::min(a.bottom, b.bottom) - std::max(a.top, b.top), 0.0F);
  return a.class_id == b.class_id && shared >= (area(a) + area(b) - shared) / 2;
}

double count_alone(const Detections& found, const Detections& others) {
  return static_cast<double>(std::ranges::count_if(found, [&](const Detection& one) {
    return std::ranges::none_of(others, [&](const Detection& other) { return are_partners(one, other); });
  }));
}

struct Measure {
  Detector strict;
  /// So that a score which only crosses the threshold is no error.
  Detector lenient;
  std::string image_input;

  /// NaN if the FP32 outputs hold no detection, or cannot be read as this head.
  double operator()(const std::vector<Tensors>& inputs, const std::vector<Tensors>& expected,
                    const std::vector<Tensors>& actual) const {
    double total = 0;
    double alone = 0;
    for (std::size_t run = 0; run < inputs.size(); ++run) {
      const Tensor& input = inputs[run].at(image_input);
      const ImageAxes axes = image_axes({image_input, input.type()});
      const Tensor image(DType::u8, {input.shape()[axes.height], input.shape()[axes.width], 3});
      const std::optional<std::pair<Detections, Detections>> wanted = decode(expected[run], image);
      if (!wanted) return NAN;
      const std::optional<std::pair<Detections, Detections>> got = decode(actual[run], image);
      if (!got) return 1;
      total += static_cast<double>(wanted->first.size() + got->first.size());
      alone += count_alone(wanted->first, got->second) + count_alone(got->first, wanted->second);
    }
    return total > 0 ? alone / total : NAN;
  }

  /// Strictly and leniently. Nothing if the outputs contradict the head.
  std::optional<std::pair<Detections, Detections>> decode(const Tensors& outputs, const Tensor& image) const {
    try {
      std::pair both(strict.decode(outputs, image), lenient.decode(outputs, image));
      both.second.insert(both.second.end(), both.first.begin(), both.first.end());
      return both;
    } catch (const Exception& exception) {
      if (exception.error().code == ErrorCode::internal) throw;
      return std::nullopt;
    }
  }
};

}  // namespace

std::optional<DetectionCheck> check_detections(const Network& network, const BuildOptions& build,
                                               const DetectorOptions& options) {
  constexpr float lenient_threshold = 0.125F;
  try {
    // A classifier or a text model is not worth building to find that out.
    const DetectorInput input(network.inputs({}));
    const std::vector<TensorInfo> outputs = network.outputs();
    const Shape& first = outputs.at(0).type.shape;
    const bool is_image = input.image.type.shape.rank() >= 3 || !input.image.type.shape.has_rank();
    if (!is_image || (outputs.size() == 1 && first.rank() == 2 && first[1] > 7)) return std::nullopt;
    const Engine engine = ferrule::build(
        network,
        {.device = "cpu", .shapes = build.shapes, .threads = build.threads, .effort = 0, .metadata = build.metadata});
    DetectorOptions lenient = options;
    lenient.threshold = std::min(lenient_threshold, options.threshold.value_or(1) / 2);
    const Measure measure{Detector(engine, options), Detector(engine, lenient), input.image.name};
    return DetectionCheck{measure.strict, {"detections", measure}};
  } catch (const Exception& exception) {
    // Whatever is wrong with the model itself, the real build will say.
    if (exception.error().code == ErrorCode::internal) throw;
    return std::nullopt;
  }
}

}  // namespace ferrule::vision
