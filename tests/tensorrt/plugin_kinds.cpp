// Plugins of the oldest and the newest interfaces, on the host. Each scenario prints its results.
#include <algorithm>
#include <cstdio>
#include <memory>
#include <numeric>

#include "NvCaffeParser.h"
#include "common.hpp"

using namespace nvinfer1;

namespace {

/// Adds its weight to each element. It learns its size only when it is configured.
class Shift : public IPlugin {
 public:
  struct State {
    float amount;
    int count;
  };
  explicit Shift(State state) : state_(state) {}

  int getNbOutputs() const override { return 1; }
  Dims getOutputDimensions(int, const Dims* inputs, int) override { return inputs[0]; }
  void configure(const Dims* inputs, int, const Dims*, int, int) override {
    state_.count = static_cast<int>(volume(inputs[0]));
  }
  int initialize() override { return std::printf("initialised "), 0; }
  void terminate() override { std::printf("terminated "); }
  size_t getWorkspaceSize(int) const override { return 0; }
  int enqueue(int batch, const void* const* inputs, void** outputs, void*, cudaStream_t) override {
    const auto* from = static_cast<const float*>(inputs[0]);
    std::transform(from, from + batch * state_.count, static_cast<float*>(outputs[0]),
                   [&](float x) { return x + state_.amount; });
    return 0;
  }
  size_t getSerializationSize() override { return sizeof state_; }
  void serialize(void* buffer) override { std::memcpy(buffer, &state_, sizeof state_); }

 private:
  State state_;
};

struct Factory : nvcaffeparser1::IPluginFactory, nvinfer1::IPluginFactory {
  bool isPlugin(const char* name) override { return std::string(name) == "double"; }
  IPlugin* createPlugin(const char*, const Weights* weights, int) override {
    plugin.reset(new Shift({*static_cast<const float*>(weights[0].values), 0}));
    return plugin.get();
  }
  IPlugin* createPlugin(const char* name, const void* data, size_t) override {
    Shift::State state{};
    std::memcpy(&state, data, sizeof state);
    std::printf("%s of %d ", name, state.count);
    plugin.reset(new Shift(state));
    return plugin.get();
  }

  std::unique_ptr<IPlugin> plugin;
};

/// The positive elements, and their number.
class Positives : public IPluginV3, public IPluginV3OneCore, public IPluginV3OneBuild, public IPluginV3OneRuntime {
 public:
  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }
  IPluginV3* clone() noexcept override { return new Positives; }
  const char* getPluginName() const noexcept override { return "Positives"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  int getNbOutputs() const noexcept override { return 2; }
  int getOutputDataTypes(DataType* types, int, const DataType*, int) const noexcept override {
    return types[0] = DataType::kFLOAT, types[1] = DataType::kINT32, 0;
  }
  int getOutputShapes(const DimsExprs* inputs, int, const DimsExprs*, int, DimsExprs* outputs, int,
                      IExprBuilder& builder) noexcept override {
    const IDimensionExpr* all = builder.operation(DimensionOperation::kPROD, *inputs[0].d[0], *inputs[0].d[1]);
    outputs[0] = DimsExprs{1, {builder.declareSizeTensor(1, *all, *all)}};
    return outputs[1].nbDims = 0;
  }
  bool supportsFormatCombination(int pos, const DynamicPluginTensorDesc* all, int, int) noexcept override {
    return pos == 2 || all[pos].desc.type == DataType::kFLOAT;
  }
  int configurePlugin(const DynamicPluginTensorDesc*, int, const DynamicPluginTensorDesc*, int) noexcept override {
    return 0;
  }
  int onShapeChange(const PluginTensorDesc* in, int, const PluginTensorDesc*, int) noexcept override {
    return count_ = volume(in[0].dims), 0;
  }
  int enqueue(const PluginTensorDesc*, const PluginTensorDesc*, const void* const* inputs, void* const* outputs, void*,
              cudaStream_t) noexcept override {
    const auto* from = static_cast<const float*>(inputs[0]);
    auto* const to = static_cast<float*>(outputs[0]);
    *static_cast<int*>(outputs[1]) =
        static_cast<int>(std::copy_if(from, from + count_, to, [](float x) { return x > 0; }) - to);
    return 0;
  }
  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return nullptr; }

 private:
  size_t count_ = 0;
};

