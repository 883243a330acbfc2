// What the CPU back end promises beyond right answers, which the conformance suite checks.
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <ranges>
#include <set>
#include <thread>

#include "backends/cases/cases.hpp"
#include "backends/cpu/backend.hpp"
#include "backends/cpu/runtime/machine.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "base/thread_pool.hpp"
#include "ops/convolution.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "plan/planner.hpp"
#include "support/allocator.hpp"
#include "support/checks.hpp"

namespace {
std::atomic<std::int64_t> allocations = 0;
}  // namespace

bool may_allocate() {
  ++allocations;
  return true;
}

namespace ferrule::testing {
namespace {

/// A plan with its own executor and outputs.
struct Runner {
  Runner(Backend& backend, const Sample& sample, const Tuning& tuning = {})
      : plan(make_plan(sample.specialised(), backend, Precision::fp32, tuning)),
        executor(backend.make_executor()),
        inputs(sample.inputs()) {
    for (const TensorType& type : plan->outputs) outputs.emplace_back(type);
  }

  void run() const { executor->enqueue(plan, {inputs, outputs}, std::nullopt); }
  std::uint64_t result() const {
    run();
    return content_id(outputs.back());
  }

  PlanHandle plan;
  std::unique_ptr<Executor> executor;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

Sample small_network(std::int64_t size) {
  Sample s;
  s.output(s.conv(s.relu(s.conv(s.relu(s.conv(s.input({1, 3, size, size}), 160, 3, 2)), 160, 3)), 24, 1));
  return s;
}

bool runs_each_task_once(ThreadPool& pool, std::int64_t tasks) {
  std::vector<std::atomic<int>> runs(tasks);
  pool.run(tasks, [&](std::int64_t task, int thread) { runs[task] += thread < pool.threads() ? 1 : 2; });
  return std::ranges::all_of(runs, [](const std::atomic<int>& count) { return count == 1; });
}

/// The conformance suite has only a few sizes, and a scheme has a shorter form for each remainder.
TEST(Winograd, EveryTileIsRightWhereverTheImageEnds) {
  const std::shared_ptr<Backend> backend = cpu::make_backend(2);
  std::set<std::string> tried;
  for (const auto& [kernel, stride] : {std::pair(3, 1), {3, 2}, {4, 1}, {5, 1}, {7, 1}}) {
    for (std::int64_t size = 2; size <= 16; ++size) {
      Sample s;
      s.output(s.conv(s.image({1 + size % 3, 16, size * stride, (2 + size * 7 % 15) * stride}), 40, kernel, stride));
      const Tensor expected = evaluate_graph(s.graph(), s.inputs())[0];
      const Graph graph = s.specialised();
      const PlanHandle plan = make_plan(graph, *backend, Precision::fp32, {});
      const Step& step =
          *std::ranges::find_if(plan->steps | std::views::reverse, [](const Step& one) { return one.op.is<Conv>(); });
      for (const Candidate& candidate : backend->candidates(step)) {
        const Runner runner(*backend, s, {{tuning_key(step), candidate.name}});
        runner.run();
        ASSERT_TRUE(is_close(runner.outputs[0], expected, 2e-5)) << candidate.name << ": " << step.signature();
        for (const Step& ran : runner.plan->steps) tried.insert(ran.kernel_name);
      }
    }
  }
  for (const char* tile : {"2x2", "3x3", "4x4", "5x5", "6x6", "7x7"})
    EXPECT_TRUE(tried.contains(join("winograd-", tile)) && tried.contains(join("winograd-", tile, "-stored"))) << tile;
}

TEST(ThreadPool, RunsEachTaskOnceForCallersOnSeveralThreads) {
  ThreadPool pool(3);
  const auto call = [&] {
    for (int round = 0; round < 2000; ++round) ASSERT_TRUE(runs_each_task_once(pool, round % 23));
  };
  const std::jthread other(call);
  call();
}

/// Runs a job of slow tasks on each of two threads at once, and gives the workers that helped each.
std::array<std::set<int>, 2> helpers_of_two_callers(ThreadPool& pool) {
  std::array<std::set<int>, 2> helpers;
  std::mutex mutex;
  std::barrier both(2);
  std::atomic<int> finished = 0;
  EXPECT_TRUE(runs_each_task_once(pool, 8));
  const auto call = [&](int index) {
    const ThreadPool::Caller caller(pool);
    both.arrive_and_wait();
    pool.run(400, [&](std::int64_t /*task*/, int thread) {
      std::this_thread::sleep_for(std::chrono::microseconds(500));
      const std::lock_guard lock(mutex);
      if (thread > 0 && finished == 0) helpers[index].insert(thread);
    });
    ++finished;
    both.arrive_and_wait();
  };
  std::jthread other(call, 1);
  call(0);
  other.join();
  return helpers;
}

TEST(ThreadPool, SharesItsWorkersBetweenCallers) {
  ThreadPool pool(5, 6);
  for (const std::set<int>& helpers : helpers_of_two_callers(pool)) EXPECT_GE(helpers.size(), 2);
}

TEST(ThreadPool, LeavesTheCallersTheirCores) {
  ThreadPool full(2);
  for (const std::set<int>& helpers : helpers_of_two_callers(full)) EXPECT_TRUE(helpers.empty());
  ThreadPool pool(4);
  for (const std::set<int>& helpers : helpers_of_two_callers(pool)) EXPECT_FALSE(helpers.contains(3));
  std::atomic<int> begun = 0;
  pool.run(4, [&](std::int64_t /*task*/, int /*thread*/) {
    for (++begun; begun < 4;) std::this_thread::yield();
  });
}

TEST(ThreadPool, UsesNoTimeWhenIdleAndWakesAgain) {
  ThreadPool pool(3);
  ASSERT_TRUE(runs_each_task_once(pool, 8));
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 100);

