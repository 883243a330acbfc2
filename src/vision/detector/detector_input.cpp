#include "vision/detector/detector_input.hpp"

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "vision/heads/head.hpp"
#include "vision/input/image_axes.hpp"

namespace ferrule::vision {
namespace {

bool is_pixel_mask(const TensorInfo& input) { return input.name == "pixel_mask" && input.type.shape.rank() == 3; }
bool is_target_size(const TensorInfo& input) {
  return input.name == "orig_target_sizes" && input.type.shape.rank() == 2;
}

Shape shape_of(const TensorInfo& other, std::int64_t rows, Size size) {
  const Shape& shape = other.type.shape;
  if (is_target_size(other)) return {rows, 2};
  return {rows, shape[1] < 0 ? size.height : shape[1], shape[2] < 0 ? size.width : shape[2]};
}

}  // namespace

DetectorInput::DetectorInput(const std::vector<TensorInfo>& inputs) {
  for (const TensorInfo& input : inputs) {
    if (is_pixel_mask(input) || is_target_size(input)) {
      others.push_back(input);
    } else {
      image = input;
    }
  }
  if (inputs.size() != others.size() + 1 || image_axes(image).height < 0) {
    fail(ErrorCode::unsupported, join("a detector has one input, an image, but this model has ", describe(inputs)),
         "run it as any other model, and read its outputs yourself");
  }
}

Size DetectorInput::size() const {
  const ImageAxes axes = image_axes(image);
  const Shape& shape = image.type.shape;
  return {std::max<std::int64_t>(shape[axes.height], 0), std::max<std::int64_t>(shape[axes.width], 0)};
}

void DetectorInput::fill_size(Size size) {
  const ImageAxes axes = image_axes(image);
  Shape& shape = image.type.shape;
  if (shape[axes.height] < 0 && size.height > 0) shape[axes.height] = size.height;
  if (shape[axes.width] < 0 && size.width > 0) shape[axes.width] = size.width;
}

Shapes DetectorInput::shapes(std::int64_t rows) const {
  const ImageAxes axes = image_axes(image);
  Shape shape = image.type.shape;
  if (axes.batch >= 0) shape[axes.batch] = rows;
  if (axes.channel >= 0 && shape[axes.channel] < 0) shape[axes.channel] = 3;
  Shapes result{{image.name, shape}};
  for (const TensorInfo& other : others) result[other.name] = shape_of(other, rows, size());
  return result;
}

void DetectorInput::complete(Tensors& inputs, std::int64_t rows) const {
  const ImageAxes axes = image_axes(image);
  const Shape prepared = inputs.at(image.name).shape();
  const Size size{prepared[axes.height], prepared[axes.width]};
  for (const TensorInfo& other : others) {
    const TensorType type{other.type.dtype, shape_of(other, rows, size)};
    Tensor& tensor = inputs[other.name];
    if (is_target_size(other)) {
      tensor = broadcast_view(integer_tensor(Integers{size.width, size.height}), type.shape).as(type.dtype);
    } else if (tensor.type() != type) {
      tensor = uninitialised_tensor(type);
      copy_elements(broadcast_view(scalar_tensor(type.dtype, 1), type.shape), tensor);
    }
  }
}

}  // namespace ferrule::vision
