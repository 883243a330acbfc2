// Eight threads share one engine, and use all of it at once.
#include <thread>

#include "devices.hpp"

namespace ferrule::testing {
namespace {

class EightThreads : public OnDevice {};

TEST_P(EightThreads, ShareOneEngine) {
  const Network network = small_classifier();
  const ScratchFolder folder;
  const std::string path = folder / "a.engine";
  build_here(network, {{"image", {2, 3, 10, 8}}}).save(path);
  // Its weights are still in the file, and it has no plan yet.
  std::optional<Engine> shared = Engine::load(path, {.device = GetParam(), .threads = 2});
  const auto work = [&](const Engine& engine, std::int64_t thread) {
    Context context = engine.context();
    for (std::int64_t round = 0; round < 40; ++round) {
      // Threads meet on some shapes, and together pass more of them than the engine keeps.
      const Shape shape{1 + round % 2, 3, 5 + round / 2, round % 4 == 0 ? 7 : 5 + thread};
      const Tensors inputs = image_of(shape);
      const Tensors expected = run_reference(network, inputs);
      EXPECT_TRUE(agree(engine.run(inputs), expected));
      EXPECT_TRUE(agree(context.run(inputs), expected));
      if (round % 8 != thread) continue;
      EXPECT_EQ(engine.outputs().size(), 2);
      EXPECT_EQ(engine.plan({{"image", shape}}).outputs[1].type, expected.at("features").type());
      engine.save(path);
      EXPECT_TRUE(agree(Engine::load(path, here()).run(inputs), expected));
    }
  };
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 8; ++thread) threads.emplace_back(work, *shared, thread);
  // Whichever thread ends last destroys the engine.
  shared.reset();
}

FERRULE_ON_EACH_DEVICE(EightThreads);

}  // namespace
}  // namespace ferrule::testing
