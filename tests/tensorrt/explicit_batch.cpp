// A program of TensorRT 10. It runs the ONNX model that it is given on `input`, whose shape follows, into `output1` on.
#include <memory>

#include "NvOnnxParser.h"
#include "common.hpp"

using namespace nvinfer1;

namespace {

static_assert(sizeof(Dims().d[0]) == 8 && static_cast<int>(BuilderFlag::kTF32) == 6, "the era decides these");

Logger logger;

struct Allocator : IOutputAllocator {
  explicit Allocator(Device& owner) : device(owner) {}
  void* reallocateOutput(const char*, void*, uint64_t size, uint64_t) noexcept override {
    return address = device.allocate(size + 1);
  }
  void notifyShape(const char*, const Dims& dims) noexcept override { shape = dims; }

  Device& device;
  void* address = nullptr;
  Dims shape{};
};

std::string build(const char* path, const Dims& shape) {
  const std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
  const std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(0));
  const std::unique_ptr<nvonnxparser::IParser> parser(nvonnxparser::createParser(*network, logger));
  const std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
  parser->parseFromFile(path, static_cast<int>(ILogger::Severity::kWARNING));
  Dims open = shape;
  Dims least = shape;
  for (const int axis : {0, shape.nbDims - 1}) open.d[axis] = -1, least.d[axis] = 1;
  network->getInput(0)->setDimensions(open);
  IOptimizationProfile* profile = builder->createOptimizationProfile();
  profile->setDimensions(network->getInput(0)->getName(), OptProfileSelector::kMIN, least);
  profile->setDimensions(network->getInput(0)->getName(), OptProfileSelector::kOPT, least);
  profile->setDimensions(network->getInput(0)->getName(), OptProfileSelector::kMAX, shape);
  config->addOptimizationProfile(profile);
  config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, 1 << 20);
  config->clearFlag(BuilderFlag::kTF32);
  const std::unique_ptr<IHostMemory> plan(builder->buildSerializedNetwork(*network, *config));
  return bytes_of(plan.get());
}

}  // namespace

int main(int count, char** words) {
  Device device;
  Dims shape{count - 2, {}};
  for (int i = 0; i < shape.nbDims; ++i) shape.d[i] = std::atoi(words[i + 2]);
  const std::string plan = build(words[1], shape);
  const std::unique_ptr<IRuntime> runtime(createInferRuntime(logger));
  const std::unique_ptr<ICudaEngine> engine(runtime->deserializeCudaEngine(plan.data(), plan.size()));
  const std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());

  Allocator allocator(device);
  context->setInputShape(engine->getIOTensorName(0), shape);
  for (int i = 0; i < engine->getNbIOTensors(); ++i) {
    const char* name = engine->getIOTensorName(i);
    print_binding(name, engine->getTensorShape(name));
    if (engine->getTensorIOMode(name) == TensorIOMode::kINPUT) {
      context->setTensorAddress(name, device.upload(read_file("input")));
    } else if (context->getMaxOutputSize(name) < 0) {
      context->setOutputAllocator(name, &allocator);
    } else {
      context->setTensorAddress(name, device.allocate(context->getMaxOutputSize(name)));
    }
  }
  if (!context->enqueueV3(device.stream)) return 2;
  for (int i = 1; i < engine->getNbIOTensors(); ++i) {
    const char* name = engine->getIOTensorName(i);
    const std::size_t size =
        volume(context->getTensorShape(name)) * (engine->getTensorDataType(name) == DataType::kINT64 ? 8 : 4);
    write_file("output" + std::to_string(i), device.download(context->getTensorAddress(name), size));
  }
  return 0;
}
