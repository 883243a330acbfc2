// What only a C++ caller can get wrong. tests/python checks the pixels and the boxes, through the command line.
#include "ferrule/vision.hpp"

#include <cmath>

#include "base/file.hpp"
#include "ferrule/detector.hpp"
#include "support/checks.hpp"

namespace ferrule::vision {
namespace {

using testing::fails_with;
using testing::is_close;

Tensor random_image(std::int64_t height, std::int64_t width) {
  return testing::random_tensor({DType::u8, {height, width, 3}}, 1, 0, 256);
}

TEST(Vision, RefusesTensorsThatAreNotImages) {
  const Preprocessor preprocessor({"x", {DType::f32, {1, 3, 4, 4}}});
  for (const Tensor& wrong : {Tensor(), Tensor(DType::f32, {4, 4, 3}), Tensor(DType::u8, {3, 4, 4})}) {
    EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"not an image"}, [&] { preprocessor.batch({&wrong, 1}); }));
  }
}

TEST(Vision, FillsOnlyRowsThatTheBatchHas) {
  const Preprocessor preprocessor({"x", {DType::f32, {-1, 3, 4, 4}}});
  const Tensor image = random_image(5, 7);
  const Tensor batch(preprocessor.type(2, image));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"row 2"}, [&] { preprocessor.fill(batch, 2, image); }));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_shape, {"[2, 3, 4, 4]"},
                         [&] { preprocessor.fill(Tensor(DType::f32, {2, 3, 4, 3}), 0, image); }));
}

TEST(Vision, WritesAStridedViewOfBgrPixelsAsRgb) {
  const Tensor bgr = random_image(5, 7);
  const Tensor rgb = Tensor::wrap(&bgr.values<std::uint8_t>()[2], bgr.type(), {.strides = Strides{21, 3, -1}});
  const testing::ScratchFolder folder;
  for (const char* name : {"a.png", "a.ppm"}) {
    write_image(folder / name, rgb);
    EXPECT_TRUE(is_close(read_image(folder / name), rgb.as(DType::u8)));
  }
}

TEST(Vision, DamagedFilesGiveAnImageOrAnError) {
  const testing::ScratchFolder folder;
  for (const char* name : {"a.png", "a.jpg", "a.ppm"}) {
    write_image(folder / name, random_image(9, 9));
    const std::string whole = read_file(folder / name);
    for (std::size_t i = 0; i < whole.size(); ++i) {
      std::string bytes = whole;
      bytes[i] = static_cast<char>(bytes[i] ^ 3);
      try {
        EXPECT_EQ(decode_image(bytes).shape().rank(), 3);
      } catch (const Exception& exception) {
        EXPECT_NE(exception.error().code, ErrorCode::internal) << exception.what();
      }
    }
  }
}

TEST(Vision, DrawsNothingForBoxesThatAreNowhere) {
  const Tensor image = random_image(20, 30);
  const std::vector<Detection> boxes = {{NAN, 0, 5, 5, 1, 0}, {0, 0, 1e30F, 5, 1, -4}, {-90, 500, -40, 600, 1, 99}};
  EXPECT_TRUE(is_close(draw_detections(image, boxes), image));
}

TEST(Vision, DetectorGivesBoxesInTheImagesPixelsAndChecksItsOutputs) {
  // The network gives its input back, so seven grey pixels are one row of an SSD's output.
  Network network;
  network.output("rows", network.relu(network.input("image", {DType::f32, {1, 1, 1, 7}})));
  const Detector detector(build(network, {.device = "cpu"}), {.preprocessing = {.mean = "0", .scale = "0.01"}});
  const std::vector<Detection> found =
      detector.detect(integer_tensor({DType::u8, {1, 7, 1}}, Integers{0, 200, 90, 0, 0, 50, 100}));
  ASSERT_EQ(found.size(), 1U);
  EXPECT_EQ(found[0].class_id, 2);
  EXPECT_FLOAT_EQ(found[0].right, 3.5F);
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"rows"}, [&] { detector.decode({}, random_image(2, 2)); }));
}

}  // namespace
}  // namespace ferrule::vision
