// Mistakes that programs make. The argument names one; the folder holds net.prototxt, net.caffemodel and net.onnx,
// which each double the 3 values of `x` into `y`. It prints `right`, `wrong` or `refused` for each run.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cassert>
#include <functional>
#include <map>
#include <memory>
#include <thread>

#include "NvCaffeParser.h"
#include "NvOnnxParser.h"
#include "common.hpp"

using namespace nvinfer1;

// Never destroying their objects is one of these programs' mistakes.
extern "C" int __lsan_is_turned_off() { return 1; }

namespace {

Logger logger;
Device device;

ICudaEngine* build_caffe(const char* prototxt = "net.prototxt", const char* blob = "y", ILogger& to = logger) {
  IBuilder* builder = createInferBuilder(to);
  INetworkDefinition* network = builder->createNetwork();
  auto* parser = nvcaffeparser1::createCaffeParser();
  const auto* blobs = parser->parse(prototxt, "net.caffemodel", *network, DataType::kFLOAT);
  network->markOutput(*blobs->find(blob));
  builder->setMaxBatchSize(2);
  ICudaEngine* engine = builder->buildCudaEngine(*network);
  assert(engine);
  builder->destroy();
  network->destroy();
  parser->destroy();
  return engine;
}

IHostMemory* build_onnx(const char* path) {
  IBuilder* builder = createInferBuilder(logger);
  INetworkDefinition* network =
      builder->createNetworkV2(1U << static_cast<int>(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH));
  nvonnxparser::createParser(*network, logger)->parseFromFile(path, 0);
  builder->setMaxBatchSize(4);
  return builder->buildSerializedNetwork(*network, *builder->createBuilderConfig());
}

ICudaEngine* load(const std::string& bytes) {
  return createInferRuntime(logger)->deserializeCudaEngine(bytes.data(), bytes.size());
}

std::string floats(int batch, float value) {
  const std::vector<float> values(3 * batch, value);
  return std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
}

void run_with(IExecutionContext* context, int batch, void* input, void* output) {
  void* buffers[] = {input, output};
  const bool ran = context->execute(batch, buffers);
  std::puts(!ran ? "refused" : device.download(output, 12 * batch) == floats(batch, 3) ? "right" : "wrong");
  std::fflush(stdout);
}

void run(IExecutionContext* context, int batch = 1) {
  run_with(context, batch, device.upload(floats(batch, 1.5)), device.allocate(12 * batch));
}

void unknown_binding() {
  ICudaEngine* engine = build_caffe();
  const int index = engine->getBindingIndex("prob");
  print_binding(engine->getBindingName(index), engine->getBindingDimensions(index));
  IExecutionContext* context = engine->createExecutionContext();
  run_with(context, 1, device.upload(floats(1, 1.5)), nullptr);
  run_with(context, 1, device.upload(floats(1, 1.5)), reinterpret_cast<void*>(0x1000));
}

void wrong_buffers() {
  if (!device.is_gpu()) return void(std::puts("no GPU"));
  IExecutionContext* context = build_caffe()->createExecutionContext();
  std::string host = floats(2, 1.5);
  run_with(context, 2, device.allocate(6), device.allocate(24));
  run_with(context, 2, &host[0], device.allocate(24));
}

void damaged_files() {
  const std::string plan = bytes_of(build_caffe()->serialize());
  for (const std::string& longer : {plan + plan, plan + "\n"}) run(load(longer)->createExecutionContext());
  for (const std::string& other : {plan.substr(0, plan.size() / 2), "ptrt" + std::string(4096, '\1'), std::string()}) {
    std::puts(load(other) == nullptr ? "refused" : "wrong");
  }
}

void every_order() {
  const std::string plan = bytes_of(build_caffe()->serialize());
  std::string order = "cer";
  do {
    IRuntime* runtime = createInferRuntime(logger);
    ICudaEngine* engine = runtime->deserializeCudaEngine(plan.data(), plan.size());
    IExecutionContext* context = engine->createExecutionContext();
    for (const char which : order) {
      if (which == 'c') run(context), context->destroy();
      if (which == 'e') delete engine;
      if (which == 'r') runtime->destroy();
    }
  } while (std::next_permutation(order.begin(), order.end()));
}

void dead_logger() {
  IRuntime* survivor = createInferRuntime(logger);
  std::unique_ptr<Logger> brief(new Logger);
  createInferRuntime(*brief)->destroy();
  ICudaEngine* engine = build_caffe("net.prototxt", "y", *brief);
  brief.reset();
  engine->getBindingIndex("after the logger");
  const std::string plan = bytes_of(engine->serialize());
  run(survivor->deserializeCudaEngine(plan.data(), plan.size())->createExecutionContext());
}

void alive_at_exit() {
  static const std::unique_ptr<ICudaEngine> engine(build_caffe());
  static const std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());
  run(context.get());
  device.destroy_context();
}

void dead_context() {
  ICudaEngine* engine = build_caffe();
  IExecutionContext* context = engine->createExecutionContext();
  void* const input = device.upload(floats(1, 1.5));
  void* const output = device.allocate(12);
  run_with(context, 1, input, output);
  device.destroy_context();
  run_with(context, 1, input, output);
  // The new context is likely to have the old one's address.
  device = Device();
  run(build_caffe()->createExecutionContext());
  run(context);
  delete context;
  delete engine;
}