  // Neither task can end until the other has begun, on another thread.
  std::atomic<int> begun = 0;
  pool.run(2, [&](std::int64_t /*task*/, int /*thread*/) {
    for (++begun; begun < 2;) std::this_thread::yield();
  });
}

TEST(ThreadPool, WorksInAForkedChild) {
  auto pool = std::make_unique<ThreadPool>(3);
  ASSERT_TRUE(runs_each_task_once(*pool, 8));
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    const bool works = runs_each_task_once(*pool, 100);
    pool.reset();
    _exit(works ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Machine, TakesTheTightestQuotaOfACgroupAndItsParents) {
  const ScratchFolder root;
  for (const char* folder : {"pods", "pods/one", "cpu,cpuacct"}) mkdir((root / folder).c_str(), 0700);
  write_file(root / "pods/cpu.max", "250000 100000\n");
  write_file(root / "pods/one/cpu.max", "max 100000\n");
  write_file(root / "cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  write_file(root / "cpu,cpuacct/cpu.cfs_period_us", "100000\n");

  EXPECT_EQ(cpu::cgroup_quota("0::/pods/one\n", root.path()), 3);
  EXPECT_EQ(cpu::cgroup_quota("5:memory:/x\n4:cpu,cpuacct:/docker/x\n", root.path()), 1);
  EXPECT_EQ(cpu::cgroup_quota("0::/\nnonsense", root.path()), 0);
}

TEST(Machine, RespectsTheAffinityMask) {
  std::jthread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(cpu::usable_cores(), 1);
  }).join();
}

TEST(CpuBackend, AllocatesNothingAfterTheFirstRun) {
  const auto backend = cpu::make_backend(2);
  for (const Case& tried : all_cases()) {
    const Runner runner(*backend, tried.sample());
    if (std::ranges::any_of(runner.plan->steps, [](const Step& step) { return step.kernel->is_reference(); })) continue;
    runner.run();
    const std::int64_t before = allocations;
    runner.run();
    EXPECT_EQ(allocations - before, 0) << tried.name;
  }
}

TEST(CpuBackend, PlansAnotherSizeWithoutPackingAgain) {
  const auto backend = cpu::make_backend(1);
  const Runner first(*backend, small_network(14));
  const std::int64_t packed = backend->weights().bytes();
  const Runner second(*backend, small_network(90));
  EXPECT_EQ(backend->weights().bytes(), packed);
}

TEST(CpuBackend, GivesTheSameBitsToExecutorsThatRunAtOnce) {
  const auto backend = cpu::make_backend(2);
  const Runner first(*backend, small_network(30));
  const Runner second(*backend, small_network(30));
  const std::uint64_t expected = first.result();
  const auto repeat = [&](const Runner* runner) {
    for (int round = 0; round < 20; ++round) ASSERT_EQ(runner->result(), expected);
  };
  const std::jthread other(repeat, &second);
  repeat(&first);
}

TEST(CpuBackend, NamesABadIndex) {
  Sample s;
  s.output(s.add(Gather{}, {s.constant({5, 3}), s.input(integer_tensor({1, 7}))}));
  const Runner runner(*cpu::make_backend(1), s);
  EXPECT_TRUE(fails_with(ErrorCode::bad_index, {"index 7", "from -5 to 4", "Gather"}, [&] { runner.run(); }));
}

TEST(CpuBackend, NamesABadIndexOfAScatter) {
  for (const Op& op : {Op(ScatterElements{}), Op(ScatterND{})}) {
    Sample s;
    const Shape updates{2, op.is<ScatterND>() ? 3 : 1};
    s.output(
        s.add(op, {s.input({5, 3}), s.input(integer_tensor({DType::i64, {2, 1}}, Integers{1, -6})), s.input(updates)}));
    const Runner runner(*cpu::make_backend(2), s);
    EXPECT_TRUE(fails_with(ErrorCode::bad_index, {"index -6", "from -5 to 4", "Scatter"}, [&] { runner.run(); }));
  }
}

TEST(CpuBackend, KeepsWeightsInHalfTheRoomOnlyWhereThatIsExact) {
  const auto bytes_for = [](const Tensor& weights) {
    const auto backend = cpu::make_backend(1);
    Sample s;
    s.output(s.add(MatMul{}, {s.input({1, 1024}), s.constant_of(weights)}));
    const Runner runner(*backend, s);
    return backend->weights().bytes();
  };
  const Tensor weights = random_tensor({DType::bf16, {1024, 1024}}, 1).as(DType::f32);
  EXPECT_EQ(bytes_for(weights), 2 * weights.count());
  weights.values<float>().back() = 0.1F;
  EXPECT_EQ(bytes_for(weights), 4 * weights.count());
}

TEST(CpuBackend, RefusesSettingsThatItCannotMeet) {
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"-1 threads"}, [] { cpu::make_backend(-1); }));
  setenv("FERRULE_CPU_TARGET", "mmx", 1);
  EXPECT_TRUE(fails_with(ErrorCode::no_device, {"\"mmx\"", "choose among"}, [] { cpu::make_backend(1); }));
  unsetenv("FERRULE_CPU_TARGET");
}

}  // namespace
}  // namespace ferrule::testing
