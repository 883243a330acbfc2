#include "import/caffe/layer.hpp"

namespace ferrule::caffe {

const Shape& Layer::declared_shape() const {
  rank();
  return b.graph().shape(x());
}

int Layer::axis(std::string_view field, std::int64_t otherwise) const {
  return normalise_axis(param.integer(field, otherwise), rank());
}

std::int64_t Layer::positive(std::string_view field) const {
  const TextField& found = param.required(field);
  if (found.as_integer() < 1 || found.as_integer() > std::numeric_limits<std::int32_t>::max()) {
    found.refuse(join(quote(field), " is ", found.as_integer()), "use a number from 1 to 2147483647");
  }
  return found.as_integer();
}

ValueId Layer::channel_blob(std::string_view role, double centre, std::string_view filler) {
  const ValueId values =
      blob({.role = role, .shape = {declared_shape()[1]}, .centre = centre, .filler = &param.message(filler)});
  return b.along_axis(values, x(), 1);
}

Integers axis_range(std::int64_t first, std::int64_t last) {
  Integers axes;
  for (std::int64_t axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace ferrule::caffe
