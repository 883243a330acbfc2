// Ferrule's built-in plugins, for programs that add them to a network themselves.
#include <algorithm>

#include "NvInferPlugin.h"
#include "library/plugins.hpp"

namespace ferrule::tensorrt {
namespace {

/// It only carries its parameters to the network, which lowers them to Ferrule's own operators.
class StockPlugin final : public nv::IPluginV2 {
 public:
  StockPlugin(std::string type, StockLayer described) : name(std::move(type)), layer(std::move(described)) {}

  const char* getPluginType() const override { return name.c_str(); }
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
  IPluginV2* clone() const override { return new StockPlugin(name, layer); }
  void setPluginNamespace(const char*) override {}
  const char* getPluginNamespace() const override { return ""; }
  bool ferruleIsBuiltIn() const override { return true; }

  std::string name;
  StockLayer layer;
};

class StockCreator final : public nv::IPluginCreator {
 public:
  explicit StockCreator(std::string name) : name_(std::move(name)) {}

  const char* getPluginName() const override { return name_.c_str(); }
  const char* getPluginVersion() const override { return "1"; }
  const nv::PluginFieldCollection* getFieldNames() override { return &no_fields_; }
  nv::IPluginV2* deserializePlugin(const char*, const void*, std::size_t) override { return nullptr; }
  void setPluginNamespace(const char*) override {}
  const char* getPluginNamespace() const override { return ""; }

  nv::IPluginV2* createPlugin(const char* /*name*/, const nv::PluginFieldCollection* fields) override {
    std::vector<nv::PluginField> given;
    if (fields != nullptr) given.assign(fields->fields, fields->fields + fields->nbFields);
    // Programs often leave the length of a single value at 0.
    for (nv::PluginField& field : given) field.length = std::max(field.length, 1);
    const nv::PluginFieldCollection collection{static_cast<int>(given.size()), given.data()};
    try {
      return new StockPlugin(name_, stock_layer(name_, fields_of(&collection)));
    } catch (const Exception&) {
      Reporter(nv::getLogger()).report_failure();
      return nullptr;
    }
  }

 private:
  std::string name_;
  nv::PluginFieldCollection no_fields_{0, nullptr};
};

nv::IPluginV2* make_stock(const std::string& name, int outputs, const std::map<std::string, Reals>& parameters) {
  return new StockPlugin(name, {name, LayerAttributes(parameters.begin(), parameters.end()), outputs});
}

template <class... Numbers>
Reals reals(Numbers... numbers) {
  return {static_cast<double>(numbers)...};
}

}  // namespace

std::vector<nv::IPluginCreator*> make_stock_creators() {
  std::vector<nv::IPluginCreator*> creators;
  for (const std::string& name : stock_plugin_names()) creators.push_back(new StockCreator(name));
  return creators;
}

const StockLayer* as_stock(const nv::IPluginV2* plugin) {
  return plugin != nullptr && plugin->ferruleIsBuiltIn() ? &static_cast<const StockPlugin*>(plugin)->layer : nullptr;
}

}  // namespace ferrule::tensorrt

using namespace ferrule::tensorrt;

nv::IPluginV2* createNMSPlugin(nv::plugin::DetectionOutputParameters parameters) {
  const auto& order = parameters.inputOrder;
  return make_stock("NMS_TRT", 2,
                    {{"shareLocation", reals(parameters.shareLocation)},
                     {"varianceEncodedInTarget", reals(parameters.varianceEncodedInTarget)},
                     {"backgroundLabelId", reals(parameters.backgroundLabelId)},
                     {"numClasses", reals(parameters.numClasses)},
                     {"topK", reals(parameters.topK)},
                     {"keepTopK", reals(parameters.keepTopK)},
                     {"confidenceThreshold", reals(parameters.confidenceThreshold)},
                     {"nmsThreshold", reals(parameters.nmsThreshold)},
                     {"codeType", reals(parameters.codeType)},
                     {"inputOrder", reals(order[0], order[1], order[2])},
                     {"confSigmoid", reals(parameters.confSigmoid)},
                     {"isNormalized", reals(parameters.isNormalized)}});
}

nv::IPluginV2* createBatchedNMSPlugin(nv::plugin::NMSParameters parameters) {
  return make_stock("BatchedNMS_TRT", 4,
                    {{"shareLocation", reals(parameters.shareLocation)},
                     {"backgroundLabelId", reals(parameters.backgroundLabelId)},
                     {"numClasses", reals(parameters.numClasses)},
                     {"topK", reals(parameters.topK)},
                     {"keepTopK", reals(parameters.keepTopK)},
                     {"scoreThreshold", reals(parameters.scoreThreshold)},
                     {"iouThreshold", reals(parameters.iouThreshold)},
                     {"isNormalized", reals(parameters.isNormalized)}});
}

nv::IPluginV2* createLReLUPlugin(float negativeSlope) {
  return new StockPlugin("LReLU_TRT", {"LeakyRelu", {{"alpha", double{negativeSlope}}}});
}
