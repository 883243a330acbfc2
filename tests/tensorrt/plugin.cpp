// A plugin library: `Times` multiplies by its field `factor`, on the host, by way of its workspace.
#include <algorithm>

#include "common.hpp"

using namespace nvinfer1;

namespace {

class Times : public IPluginV2 {
 public:
  explicit Times(float factor) : factor_(factor) {}

  const char* getPluginType() const noexcept override { return "Times"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  int getNbOutputs() const noexcept override { return 1; }
  Dims getOutputDimensions(int, const Dims* inputs, int) noexcept override { return inputs[0]; }
  bool supportsFormat(DataType type, PluginFormat) const noexcept override { return type == DataType::kFLOAT; }
  void configureWithFormat(const Dims* inputs, int, const Dims*, int, DataType, PluginFormat, int) noexcept override {
    count_ = volume(inputs[0]);
  }
  int initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  size_t getWorkspaceSize(int batch) const noexcept override { return batch * count_ * sizeof(float); }
  int enqueue(int batch, const void* const* inputs, void* const* outputs, void* workspace,
              cudaStream_t) noexcept override {
    const auto* from = static_cast<const float*>(inputs[0]);
    std::transform(from, from + batch * count_, static_cast<float*>(workspace), [&](float x) { return x * factor_; });
    std::memcpy(outputs[0], workspace, getWorkspaceSize(batch));
    return 0;
  }
  size_t getSerializationSize() const noexcept override { return sizeof factor_; }
  void serialize(void* buffer) const noexcept override { std::memcpy(buffer, &factor_, sizeof factor_); }
  void destroy() noexcept override { delete this; }
  IPluginV2* clone() const noexcept override { return new Times(*this); }
  void setPluginNamespace(const char*) noexcept override {}
  const char* getPluginNamespace() const noexcept override { return ""; }

 private:
  float factor_;
  size_t count_ = 0;
};

class TimesCreator : public IPluginCreator {
 public:
  const char* getPluginName() const noexcept override { return "Times"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &fields_; }
  IPluginV2* createPlugin(const char* name, const PluginFieldCollection* fields) noexcept override {
    return deserializePlugin(name, fields->fields[0].data, sizeof(float));
  }
  IPluginV2* deserializePlugin(const char*, const void* data, size_t) noexcept override {
    float factor = 0;
    std::memcpy(&factor, data, sizeof factor);
    return new Times(factor);
  }
  void setPluginNamespace(const char*) noexcept override {}
  const char* getPluginNamespace() const noexcept override { return ""; }

 private:
  PluginField field_{"factor", nullptr, PluginFieldType::kFLOAT32, 1};
  PluginFieldCollection fields_{1, &field_};
};

/// Programs carry their own copy of this one, which must not replace the built-in one.
class ImpostorCreator : public TimesCreator {
  const char* getPluginName() const noexcept override { return "FlattenConcat_TRT"; }
};

REGISTER_TENSORRT_PLUGIN(TimesCreator);
REGISTER_TENSORRT_PLUGIN(ImpostorCreator);

}  // namespace
