#include <cmath>
#include <limits>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/half.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

TEST(Half, EveryValueSurvivesARoundTrip) {
  for (std::uint32_t bits = 0; bits < 0x10000; ++bits) {
    const float value = f16_to_float(static_cast<std::uint16_t>(bits));
    if (std::isnan(value)) continue;
    ASSERT_EQ(float_to_f16(value), bits);
  }
}

TEST(Half, TiesRoundToEvenAndOverflowIsInfinite) {
  EXPECT_EQ(f16_to_float(float_to_f16(2049)), 2048);
  EXPECT_EQ(f16_to_float(float_to_f16(2051)), 2052);
  EXPECT_EQ(f16_to_float(float_to_f16(65519)), largest_f16);
  EXPECT_TRUE(std::isinf(f16_to_float(float_to_f16(65520))));
  EXPECT_EQ(bf16_to_float(float_to_bf16(257)), 256);
}

TEST(Tensor, ConversionToIntegersTruncatesAndSaturates) {
  const Tensor source = floats({4}, {-1.7, 300, -300, std::numeric_limits<double>::quiet_NaN()});
  EXPECT_EQ(read_integers(source.as(DType::i8)), (Integers{-1, 127, -128, 0}));
}

TEST(Tensor, StridedViewsCopyInTheirOwnOrder) {
  const Tensor matrix = floats({2, 3}, {0, 1, 2, 3, 4, 5});
  EXPECT_EQ(read_reals(permuted_view(matrix, Integers{1, 0})), (Reals{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(read_reals(strided_view(matrix, {3}, {-2}, 5)), (Reals{5, 3, 1}));
  EXPECT_EQ(read_reals(broadcast_view(floats({2, 1}, {7, 8}), {2, 2})), (Reals{7, 7, 8, 8}));
}

TEST(Tensor, MisuseIsRefused) {
  const Tensor tensor(DType::f32, {2, 3});
  EXPECT_TRUE(fails_with(ErrorCode::invalid_type, {"float32", "int32"}, [&] { tensor.values<int>(); }));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_shape, {"[7]"}, [&] { tensor.reshaped({7}); }));
  EXPECT_TRUE(fails_with(ErrorCode::limit_exceeded, {}, [] { Tensor(DType::f32, {1LL << 40, 1LL << 40}); }));
}

TEST(Shape, BroadcastingKeepsWhatIsKnown) {
  EXPECT_EQ(broadcast_shapes({-2, 1, -1}, {4, 5}), (Shape{-2, 4, 5}));
  EXPECT_EQ(broadcast_shapes({-2}, {-3}), (Shape{unknown_extent}));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_shape, {"[2]", "[3]"}, [] { broadcast_shapes({2}, {3}); }));
}

TEST(File, AnUnfinishedWriteKeepsTheOldContent) {
  const ScratchFolder folder;
  write_file(folder / "a", "old");
  OutputFile(folder / "a").write("new");
  EXPECT_EQ(read_file(folder / "a"), "old");
  EXPECT_TRUE(fails_with(ErrorCode::file_not_found, {"absent"}, [&] { read_file(folder / "absent"); }));
  EXPECT_TRUE(fails_with(ErrorCode::file_access, {"folder"}, [&] { read_file(folder.path()); }));
}

TEST(Text, SlipsFindTheirNamesAndControlCharactersAreEscaped) {
  const std::vector<std::string> names = {"coverage", "bboxes", "data"};
  EXPECT_EQ(nearest_names("bbox", names), std::vector<std::string>{"bboxes"});
  EXPECT_TRUE(nearest_names("logits", names).empty());
  EXPECT_EQ(quote("a\x1b"), "\"a\\x1b\"");
}

}  // namespace
}  // namespace ferrule::testing
