// The GPU's kernels for frames and boxes, against the host's code.
#include <algorithm>
#include <random>

#include "base/elements.hpp"
#include "support/checks.hpp"
#include "vision/detector/batches.hpp"
#include "vision/heads/box_selector.hpp"
#include "vision/heads/gpu_masks.hpp"
#include "vision/input/frame_device.hpp"

namespace ferrule::vision {
namespace {

std::shared_ptr<Gpu> open_gpu() {
  Network network;
  network.output("y", network.relu(network.input("x", {DType::f32, {1}})));
  try {
    return gpu_of(build(network, {.device = "cuda", .effort = 0}));
  } catch (const Exception& exception) {
    if (exception.error().code != ErrorCode::no_device) throw;
    return nullptr;
  }
}

class GpuFrames : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!gpu) GTEST_SKIP() << "there is no GPU";
  }

  /// Whether the GPU chose among these tables' boxes. If it did, they must be the host's.
  bool selects(const Tensor& tables, const Selection& selection, std::size_t least) const;

  std::shared_ptr<Gpu> gpu = open_gpu();
};

Tensor noise(const Shape& shape) { return testing::random_tensor({DType::u8, shape}, 1, 0, 256); }

TEST(Candidates, AreRankedByScoreAndThenByPlace) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  Candidates found(3000);
  for (std::int64_t row = 0; row < std::ssize(found); ++row) {
    const float score = std::ldexp(static_cast<float>(random() % 41) - 20, static_cast<int>(random() % 9) - 8);
    found[row] = {.score = row % 2 == 0 ? score : -score / 3, .row = row};
  }
  const Candidates best_first = ranked(found);
  std::ranges::stable_sort(found, std::greater<>(), &Candidate::score);
  EXPECT_TRUE(std::ranges::equal(best_first, found, {}, &Candidate::row, &Candidate::row));
}

TEST_F(GpuFrames, ArePreparedExactlyAsOnTheHost) {
  const FrameDevice device(gpu);
  const Tensor colour = noise({90, 150, 3});
  const std::vector<Surface> frames = {{colour},
                                       {noise({41, 40, 1})},
                                       {noise({40, 40, 3})},
                                       {strided_view(colour, {88, 70, 3}, {450, 6, -1}, 2)},
                                       nv12_surface(noise({108, 50}), ColourMatrix::bt709)};
  const std::vector<TensorType> inputs = {
      {DType::f32, {1, 3, 40, 40}}, {DType::f16, {1, 40, 40, 3}}, {DType::u8, {1, 1, 40, 40}}};
  for (const TensorType& input : inputs) {
    for (const char* resize : {"", "letterbox", "letterbox-top-left", "47"}) {
      for (const char* filter : {"linear", "bilinear", "bicubic"}) {
        Preprocessing settings{.resize = resize, .filter = filter, .channels = input.shape[3] == 3 ? "rgb" : "bgr"};
        if (input.dtype != DType::u8) std::tie(settings.mean, settings.scale) = std::pair("10,20,30", "1/58,1/57,2");
        const InputLayout layout({"x", input}, settings);
        std::vector<PlacedFrame> placed;
        std::vector<Tensor> images;
        for (const Surface& frame : frames) {
          placed.push_back(device.place(frame, layout));
          images.push_back(to_image(frame));
        }
        ASSERT_TRUE(read_reals(gpu->fetch(device.batch(placed, layout))) ==
                    read_reals(Preprocessor({"x", input}, settings).batch(images)))
            << to_string(input) << " " << resize << " " << filter;
      }
    }
  }
}

TEST_F(GpuFrames, ShrinkByAnyFactorInBatchesOfAnySize) {
  const FrameDevice device(gpu);
  const InputLayout layout({"x", {DType::f32, {1, 3, 4, 5}}}, {});
  std::vector<Tensor> images;
  std::vector<PlacedFrame> placed;
  for (std::int64_t i = 0; i < 19; ++i) {
    images.push_back(noise({1 + i, 1 + 40 * i, 3}));
    placed.push_back(device.place({images.back()}, layout));
  }
  EXPECT_EQ(read_reals(gpu->fetch(device.batch(placed, layout))), read_reals(Preprocessor(layout.input).batch(images)));
}

TEST_F(GpuFrames, ComeBackUprightFromAnyStrides) {
  const FrameDevice device(gpu);
  const Tensor planes = noise({30, 14});
  const Tensor channels_first = noise({3, 9, 11});
  for (unsigned orientation = 1; orientation <= 8; ++orientation) {
    const auto turned = [&](const Tensor& packed) {
      const Surface frame = nv12_surface(packed, ColourMatrix::bt601, true);
      return Surface{upright_view(frame.pixels, orientation), upright_view(frame.chroma, orientation), frame.matrix,
                     true};
    };
    EXPECT_EQ(read_reals(device.fetch_image(turned(gpu->send(planes)))), read_reals(to_image(turned(planes))));
  }
  EXPECT_EQ(read_reals(device.fetch_image({permuted_view(gpu->send(channels_first), Integers{1, 2, 0})})),
            read_reals(permuted_view(channels_first, Integers{1, 2, 0})));
}

