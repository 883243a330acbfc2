#include "library/stock_plugins.hpp"

#include <algorithm>

namespace ferrule::tensorrt {
namespace {

/// It only carries its parameters to the network, which lowers them to Ferrule's own operators.
class StockPlugin final : public nv::IPluginV2 {
 public:
  explicit StockPlugin(PluginLayer described) : layer(std::move(described)) {}

  const char* getPluginType() const override { return layer.operation.c_str(); }
  const char* getPluginVersion() const override { return "1"; }
  int32_t getNbOutputs() const override { return layer.outputs; }
  nv::Dims getOutputDimensions(int32_t, const nv::Dims*, int32_t) override { return {-1, {}}; }
  bool supportsFormat(nv::DataType, nv::PluginFormat format) const override {
    return format == nv::PluginFormat::kLINEAR;
  }
  void configureWithFormat(const nv::Dims*, int32_t, const nv::Dims*, int32_t, nv::DataType, nv::PluginFormat,
                           int32_t) override {}
  int32_t initialize() override { return 0; }
  void terminate() override {}
  std::size_t getWorkspaceSize(int32_t) const override { return 0; }
  std::size_t getSerializationSize() const override { return 0; }
  void serialize(void*) const override {}
  void destroy() override { delete this; }
  IPluginV2* clone() const override { return new StockPlugin(layer); }
  void setPluginNamespace(const char*) override {}
  const char* getPluginNamespace() const override { return &own_namespace; }

  /// Its address tells these plugins from a program's, which may be compiled without RTTI.
  static constexpr char own_namespace = 0;
  PluginLayer layer;
};

/// Programs often leave the length of a single value at 0.
template <class T>
std::vector<double> numbers_of(const nv::PluginField& field) {
  const auto* values = static_cast<const T*>(field.data);
  return {values, values + std::max(field.length, 1)};
}

class StockCreator final : public nv::IPluginCreator {
 public:
  /// With no `outputs`, there is one for each layer of anchors.
  StockCreator(const char* name, int outputs) : name_(name), outputs_(outputs) {}

  const char* getPluginName() const override { return name_; }
  const char* getPluginVersion() const override { return "1"; }
  const nv::PluginFieldCollection* getFieldNames() override { return &no_fields_; }
  nv::IPluginV2* deserializePlugin(const char*, const void*, std::size_t) override { return nullptr; }
  void setPluginNamespace(const char*) override {}
  const char* getPluginNamespace() const override { return ""; }

  nv::IPluginV2* createPlugin(const char* /*name*/, const nv::PluginFieldCollection* fields) override {
    constexpr int usual_layers = 6;
    PluginLayer layer{.operation = name_, .outputs = outputs_ > 0 ? outputs_ : usual_layers};
    for (int i = 0; fields != nullptr && i < fields->nbFields; ++i) {
      const nv::PluginField& field = fields->fields[i];
      const bool is_whole = field.type == nv::PluginFieldType::kINT32;
      if (field.name == nullptr || field.data == nullptr || (!is_whole && field.type != nv::PluginFieldType::kFLOAT32))
        continue;
      const std::vector<double> values = is_whole ? numbers_of<std::int32_t>(field) : numbers_of<float>(field);
      if (outputs_ == 0 && std::string_view(field.name) == "numLayers")
        layer.outputs = static_cast<int>(std::clamp(values[0], 1.0, 64.0));
      layer.attributes[field.name] = values;
    }
    return new StockPlugin(std::move(layer));
  }

 private:
  const char* name_;
  int outputs_;
  nv::PluginFieldCollection no_fields_{0, nullptr};
};

}  // namespace

std::vector<nv::IPluginCreator*> stock_creators() {
  return {new StockCreator("BatchedNMSDynamic_TRT", 4),
          new StockCreator("BatchedNMS_TRT", 4),
          new StockCreator("EfficientNMS_TRT", 4),
          new StockCreator("FlattenConcat_TRT", 1),
          new StockCreator("GridAnchorRect_TRT", 0),
          new StockCreator("GridAnchor_TRT", 0),
          new StockCreator("NMS_TRT", 2)};
}

std::optional<PluginLayer> stock_layer(const nv::IPluginV2& plugin) {
  if (plugin.getPluginNamespace() != &StockPlugin::own_namespace) return std::nullopt;
  return static_cast<const StockPlugin&>(plugin).layer;
}

}  // namespace ferrule::tensorrt
