// A program of TensorRT 5. It builds, saves, loads and runs in the current folder, from `input` to `output1` on.
//
//   caffe PROTOTXT CAFFEMODEL BLOB BATCH | uff FILE INPUT C H W OUTPUT BATCH | layers PLUGIN_LIBRARY BATCH
#include "NvCaffeParser.h"
#include "NvInferPlugin.h"
#include "NvUffParser.h"
#include "common.hpp"

using namespace nvinfer1;

namespace {

Logger logger;

struct Profiler : IProfiler {
  void reportLayerTime(const char* name, float ms) override { std::fprintf(stderr, "profiled %s %f\n", name, ms); }
};

void read_caffe(char** words, INetworkDefinition& network) {
  nvcaffeparser1::ICaffeParser* parser = nvcaffeparser1::createCaffeParser();
  const std::string deploy = read_file(words[0]);
  const std::string model = read_file(words[1]);
  const auto* blobs =
      parser->parseBuffers(deploy.data(), deploy.size(), model.data(), model.size(), network, DataType::kHALF);
  network.markOutput(*blobs->find(words[2]));
  parser->destroy();
  nvcaffeparser1::shutdownProtobufLibrary();
}

void read_uff(char** words, INetworkDefinition& network) {
  nvuffparser::IUffParser* parser = nvuffparser::createUffParser();
  parser->registerInput(words[1], DimsCHW(std::atoi(words[2]), std::atoi(words[3]), std::atoi(words[4])),
                        nvuffparser::UffInputOrder::kNCHW);
  parser->registerOutput(words[5]);
  parser->parse(words[0], network, DataType::kFLOAT);
  parser->destroy();
}

/// 2x6x6 images; a 3x3 convolution to 4 channels, pooling, a plugin that multiplies, and 5 probabilities.
void add_layers(const char* library, INetworkDefinition& network) {
  const std::string all = read_file("weights");
  const auto* values = reinterpret_cast<const float*>(all.data());
  const auto take = [&](int count) { return Weights{DataType::kFLOAT, (values += count) - count, count}; };
  ITensor* data = network.addInput("data", DataType::kFLOAT, Dims3{2, 6, 6});
  const Weights kernel = take(72);
  IConvolutionLayer* conv = network.addConvolution(*data, 4, {3, 3}, kernel, take(4));
  print_binding("before padding", conv->getOutput(0)->getDimensions());
  conv->setPadding(DimsHW{1, 1});
  IPoolingLayer* pool = network.addPooling(*conv->getOutput(0), PoolingType::kMAX, DimsHW{2, 2});
  pool->setStride(DimsHW{2, 2});

  dlopen(library, RTLD_NOW);
  const float factor = 3;
  const PluginField field("factor", &factor, PluginFieldType::kFLOAT32, 1);
  const PluginFieldCollection fields{1, &field};
  IPluginV2* times = getPluginRegistry()->getPluginCreator("Times", "1")->createPlugin("times", &fields);
  IPluginV2* flatten = getPluginRegistry()->getPluginCreator("FlattenConcat_TRT", "1")->createPlugin("flat", nullptr);
  ITensor* x = pool->getOutput(0);
  for (IPluginV2* plugin : {times, flatten}) {
    x = network.addPluginV2(&x, 1, *plugin)->getOutput(0);
    plugin->destroy();
  }
  IFullyConnectedLayer* dense = network.addFullyConnected(*x, 5, take(180), Weights{DataType::kFLOAT, nullptr, 0});
  ITensor* prob = network.addSoftMax(*dense->getOutput(0))->getOutput(0);
  prob->setName("prob");
  network.markOutput(*prob);
}

bool infer(ICudaEngine& engine, int batch, Device& device) {
  IExecutionContext* context = engine.createExecutionContext();
  std::vector<void*> buffers;
  const auto size = [&](int index) { return batch * volume(engine.getBindingDimensions(index)) * sizeof(float); };
  for (int i = 0; i < engine.getNbBindings(); ++i) {
    print_binding(engine.getBindingName(i), engine.getBindingDimensions(i));
    buffers.push_back(engine.bindingIsInput(i) ? device.upload(read_file("input")) : device.allocate(size(i)));
  }
  const DimsCHW image = static_cast<DimsCHW&&>(engine.getBindingDimensions(0));
  bool ran = image.c() > 0 && context->enqueue(batch, buffers.data(), device.stream, nullptr);
  for (int i = 1; i < engine.getNbBindings(); ++i)
    write_file("output" + std::to_string(i), device.download(buffers[i], size(i)));
  Profiler profiler;
  context->setProfiler(&profiler);
  ran = context->execute(batch, buffers.data()) && ran;
  context->destroy();
  return ran;
}

}  // namespace

int main(int count, char** words) {
  Device device;
  initLibNvInferPlugins(&logger, "");
  IBuilder* builder = createInferBuilder(logger);
  INetworkDefinition* network = builder->createNetwork();
  const std::string kind = words[1];
  if (kind == "caffe") read_caffe(words + 2, *network);
  if (kind == "uff") read_uff(words + 2, *network);
  if (kind == "layers") add_layers(words[2], *network);
  const int batch = std::atoi(words[count - 1]);
  builder->setMaxBatchSize(kind == "uff" ? batch : 4);
  builder->setMaxWorkspaceSize(16 << 20);
  builder->setFp16Mode(kind == "caffe" && builder->platformHasFastFp16());
  ICudaEngine* built = builder->buildCudaEngine(*network);
  network->destroy();
  builder->destroy();
  IHostMemory* plan = built->serialize();
  write_file("engine", bytes_of(plan));
  plan->destroy();
  built->destroy();

  const std::string saved = read_file("engine");
  IRuntime* runtime = createInferRuntime(logger);
  ICudaEngine* engine = runtime->deserializeCudaEngine(saved.data(), saved.size(), nullptr);
  const bool ran = infer(*engine, batch, device);
  engine->destroy();
  runtime->destroy();
  return ran ? 0 : 2;
}
