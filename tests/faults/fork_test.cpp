// A child is forked while other threads are inside the engine.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <semaphore>
#include <thread>

#include "devices.hpp"

namespace ferrule::testing {
namespace {

bool holds_in_a_child(const std::function<bool()>& test) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(test() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(AForkedChild, RunsAlthoughAThreadOfItsParentWasPlanning) {
  static std::binary_semaphore has_started(0);
  static std::binary_semaphore may_finish(0);
  static std::atomic<bool> pauses = false;
  const auto infer = [](const auto&, auto inputs) {
    if (pauses.exchange(false)) {
      has_started.release();
      may_finish.acquire();
    }
    return std::vector{inputs[0]};
  };
  const auto copy = [](const auto&, auto inputs, auto outputs) {
    std::memcpy(outputs[0].data(), inputs[0].data(), inputs[0].byte_count());
  };
  register_operator({.name = "Pause", .infer = infer, .run = copy});
  Network network;
  network.output("y", network.add("Pause", {network.input("x", {DType::f32, {-1}})})[0]);
  const Engine engine = build_for_cpu(network, {.threads = 1});
  const auto copies = [&](std::int64_t size) {
    return static_cast<bool>(is_close(engine.run({{"x", wavy({size})}}).at("y"), wavy({size})));
  };
  pauses = true;
  const std::jthread planner([&] { copies(5); });
  has_started.acquire();
  EXPECT_TRUE(holds_in_a_child([&] { return copies(5) && copies(6); }));
  may_finish.release();
}

TEST(AForkedChild, RunsWhateverTheThreadsOfItsParentWereDoing) {
  const Network network = small_classifier();
  const Engine engine = build_for_cpu(network, {.shapes = {{"image", {2, 3, 10, 8}}}, .threads = 1});
  const Tensors inputs = image_of({1, 3, 4, 4});
  const Tensors expected = run_reference(network, inputs);
  const auto work = [&](const std::stop_token& stop) {
    for (std::int64_t round = 0; !stop.stop_requested(); ++round) {
      engine.run(image_of({1, 3, 5 + round % 200, 5}));
      engine.outputs();
    }
  };
  const std::array threads = {std::jthread(work), std::jthread(work)};
  for (int round = 0; round < 20; ++round) {
    ASSERT_TRUE(holds_in_a_child([&] { return are_close(engine.run(inputs), expected) && !engine.outputs().empty(); }));
  }
}

}  // namespace
}  // namespace ferrule::testing
