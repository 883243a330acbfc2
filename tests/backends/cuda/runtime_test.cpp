// How the back end meets a driver, a compiler or a cache that lets it down.
#include <sys/wait.h>
#include <unistd.h>

#include "backends/cases/cases.hpp"
#include "backends/cuda/fake_gpu.hpp"
#include "base/file.hpp"
#include "ferrule/kernel_cache.hpp"
#include "plan/planner.hpp"

namespace ferrule::testing {
namespace {

class Runtime : public FakeGpu {
 protected:
  /// A plan of one kernel, from [1, 64] to [1, 64].
  static PlanHandle plan_on(Backend& backend) {
    Sample sample;
    sample.output(sample.relu(sample.input({1, 64})));
    return make_plan(sample.specialised(), backend, Precision::fp32, {});
  }
  static void plan_anew() { plan_on(*cuda::make_backend(std::nullopt)); }
  static void run(Executor& executor, const PlanHandle& plan, const Tensor& input) {
    executor.enqueue(plan, {std::array{input}, std::array{Tensor(plan->outputs[0])}}, std::nullopt);
  }

  ScratchFolder folder_;
  Variable cache_{"FERRULE_CACHE", folder_ / "cache"};
};

TEST_F(Runtime, AnImportedCacheServesWithoutNvrtc) {
  plan_anew();
  EXPECT_EQ(kernel_cache::export_to(folder_ / "kernels").kernels, 1);
  EXPECT_EQ(kernel_cache::clear().kernels, 1);
  const Variable hidden("FERRULE_NVRTC", folder_ / "absent.so");
  EXPECT_TRUE(fails_with(ErrorCode::no_device, {"NVRTC", "cache import"}, plan_anew));
  EXPECT_EQ(kernel_cache::import_from(folder_ / "kernels").kernels, 1);
  EXPECT_NO_THROW(plan_anew());
}

TEST_F(Runtime, TheHintNamesTheWheelThatHasTheNvrtcForTheCard) {
  const Variable hidden("FERRULE_NVRTC", folder_ / "absent.so");
  EXPECT_TRUE(fails_with(ErrorCode::no_device, {"NVRTC 13", "nvidia-cuda-nvrtc wheel"}, plan_anew));
  const Variable volta("FAKE_CUDA_ARCHITECTURE", "70");
  EXPECT_TRUE(fails_with(ErrorCode::no_device, {"NVRTC 12", "nvidia-cuda-nvrtc-cu12 wheel"}, plan_anew));
}

TEST_F(Runtime, ASecondBuildTimesNothingUnlessItsResultsAreDamaged) {
  const auto times_kernels = [] {
    Sample sample;
    sample.output(sample.dense(sample.input({1, 16}), 8));
    Tuning tuning;
    bool timed = false;
    tune(sample.specialised(), *cuda::make_backend(std::nullopt), Precision::fp16, 1, tuning,
         [&](const Progress& progress) {
           timed = timed || progress.activity == "tuning";
           return true;
         });
    EXPECT_FALSE(tuning.empty());
    return timed;
  };
  EXPECT_TRUE(times_kernels());
  EXPECT_FALSE(times_kernels());
  for (const auto& entry : std::filesystem::directory_iterator(kernel_cache::show().folder)) {
    if (entry.path().extension() == ".tuning") write_file(entry.path(), read_file(entry.path()) + "1 more\n");
  }
  EXPECT_TRUE(times_kernels());
}

TEST_F(Runtime, ADamagedKernelIsCompiledAgain) {
  plan_anew();
  const std::string path = std::filesystem::directory_iterator(kernel_cache::show().folder)->path();
  const std::string whole = read_file(path);
  write_file(path, whole.substr(0, whole.size() / 2));
  plan_anew();
  EXPECT_EQ(read_file(path), whole);
}

TEST_F(Runtime, ACacheThatCannotBeWrittenOrThatOthersCanIsNotUsed) {
  std::filesystem::create_directories(kernel_cache::show().folder);
  std::filesystem::permissions(kernel_cache::show().folder, std::filesystem::perms::all);
  plan_anew();
  EXPECT_EQ(kernel_cache::show().kernels, 0);
  const Variable unwritable("FERRULE_CACHE", "/dev/null/cache");
  EXPECT_NO_THROW(plan_anew());
}

TEST_F(Runtime, AnArchiveThatIsCutShortOrForeignIsRefused) {
  plan_anew();
  kernel_cache::export_to(folder_ / "kernels");
  const std::string whole = read_file(folder_ / "kernels");
  write_file(folder_ / "cut", whole.substr(0, whole.size() - 24));
  EXPECT_TRUE(fails_with(ErrorCode::corrupt_file, {"cut short"}, [&] { kernel_cache::import_from(folder_ / "cut"); }));
  write_file(folder_ / "foreign", "hello");
  EXPECT_TRUE(
      fails_with(ErrorCode::wrong_format, {"cache export"}, [&] { kernel_cache::import_from(folder_ / "foreign"); }));
}

TEST_F(Runtime, FailuresAreNamedAndLeaveTheExecutorUsable) {
  const std::shared_ptr<Backend> backend = cuda::make_backend(std::nullopt);
  const PlanHandle plan = plan_on(*backend);
  const std::unique_ptr<Executor> executor = backend->make_executor();
  const auto attempt = [&] { run(*executor, plan, Tensor(plan->inputs[0])); };
  {
    const Variable small("FAKE_CUDA_MEMORY", "100");
    EXPECT_TRUE(fails_with(ErrorCode::out_of_memory, {"free of 100 bytes"}, attempt));
  }
  for (const char* call : {"cuLaunchKernel", "cuMemcpyAsync", "cuStreamSynchronize", "cuCtxPushCurrent_v2"}) {
    const Variable failing("FAKE_CUDA_FAIL", call);
    EXPECT_TRUE(fails_with(ErrorCode::device_failure, {"CUDA_ERROR_UNKNOWN"}, attempt)) << call;
  }
  EXPECT_NO_THROW(attempt());
}

TEST_F(Runtime, DevicePointersAreCheckedBeforeAnyLaunch) {
  const std::shared_ptr<Backend> backend = cuda::make_backend(std::nullopt);
  const PlanHandle plan = plan_on(*backend);
  const std::unique_ptr<Executor> executor = backend->make_executor();
  const auto run_on = [&](const Tensor& memory) {
    run(*executor, plan, Tensor::wrap(memory.data(), plan->inputs[0], {.memory = Memory::cuda}));
  };
  EXPECT_TRUE(
      fails_with(ErrorCode::invalid_argument, {"does not know its address"}, [&] { run_on(Tensor(plan->inputs[0])); }));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"needs 256 bytes", "has 64"},
                         [&] { run_on(backend->allocate({DType::u8, {64}})); }));
}

TEST_F(Runtime, AGpuThatIsNotThereOrTooOldIsNamed) {
  EXPECT_TRUE(fails_with(ErrorCode::no_device, {"cuda:3", "finds 1"}, [] { cuda::make_backend(3); }));
  const Variable kepler("FAKE_CUDA_ARCHITECTURE", "35");
  EXPECT_TRUE(fails_with(ErrorCode::no_device, {"sm_35"}, plan_anew));
}

TEST_F(Runtime, AForkedChildIsRefusedAndCanExit) {
  plan_anew();
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) std::exit(fails_with(ErrorCode::no_device, {"forked"}, plan_anew) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace ferrule::testing