void worker_thread() {
  IExecutionContext* context = build_caffe()->createExecutionContext();
  void* buffers[] = {device.upload(floats(2, 1.5)), device.allocate(24)};
  bool ran = false;
  std::thread([&] { ran = context->execute(2, buffers); }).join();
  std::puts(ran && device.download(buffers[1], 24) == floats(2, 3) ? "right" : "wrong");
}

/// Each thread doubles its own number. A run may be refused, but one that is not must have used that thread's buffers.
void shared_context() {
  setenv("FERRULE_DEVICE", "cpu", 1);
  IExecutionContext* context = build_caffe()->createExecutionContext();
  std::atomic<int> wrong(0);
  std::atomic<int> accepted(0);
  const auto work = [&](float value, bool by_name) {
    std::string x = floats(1, value);
    std::string y = floats(1, 0);
    void* buffers[] = {&x[0], &y[0]};
    for (int round = 0; round < 20000; ++round) {
      if (by_name) context->setTensorAddress("x", buffers[0]), context->setTensorAddress("y", buffers[1]);
      if (!(by_name ? context->enqueueV3(nullptr) : context->enqueueV2(buffers, nullptr, nullptr))) continue;
      ++accepted;
      if (y != floats(1, 2 * value)) ++wrong;
      std::fill(y.begin(), y.end(), 0);
    }
  };
  for (const bool by_name : {false, true}) {
    std::thread first(work, 1, by_name);
    std::thread second(work, 2, by_name);
    first.join(), second.join();
  }
  std::puts(wrong == 0 && accepted >= 40000 ? "right" : "wrong");
}

struct Recorder : IOutputAllocator {
  void* reallocateOutputAsync(const char*, void*, uint64_t, uint64_t, cudaStream_t on) noexcept override {
    stream = on;
    return values;
  }
  void notifyShape(const char*, const Dims&) noexcept override {}

  cudaStream_t stream = nullptr;
  int32_t values[2] = {};
};

/// No mistake, but what programs take for granted: defaults, an identity layer's cast, and an allocator's stream.
void unstated() {
  setenv("FERRULE_DEVICE", "cpu", 1);
  IBuilder* builder = createInferBuilder(logger);
  INetworkDefinition* network = builder->createNetworkV2(1);
  ITensor* x = network->addInput("x", DataType::kFLOAT, Dims4(1, 1, 1, 2));
  const IPoolingLayer* pool = network->addPoolingNd(*x, PoolingType::kMAX, DimsHW(1, 2));
  const bool has_defaults = pool->getStrideNd().d[1] == 1 && pool->getPrePadding().nbDims == 2 &&
                            pool->getAverageCountExcludesPadding() && network->addSoftMax(*x)->getAxes() == 2;
  IIdentityLayer* cast = network->addIdentity(*x);
  cast->setOutputType(0, DataType::kINT32);
  ITensor* y =
      network->addElementWise(*cast->getOutput(0), *cast->getOutput(0), ElementWiseOperation::kSUM)->getOutput(0);
  y->setName("y");
  network->markOutput(*y);
  IExecutionContext* context = builder->buildCudaEngine(*network)->createExecutionContext();
  float values[] = {0.6F, 1.7F};
  Recorder output;
  auto* const stream = reinterpret_cast<cudaStream_t>(&output);
  context->setTensorAddress("x", values);
  context->setOutputAllocator("y", &output);
  const bool ran = context->enqueueV3(stream) && output.stream == stream;
  std::puts(has_defaults && ran && output.values[0] == 0 && output.values[1] == 2 ? "right" : "wrong");
}

void forked() {
  IExecutionContext* context = build_caffe()->createExecutionContext();
  void* const input = device.upload(floats(1, 1.5));
  void* const output = device.allocate(12);
  run_with(context, 1, input, output);
  if (fork() == 0) run_with(context, 1, input, output), std::exit(0);
  int status = 0;
  wait(&status);
  if (status != 0) std::printf("the child ended with status %d\n", status);
  run(context);
}

}  // namespace

int main(int /*count*/, char** words) {
  const std::map<std::string, std::function<void()>> mistakes = {
      {"unknown_blob", [] { build_caffe("net.prototxt", "result")->serialize(); }},
      {"layer_for_blob", [] { build_caffe("net.prototxt", "double")->createExecutionContext(); }},
      {"failed_caffe_parse", [] { build_caffe("absent.prototxt")->serialize(); }},
      {"failed_onnx_parse", [] { load(bytes_of(build_onnx("absent.onnx")))->createExecutionContext(); }},
      {"unknown_binding", unknown_binding},
      {"wrong_buffers", wrong_buffers},
      {"large_batch", [] { run(build_caffe()->createExecutionContext(), 3); }},
      {"batch_for_onnx", [] { run(load(bytes_of(build_onnx("net.onnx")))->createExecutionContext(), 4); }},
      {"damaged_files", damaged_files},
      {"every_order", every_order},
      {"dead_logger", dead_logger},
      {"alive_at_exit", alive_at_exit},
      {"dead_context", dead_context},
      {"worker_thread", worker_thread},
      {"shared_context", shared_context},
      {"unstated", unstated},
      {"forked", forked},
  };
  mistakes.at(words[1])();
}