/// Two images' boxes, in clusters. Scores take few values, so that many tie.
Tensor crowded_tables(const ScoredRows& head, float side) {
  std::mt19937 random(7);
  const auto draw = [&](float least, float most) { return std::uniform_real_distribution(least, most)(random); };
  const auto score = [&] { return std::floor(std::pow(draw(0, 1), 3.0F) * 512) / 512; };
  const Table& table = head.table;
  Reals values;
  for (std::int64_t row = 0; row < 2 * table.rows(); ++row) {
    const auto centre = [&] { return std::floor(draw(0, 12)) * 50 + draw(0, side); };
    if (head.boxes == ScoredRows::Boxes::relative_to_cells) {
      values.insert(values.end(), {draw(0, 1), draw(0, 1), draw(0, 2), draw(0, 2)});
    } else {
      values.insert(values.end(), {centre(), centre(), draw(side, 2 * side), draw(side, 2 * side)});
    }
    for (std::int64_t field = 4; field < table.fields(); ++field) values.push_back(score());
  }
  const Tensor rows = real_tensor({table.output.type.dtype, {2, table.rows(), table.fields()}}, values);
  return table.is_transposed ? permuted_view(rows, Integers{0, 2, 1}).as(rows.dtype()) : rows;
}

constexpr Size input_size{320, 256};

Candidates kept_on_host(const Outputs& outputs, const Selection& selection) {
  Candidates found = selection.head(outputs);
  std::erase_if(found, [&](const Candidate& box) {
    return !selection.classes.empty() && std::ranges::count(selection.classes, box.class_id) == 0;
  });
  std::ranges::stable_sort(found, std::greater<>(), &Candidate::score);
  return selection.head.has_angle ? suppress_rotated(found, selection.iou) : suppress(found, selection.iou);
}

bool GpuFrames::selects(const Tensor& tables, const Selection& selection, std::size_t least) const {
  const BoxSelector selector(gpu, selection);
  const Table& table = selection.head.table;
  const BoxSelector::Workspace workspace = selector.workspace(tables.shape(), input_size);
  const Tensor on_gpu = gpu->send(tables);
  // A workspace serves again.
  for (int run = 0; run < 2; ++run) gpu->start(selector.selection(on_gpu, workspace), gpu->thread_stream());
  gpu->wait(gpu->thread_stream());
  for (std::int64_t image = 0; image < 2; ++image) {
    const std::optional<Tensor> rows = selector.kept_rows(workspace, image);
    if (!rows) return false;
    const std::string name = "YOLO";
    const Tensors whole{{table.output.name, row_of(tables, image)}};
    const Tensors kept{{table.kept_name(), *rows}};
    const Placement placement{input_size.width, input_size.height};
    const Outputs from_host{whole, name, placement, input_size, selection.threshold};
    const Outputs from_gpu{kept, name, placement, input_size, selection.threshold};
    const Candidates expected = kept_on_host(from_host, selection);
    const Candidates found = *selection.head.kept(from_gpu);
    const TableValues all_values(from_host, table);
    const TableValues kept_values(from_gpu, table);
    EXPECT_GE(expected.size(), least);
    EXPECT_EQ(found.size(), expected.size());
    for (std::size_t i = 0; i < std::min(found.size(), expected.size()) && !HasFailure(); ++i) {
      const auto facts = [](const Candidate& box) { return std::tuple(box.score, box.class_id, box.angle); };
      EXPECT_EQ(facts(found[i]), facts(expected[i])) << i;
      EXPECT_NEAR(found[i].left, expected[i].left, 1e-3) << i;
      EXPECT_NEAR(found[i].bottom, expected[i].bottom, 1e-3) << i;
      if (kept_values.fields() == 6) continue;
      EXPECT_EQ(kept_values.at(found[i].row, kept_values.fields() - 1),
                all_values.at(expected[i].row, table.fields() - 1));
    }
  }
  return true;
}

ScoredRows columns(std::int64_t classes, std::int64_t extra, std::int64_t rows, DType dtype = DType::f32) {
  return {{{"table", {dtype, {1, 4 + classes + extra, rows}}}, true}, classes};
}

