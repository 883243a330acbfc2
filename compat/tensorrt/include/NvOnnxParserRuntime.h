#pragma once

#include "NvOnnxParser.h"

namespace nvonnxparser {

/// No ONNX operator needs a plugin here, so it is never asked for one.
class IPluginFactory : public nvinfer1::IPluginFactory {
 public:
  nvinfer1::IPlugin* createPlugin(const char*, const void*, std::size_t) override { return nullptr; }
  void destroy() { delete this; }
};

inline IPluginFactory* createPluginFactory(nvinfer1::ILogger&) { return new IPluginFactory; }

}  // namespace nvonnxparser