struct PositivesCreator : IPluginCreatorV3One {
  const char* getPluginName() const noexcept override { return "Positives"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  const PluginFieldCollection* getFieldNames() noexcept override { return nullptr; }
  IPluginV3* createPlugin(const char*, const PluginFieldCollection*, TensorRTPhase) noexcept override {
    return new Positives;
  }
};
REGISTER_TENSORRT_PLUGIN(PositivesCreator);

/// Each row, and then its sum, which it makes in its workspace.
class WithSums : public IPluginV2DynamicExt {
 public:
  const char* getPluginType() const noexcept override { return "WithSums"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  int getNbOutputs() const noexcept override { return 1; }
  DataType getOutputDataType(int, const DataType* types, int) const noexcept override { return types[0]; }
  DimsExprs getOutputDimensions(int, const DimsExprs* inputs, int, IExprBuilder& builder) noexcept override {
    return DimsExprs{
        2, {inputs[0].d[0], builder.operation(DimensionOperation::kSUM, *inputs[0].d[1], *builder.constant(1))}};
  }
  bool supportsFormatCombination(int pos, const PluginTensorDesc* all, int, int) noexcept override {
    return all[pos].type == DataType::kFLOAT;
  }
  void configurePlugin(const DynamicPluginTensorDesc* in, int, const DynamicPluginTensorDesc*, int) noexcept override {
    width_ = in[0].desc.dims.d[1];
  }
  size_t getWorkspaceSize(const PluginTensorDesc*, int, const PluginTensorDesc* out, int) const noexcept override {
    return volume(out[0].dims) * sizeof(float);
  }
  int enqueue(const PluginTensorDesc* in, const PluginTensorDesc* out, const void* const* inputs, void* const* outputs,
              void* workspace, cudaStream_t) noexcept override {
    const auto* from = static_cast<const float*>(inputs[0]);
    auto* to = static_cast<float*>(workspace);
    for (int64_t row = 0; row < in[0].dims.d[0]; ++row, from += width_) {
      to = std::copy_n(from, width_, to);
      *to++ = std::accumulate(from, from + width_, 0.0F);
    }
    std::memcpy(outputs[0], workspace, getWorkspaceSize(in, 1, out, 1));
    return 0;
  }
  int initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  size_t getSerializationSize() const noexcept override { return 0; }
  void serialize(void*) const noexcept override {}
  void destroy() noexcept override { delete this; }
  IPluginV2DynamicExt* clone() const noexcept override { return new WithSums; }
  void setPluginNamespace(const char*) noexcept override {}
  const char* getPluginNamespace() const noexcept override { return ""; }

 private:
  int64_t width_ = 0;
};

struct StandardError : ILogger {
  void log(Severity, const char* message) noexcept override { std::fprintf(stderr, "%s\n", message); }
} standard_error;

template <class T>
std::unique_ptr<T> owned(T* object) {
  return std::unique_ptr<T>(object);
}

void print(const float* values, size_t count) {
  for (size_t i = 0; i < count; ++i) std::printf("%g ", values[i]);
}

void old_factory(IBuilder& builder, IRuntime& runtime) {
  Factory factory;
  const auto network = owned(builder.createNetwork());
  const auto parser = owned(nvcaffeparser1::createCaffeParser());
  parser->setPluginFactory(&factory);
  network->markOutput(*parser->parse("net.prototxt", "net.caffemodel", *network, DataType::kFLOAT)->find("y"));
  builder.setMaxBatchSize(2);
  const auto bytes = owned(owned(builder.buildCudaEngine(*network))->serialize());
  factory.plugin.reset();
  if (runtime.deserializeCudaEngine(bytes->data(), bytes->size()) == nullptr) std::printf("refused ");
  const auto engine = owned(runtime.deserializeCudaEngine(bytes->data(), bytes->size(), &factory));
  const auto context = owned(engine->createExecutionContext());
  float x[6] = {1, 2, 3, 4, 5, 6};
  float y[6] = {};
  void* bindings[] = {x, y};
  if (context->execute(1, bindings) && context->execute(2, bindings)) print(y, 6);
}

void run_at_two_shapes(const ICudaEngine& engine) {
  const auto context = owned(engine.createExecutionContext());
  float x[6] = {1, -2, 3, -4, 5, 6};
  float y[9] = {};
  void* bindings[] = {x, y};
  for (const Dims2& shape : {Dims2(1, 2), Dims2(2, 3)}) {
    if (context->setInputShape("x", shape) && context->executeV2(bindings))
      print(y, volume(context->getTensorShape("y")));
  }
}

void new_interfaces(IBuilder& builder, IRuntime& runtime) {
  const auto config = owned(builder.createBuilderConfig());
  for (const bool is_v3 : {false, true}) {
    const auto network = owned(builder.createNetworkV2(0));
    ITensor* x = network->addInput("x", DataType::kFLOAT, Dims2(-1, -1));
    Positives positives;
    WithSums with_sums;
    ITensor* y = is_v3 ? network->addPluginV3(&x, 1, nullptr, 0, positives)->getOutput(0)
                       : network->addPluginV2(&x, 1, with_sums)->getOutput(0);
    y->setName("y");
    network->markOutput(*y);
    const auto engine = owned(builder.buildEngineWithConfig(*network, *config));
    const auto bytes = owned(engine->serialize());
    run_at_two_shapes(is_v3 ? *owned(runtime.deserializeCudaEngine(bytes->data(), bytes->size())) : *engine);
  }
}

}  // namespace

int main(int count, char** words) {
  const auto builder = owned(createInferBuilder(standard_error));
  const auto runtime = owned(createInferRuntime(standard_error));
  (count > 1 && std::string(words[1]) == "old" ? old_factory : new_interfaces)(*builder, *runtime);
}
