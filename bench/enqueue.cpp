// The host's time in TensorRT's enqueueV3 and in Ferrule's own call, on chains of small layers, which take turns.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <memory>
#include <vector>

#include "NvInfer.h"
#include "ferrule/ferrule.hpp"

namespace {

namespace nv = nvinfer1;
using ferrule::DType;
using ferrule::Tensor;

constexpr int width = 64;
constexpr int most_rows = 8;
constexpr int buffers = 3;
constexpr int calls = most_rows * buffers;

struct Logger final : nv::ILogger {
  void log(Severity severity, const char* message) override {
    if (severity <= Severity::kWARNING) std::fprintf(stderr, "%s\n", message);
  }
};

std::unique_ptr<nv::IHostMemory> build_chain(Logger& logger, int layers) {
  const std::unique_ptr<nv::IBuilder> builder(nv::createInferBuilder(logger));
  const std::unique_ptr<nv::INetworkDefinition> network(builder->createNetworkV2(0));
  const std::unique_ptr<nv::IBuilderConfig> config(builder->createBuilderConfig());
  const std::vector<float> weights(static_cast<std::size_t>(width) * width, 1.0F / width);
  nv::ITensor* y = network->addInput("x", nv::DataType::kFLOAT, nv::Dims2(-1, width));
  for (int layer = 0; layer < layers; ++layer) {
    const nv::Weights values{nv::DataType::kFLOAT, weights.data(), std::ssize(weights)};
    nv::ITensor* matrix = network->addConstant(nv::Dims2(width, width), values)->getOutput(0);
    y = network->addMatrixMultiply(*y, nv::MatrixOperation::kNONE, *matrix, nv::MatrixOperation::kNONE)->getOutput(0);
    y = network->addActivation(*y, nv::ActivationType::kRELU)->getOutput(0);
  }
  y->setName("y");
  network->markOutput(*y);
  nv::IOptimizationProfile* profile = builder->createOptimizationProfile();
  profile->setDimensions("x", nv::OptProfileSelector::kMIN, nv::Dims2(1, width));
  profile->setDimensions("x", nv::OptProfileSelector::kOPT, nv::Dims2(most_rows, width));
  profile->setDimensions("x", nv::OptProfileSelector::kMAX, nv::Dims2(most_rows, width));
  config->addOptimizationProfile(profile);
  config->setBuilderOptimizationLevel(0);
  return std::unique_ptr<nv::IHostMemory>(builder->buildSerializedNetwork(*network, *config));
}

/// In microseconds for each call.
double time_round(const std::function<void(int)>& call) {
  const auto start = std::chrono::steady_clock::now();
  for (int index = 0; index < calls; ++index) call(index);
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / calls;
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// False if a call fails.
bool compare(Logger& logger, const nv::IHostMemory& saved, int layers, bool varies) {
  const std::unique_ptr<nv::IRuntime> runtime(nv::createInferRuntime(logger));
  const std::unique_ptr<nv::ICudaEngine> plan(runtime->deserializeCudaEngine(saved.data(), saved.size()));
  const std::unique_ptr<nv::IExecutionContext> face(plan->createExecutionContext());
  const auto engine = ferrule::Engine::load_bytes({static_cast<const char*>(saved.data()), saved.size()});
  ferrule::Context context = engine.context();
  std::vector<Tensor> memory;
  for (int i = 0; i < 2 * buffers; ++i) memory.push_back(engine.allocate({DType::f32, {most_rows, width}}));
  const auto view = [&](int buffer, int rows) {
    return Tensor::wrap(memory[buffer].data(), {DType::f32, {rows, width}}, {.memory = memory[buffer].memory()});
  };
  // CUDA's number for the calling thread's own stream.
  auto* const stream = reinterpret_cast<cudaStream_t>(2);
  ferrule::Tensors inputs;
  ferrule::Tensors outputs;
  const auto own = [&](int index) {
    if (varies || inputs.empty()) {
      inputs["x"] = view(index % buffers, 1 + index % most_rows);
      outputs["y"] = view(buffers + index % buffers, 1 + index % most_rows);
    }
    context.enqueue(inputs, outputs, stream);
  };
  bool is_set = false;
  bool succeeds = true;
  const auto theirs = [&](int index) {
    if (varies || !is_set) {
      is_set = face->setInputShape("x", nv::Dims2(1 + index % most_rows, width));
      face->setTensorAddress("x", memory[index % buffers].data());
      face->setTensorAddress("y", memory[buffers + index % buffers].data());
    }
    succeeds = face->enqueueV3(stream) && succeeds;
  };
  std::vector<double> own_times;
  std::vector<double> their_times;
  for (int round = 0; round < 500; ++round) {
    own_times.push_back(time_round(own));
    context.synchronise();
    their_times.push_back(time_round(theirs));
    // This waits for the stream. Both sides then start a round from the settings of a round's last call.
    own(calls - 1);
    context.synchronise();
  }
  std::printf(R"({"layers": %d, "varies": %s, "own_us": %.2f, "enqueueV3_us": %.2f})"
              "\n",
              layers, varies ? "true" : "false", median(own_times), median(their_times));
  return succeeds;
}

}  // namespace

int main() {
  Logger logger;
  for (const int layers : {1, 12}) {
    const std::unique_ptr<nv::IHostMemory> saved = build_chain(logger, layers);
    if (!saved || !compare(logger, *saved, layers, false) || !compare(logger, *saved, layers, true)) return 1;
  }
  return 0;
}
