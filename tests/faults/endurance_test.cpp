// Memory stays flat however long an engine is used. With FERRULE_TEST_LONG set, the counts are the full ones.
#include <malloc.h>
#include <unistd.h>

#include <fstream>
#include <iostream>

#include "backends/cuda/runtime/device.hpp"
#include "devices.hpp"

namespace ferrule::testing {
namespace {

std::int64_t rounds(std::int64_t full, std::int64_t quick) { return is_long_run() ? full : quick; }

/// Bytes, but for the last.
struct Usage {
  std::int64_t heap = 0;
  std::int64_t resident = 0;
  std::int64_t device = 0;
  std::int64_t descriptors_and_threads = 0;
};

class Endurance : public OnDevice {
 protected:
  static Usage usage() {
    Usage now;
    const struct mallinfo2 heap = mallinfo2();
    now.heap = static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
    std::ifstream("/proc/self/statm") >> now.resident >> now.resident;
    now.resident *= sysconf(_SC_PAGESIZE);
    for (const char* folder : {"/proc/self/fd", "/proc/self/task"}) {
      now.descriptors_and_threads += std::distance(std::filesystem::directory_iterator(folder), {});
    }
    if (GetParam() == "cpu") return now;
    const cuda::Device device(std::nullopt);
    const cuda::Device::Scope scope(device);
    std::size_t free = 0;
    std::size_t total = 0;
    cuda::check(cuda::driver().memory_info(&free, &total), "report its memory");
    now.device = static_cast<std::int64_t>(total - free);
    return now;
  }

  /// After `warm_up` rounds, `count` more may add `slack` bytes to the heap and the device.
  void expect_flat(std::int64_t warm_up, std::int64_t count, std::int64_t slack,
                   const std::function<void(std::int64_t)>& round) const {
    for (std::int64_t i = 0; i < warm_up; ++i) round(i);
    const Usage before = usage();
    for (std::int64_t i = 0; i < count; ++i) round(warm_up + i);
    const Usage after = usage();
    std::cout << join(count, " rounds on ", GetParam(), " added, in bytes: heap ", after.heap - before.heap,
                      ", resident ", after.resident - before.resident, ", device ", after.device - before.device, "\n");
    // NVIDIA's driver keeps pools of its own, on both sides.
    if (GetParam() != "cpu" && computes()) slack += 8 << 20;
    EXPECT_LE(after.heap - before.heap, slack);
    EXPECT_LE(after.device - before.device, slack);
    EXPECT_LE(after.descriptors_and_threads, before.descriptors_and_threads + 1);
    // A sanitizer has an allocator of its own, which holds freed memory back.
    if (before.heap > 0) {
      EXPECT_LE(after.resident - before.resident, slack + (4 << 20));
    }
  }

  const Network network = small_classifier();
  const Tensors inputs = image_of({1, 3, 9, 7});
  const Tensors expected = run_reference(network, inputs);
};

TEST_P(Endurance, InferencesLeaveMemoryFlat) {
  const Engine engine = build_here(network);
  expect_flat(100, rounds(1000000, 10000), 16 << 10, [&](std::int64_t) { engine.run(inputs); });
  EXPECT_TRUE(agree(engine.run(inputs), expected));
}

TEST_P(Endurance, LoadingRunningAndDestroyingLeaveMemoryFlat) {
  const ScratchFolder folder;
  build_here(network).save(folder / "a.engine");
  expect_flat(50, rounds(10000, 300), 32 << 10, [&](std::int64_t round) {
    const Engine engine = Engine::load(folder / "a.engine", {.device = GetParam(), .threads = round % 8 == 0 ? 2 : 1});
    engine.run(inputs);
    ASSERT_TRUE(agree(engine.run(inputs), expected));
  });
}

TEST_P(Endurance, RandomShapesLeaveMemoryBounded) {
  const Engine engine = build_here(network, {{"image", {2, 3, 40, 40}}});
  const Tensor pixels = wavy({4, 3, 72, 72});
  const auto run = [&](const Shape& shape) {
    engine.run({{"image", Tensor::wrap(pixels.data(), {DType::f32, shape})}});
  };
  run(pixels.shape());
  // The stride visits all 16,384 shapes, each once.
  expect_flat(300, rounds(10000, 500), 256 << 10, [&](std::int64_t round) {
    const std::int64_t code = round * 6311 % 16384;
    run({1 + code % 4, 3, 9 + code / 4 % 64, 9 + code / 256});
  });
}

FERRULE_ON_EACH_DEVICE(Endurance);

}  // namespace
}  // namespace ferrule::testing
