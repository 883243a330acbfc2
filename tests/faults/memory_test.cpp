// Running out of memory at any point is an error, after which everything still works.
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "devices.hpp"
#include "support/allocator.hpp"

namespace {
/// The allocation that brings this to zero fails.
thread_local std::int64_t countdown = 0;
/// Whether all later ones do too.
thread_local bool is_lasting = false;
}  // namespace

bool may_allocate() {
  const bool fails = --countdown == 0 || (countdown < 0 && is_lasting);
  return !fails;
}

namespace ferrule::testing {
namespace {

/// False if `body` made fewer allocations than `which`.
bool fail_allocation(std::int64_t which, bool for_good, const std::function<void()>& body) {
  const auto disarm = [] {
    is_lasting = false;
    return std::exchange(countdown, 0) <= 0;
  };
  try {
    countdown = which;
    is_lasting = for_good;
    body();
    return disarm();
  } catch (const Exception& exception) {
    disarm();
    EXPECT_EQ(exception.error().code, ErrorCode::out_of_memory) << exception.what();
  } catch (const std::bad_alloc&) {
    disarm();
    EXPECT_TRUE(for_good) << "std::bad_alloc left the library, although there was memory for an error";
  }
  return true;
}

/// Runs `body` with its first allocation failing, alone and then with all later ones, and so on to its last. A quick
/// run takes every seventh.
void fail_each_allocation(const std::function<void()>& prepare, const std::function<void()>& body,
                          const std::function<void()>& check) {
  for (std::int64_t which = 1; !::testing::Test::HasFailure(); which += is_long_run() ? 1 : 7) {
    SCOPED_TRACE(join("allocation ", which));
    for (const bool for_good : {false, true}) {
      prepare();
      const bool was_reached = fail_allocation(which, for_good, body);
      check();
      if (was_reached) continue;
      EXPECT_GT(which, 1);
      return;
    }
  }
}

class Shortage : public OnDevice {
 protected:
  const Network network = small_classifier();
  const Tensors one = image_of({1, 3, 9, 7});
  const Tensors two = image_of({2, 3, 9, 7});
  const Tensors for_one = run_reference(network, one);
  const Tensors for_two = run_reference(network, two);
};

TEST_P(Shortage, MayComeAnywhereInABuild) {
  const BuildOptions options{.device = GetParam(), .threads = 1, .effort = 0};
  fail_each_allocation([] {}, [&] { build(network, options); }, [] {});
  EXPECT_TRUE(agree(build(network, options).run(one), for_one));
}

TEST_P(Shortage, MayComeAnywhereInALoadOrASave) {
  const ScratchFolder folder;
  const std::string path = folder / "a.engine";
  build_here(network).save(path);
  const LoadOptions options = here();
  const auto count_files = [](const std::string& name) {
    return std::distance(std::filesystem::directory_iterator(name), {});
  };
  const auto descriptors = count_files("/proc/self/fd");
  fail_each_allocation([] {}, [&] { Engine::load(path, options).save(path); },
                       [&] { EXPECT_EQ(count_files(folder.path()), 1); });
  EXPECT_EQ(count_files("/proc/self/fd"), descriptors);
  EXPECT_TRUE(agree(Engine::load(path, options).run(one), for_one));
}

TEST(Import, MayRunOutOfMemoryAnywhere) {
  const std::string path = "examples/digits/digits.onnx";
  const BuildOptions options{.device = "cpu", .threads = 2, .effort = 0};
  fail_each_allocation([] {}, [&] { build(import_model(path), options); }, [] {});
}

TEST(Network, MayRunOutOfMemoryAtAnyLayer) {
  const Tensor filters = wavy({4, 3, 3, 3});
  const auto make = [&] {
    Network network;
    network.output("y", network.relu(network.conv(network.input("x", {DType::f32, {1, 3, 5, 5}}), filters)));
    network.type(network.find("y"));
  };
  fail_each_allocation([] {}, make, [] {});
}

TEST_P(Shortage, MayComeAnywhereInAQuestion) {
  const Engine engine = build_here(network);
  const Shapes shapes = {{"image", {2, 3, 9, 7}}};
  const auto ask = [&] {
    engine.inputs();
    engine.outputs();
    engine.inputs(shapes);
    engine.info();
    engine.plan();
    network.inputs();
    network.tensor_names();
  };
  ask();
  fail_each_allocation([] {}, ask, [] {});
}

TEST_P(Shortage, MayComeAnywhereInARunAtANewSize) {
  std::optional<Context> context;
  const auto prepare = [&] {
    context = build_here(network).context();
    context->run(one);
  };
  const auto run_twice = [&] {
    context->run(two);
    context->run(two);
  };
  fail_each_allocation(prepare, run_twice, [&] {
    EXPECT_TRUE(agree(context->run(one), for_one));
    EXPECT_TRUE(agree(context->run(two), for_two));
  });
}

TEST_P(Shortage, IsNamedAndTheEngineStaysUsable) {
  Network grower;
  const Value x = grower.input("x", {DType::f32, {unknown_extent, 1}});
  const Value square = grower.add("MatMul", {x, grower.add("Transpose", {x})[0]})[0];
  grower.output("y", grower.add("ReduceMax", {square})[0]);
  const Engine engine = build_here(grower);
  Context context = engine.context();
  const Tensors small = {{"x", wavy({3, 1})}};
  const Tensors large = {{"x", Tensor(DType::f32, {1 << 18, 1})}};
  context.run(small);

  // The cap makes the host refuse the 256 GiB even where it would promise any amount.
  rlimit old{};
  getrlimit(RLIMIT_AS, &old);
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit cap{std::min(old.rlim_cur, pages * sysconf(_SC_PAGESIZE) + (rlim_t{64} << 30)), old.rlim_max};
  setrlimit(RLIMIT_AS, &cap);
  // The CPU's arena asks for 64 MiB of room to grow.
  const auto words = GetParam() == "cpu" ? std::vector<std::string>{"256.1 GiB", "host memory"}
                                         : std::vector<std::string>{"256.0 GiB", " free of "};
  EXPECT_TRUE(fails_with(ErrorCode::out_of_memory, words, [&] { context.run(large); }));
  setrlimit(RLIMIT_AS, &old);
  EXPECT_TRUE(agree(context.run(small), run_reference(grower, small)));
}

FERRULE_ON_EACH_DEVICE(Shortage);

}  // namespace
}  // namespace ferrule::testing
