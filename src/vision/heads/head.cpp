#include "vision/heads/head.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace ferrule::vision {
namespace {

std::string describe_all(const Tensors& tensors) {
  std::vector<TensorInfo> types;
  for (const auto& [name, tensor] : tensors) types.push_back({name, tensor.type()});
  return describe(types);
}

}  // namespace

std::string describe(std::span<const TensorInfo> tensors) {
  std::string text;
  for (const TensorInfo& tensor : tensors) text += join(text.empty() ? "" : ", ", quote(tensor.name), " ", tensor.type);
  return text;
}

bool name_has(const TensorInfo& tensor, std::string_view word) {
  return lower_case(tensor.name).find(word) != std::string::npos;
}

std::string Evidence::stored(const char* key) const {
  const auto found = info.metadata.find(key);
  return found == info.metadata.end() ? "" : found->second;
}

Tensor Outputs::reals(const TensorInfo& expected, std::optional<int> fixed_axis) const {
  const auto found = tensors.find(expected.name);
  const Shape& shape = expected.type.shape;
  const auto fits = [&](const Shape& given) {
    if (given.rank() != shape.rank() || (fixed_axis && given[*fixed_axis] != shape[*fixed_axis])) return false;
    return shape.rank() == 0 || shape[0] != 1 || given[0] == 1;
  };
  if (found == tensors.end() || !fits(found->second.shape())) {
    fail(ErrorCode::invalid_argument, join("the outputs lack ", quote(expected.name), " ", expected.type),
         "pass what the detector's engine gave for one image");
  }
  return found->second.as(DType::f32);
}

int Outputs::class_number(float value) const {
  if (!(std::abs(value) < 1e9F) || std::abs(value - std::round(value)) > 1e-3F) contradict("a class number", value);
  return static_cast<int>(std::lround(value));
}

void Outputs::contradict(std::string_view what, float value) const {
  if (std::isfinite(value)) contradict(join(what, " is ", value));
  fail(ErrorCode::invalid_model,
       join(what, " is ", std::isnan(value) ? "NaN" : "infinite", " in the outputs ", describe_all(tensors)),
       "`ferrule compare` finds the layer where that starts; in FP16, keep that layer in FP32");
}

void Outputs::contradict(std::string_view finding) const {
  fail(ErrorCode::unsupported,
       join("the outputs ", describe_all(tensors), " are shaped as the head ", quote(head), ", but ", finding),
       "export the model with its metadata and all its outputs, and check its class names; "
       "`ferrule run --save` gives the outputs of any other head to decode");
}

Head yolo_head(std::string name, std::function<Candidates(const Outputs&)> decode) {
  return {.name = std::move(name),
          .decode = std::move(decode),
          .preprocessing = Preprocessing{.resize = "letterbox", .scale = "1/255"},
          .threshold = 0.25F,
          .needs_suppression = true,
          .usual_side = 640};
}

bool are_in_fractions(const Candidates& found) {
  return !found.empty() &&
         std::ranges::all_of(found, [](const Candidate& box) { return is_in_fractions(box.corners()); });
}

void scale_fractions(Candidates& found, const Outputs& outputs) {
  // Boxes are not always clipped, and a poor one can be several times as large as the image.
  constexpr float farthest = 8;
  const auto width = static_cast<float>(outputs.placement.width);
  const auto height = static_cast<float>(outputs.placement.height);
  for (Candidate& box : found) {
    const float middle = std::max(box.left + box.right, box.top + box.bottom) / 2;
    if (middle > farthest) outputs.contradict("a box's centre, which should be a fraction of the image,", middle);
    box.left *= width;
    box.right *= width;
    box.top *= height;
    box.bottom *= height;
    box.was_in_fractions = true;
  }
}

void check_corners(const Candidates& found, const Outputs& outputs) {
  for (const Candidate& box : found) {
    if (box.right < box.left - 1 || box.bottom < box.top - 1) outputs.contradict("a box's corners are out of order");
  }
}

}  // namespace ferrule::vision