TEST_F(GpuFrames, KeepTheBoxesThatTheHostDoes) {
  const ScoredRows crowd = columns(1, 0, 4001);
  EXPECT_TRUE(selects(crowded_tables(crowd, 30), {crowd, 0.01F, 0.45F}, 300));
  EXPECT_TRUE(selects(crowded_tables(crowd, 30), {crowd, 0.9F, 0.2F}, 50));
  EXPECT_TRUE(selects(crowded_tables(crowd, 30), {crowd, 1, 0.45F}, 0));
  EXPECT_TRUE(selects(crowded_tables(crowd, 200), {crowd, 0.001F, 0.3F}, 20)) << "too few to end in the first pass";
  const ScoredRows masks = columns(19, 32, 1500, DType::f16);
  EXPECT_TRUE(selects(crowded_tables(masks, 200), {masks, 0.25F, 0.3F}, 200));
  EXPECT_TRUE(selects(crowded_tables(masks, 200), {masks, 0.25F, 0.45F, {0, 18, 99}}, 20));
  ScoredRows rotated = columns(2, 1, 3700);
  rotated.has_angle = true;
  EXPECT_TRUE(selects(crowded_tables(rotated, 30), {rotated, 0.001F, 0.1F}, 20)) << "two passes";
  EXPECT_TRUE(selects(crowded_tables(rotated, 30), {rotated, 0.6F, 0.45F}, 100));
  ScoredRows rows{{{"table", {DType::f32, {1, 1680, 8}}}}, 3, true};
  EXPECT_TRUE(selects(crowded_tables(rows, 30), {rows, 0.05F, 0.45F}, 100));
  rows.boxes = ScoredRows::Boxes::relative_to_cells;
  EXPECT_TRUE(selects(crowded_tables(rows, 30), {rows, 0.05F, 0.45F}, 100));
}

/// Each box overlaps only its neighbours and scores a little less than the last, so each fate hangs on all before it.
TEST_F(GpuFrames, FollowAChainOfOverlapsThroughAllItsChunks) {
  constexpr std::int64_t rows = 2040;
  const ScoredRows head{{{"table", {DType::f32, {1, rows, 5}}}}, 1};
  Reals values;
  for (std::int64_t row = 0; row < 2 * rows; ++row) {
    const auto link = static_cast<double>(row * 7 % rows);
    values.insert(values.end(), {10 + 3 * link, 50, 10, 10, 0.9 - link / 4096});
  }
  EXPECT_TRUE(selects(real_tensor({DType::f32, {2, rows, 5}}, values), {head, 0.25F, 0.45F}, rows / 2));
}

TEST_F(GpuFrames, LeaveUnusualTablesToTheHost) {
  const ScoredRows head = columns(3, 0, 2000);
  const Selection usual{head, 0.9F, 0.45F};
  EXPECT_FALSE(selects(crowded_tables(head, 30), {head, 0.25F, 1}, 0)) << "more boxes than there is room for";
  EXPECT_FALSE(selects(crowded_tables(head, 30), {head, 0.9F, 0.45F, {}, 2}, 0)) << "a class without a name";
  for (const float score : {-1.0F, 2.0F, NAN}) {
    const Tensor tables = crowded_tables(head, 30);
    tables.values<float>().back() = score;
    EXPECT_FALSE(selects(tables, usual, 0)) << score;
  }
  for (const float corner : {0.5F, NAN}) {
    const Tensor tables = crowded_tables(head, 30);
    std::ranges::fill(tables.values<float>().first(4 * 2000), corner);
    EXPECT_FALSE(selects(tables, usual, 0)) << corner;
  }
}

TEST_F(GpuFrames, MakeTheMasksThatTheHostDoes) {
  constexpr std::int64_t objects = 130;
  const std::string name = "YOLO";
  const Size image{90, 150};
  const Tensor table = testing::random_tensor({DType::f32, {1, objects, 11}}, 1, -1, 1);
  Candidates boxes;
  std::vector<Detection> windows;
  for (std::int64_t i = 0; i < objects; ++i) {
    const auto step = static_cast<float>(i);
    boxes.push_back({.row = objects - 1 - i});
    windows.push_back({step * 1.1F, step / 3, i % 2 == 0 ? 150 : step * 1.1F + 0.4F, 90 - step / 4});
  }
  for (const Shape& shape : {Shape{1, 5, 16, 16}, Shape{1, 16, 16, 5}}) {
    const bool is_last = shape[3] == 5;
    const Tensor planes = testing::random_tensor({is_last ? DType::f16 : DType::f32, shape}, 2, -1, 1);
    const PrototypeMasks masks{
        {{"table", table.type()}}, {"planes", planes.type()}, is_last, std::make_shared<GpuMasks>(gpu)};
    const auto made_from = [&](const Tensor& prototypes) {
      std::vector<Detection> found = windows;
      masks({{{"table", table}, {"planes", prototypes}}, name, {64, 64, 64 / 150.0, 38 / 90.0, 0, 13}, image}, boxes,
            found);
      std::vector<std::tuple<std::int64_t, std::int64_t, Shape, Integers>> all;
      for (const Detection& box : found)
        all.emplace_back(box.mask->left, box.mask->top, box.mask->pixels.shape(), read_integers(box.mask->pixels));
      return all;
    };
    EXPECT_TRUE(made_from(gpu->send(planes)) == made_from(planes));
    write_reals(Reals(planes.count(), NAN), planes);
    EXPECT_THROW(made_from(gpu->send(planes)), Exception);
  }
}

}  // namespace
}  // namespace ferrule::vision
