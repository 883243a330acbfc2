#include <algorithm>

#include "graph/define_op.hpp"
#include "ops/detection.hpp"

namespace ferrule {

void AnchorGrid::fields(Fields& field) {
  field("sizes", sizes);
  field("step_y", step_y);
  field("step_x", step_x);
  field("offset", offset);
  field("clip", clip);
}

Types AnchorGrid::infer(const Facts& in) const {
  if (sizes.empty() || sizes.size() % 2 != 0) {
    fail(ErrorCode::invalid_model, join("the anchors have ", sizes.size(), " sizes"),
         "give a width and a height for each of at least one box");
  }
  for (std::size_t i = 0; i < 2; ++i) {
    in.expect_integer(i, "sizes of the map and the image");
    const std::int64_t count = in.shape(i).count();
    const bool is_pair = may_equal(count, 2);
    const Integers extents = is_pair ? in.integers(i).value_or(Integers{}) : Integers{};
    if (!is_pair || std::ranges::any_of(extents, [](std::int64_t extent) { return extent < 1; })) {
      fail(ErrorCode::invalid_shape, join("the ", i == 0 ? "feature map" : "image", " has no height and width"),
           "anchors need two extents above 0");
    }
  }
  const std::optional<Integers> map = in.integers(0);
  if (!map) return {{DType::f32, {unknown_extent, 4}}};
  return {{DType::f32, {checked_product(checked_product((*map)[0], (*map)[1]), std::ssize(sizes) / 2), 4}}};
}

void AnchorGrid::evaluate(const Arguments& in, Results out) const {
  const Integers map = read_integers(in[0]);
  const Reals image = read_reals(in[1]);
  const double down = step_y != 0 ? step_y : image[0] / static_cast<double>(map[0]);
  const double across = step_x != 0 ? step_x : image[1] / static_cast<double>(map[1]);
  float* corner = out[0].values<float>().data();
  const auto put = [&](double value) { *corner++ = static_cast<float>(clip ? std::clamp(value, 0.0, 1.0) : value); };
  for (std::int64_t cell = 0; cell < map[0] * map[1]; ++cell) {
    const std::int64_t row = cell / map[1];
    const double y = (static_cast<double>(row) + offset) * down;
    const double x = (static_cast<double>(cell % map[1]) + offset) * across;
    for (std::size_t box = 0; box < sizes.size(); box += 2) {
      for (const double side : {-0.5, 0.5}) {
        put((x + side * sizes[box]) / image[1]);
        put((y + side * sizes[box + 1]) / image[0]);
      }
    }
  }
}

FERRULE_DEFINE_OP(AnchorGrid)

}  // namespace ferrule
