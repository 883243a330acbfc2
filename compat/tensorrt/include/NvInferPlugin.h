#pragma once

#include "NvInfer.h"
#include "NvInferPluginUtils.h"

/// The stock plugins are built in and always registered, so there is nothing left for it to do.
extern "C" TENSORRTAPI bool initLibNvInferPlugins(void* logger, const char* pluginNamespace);

// Up to release 7, programs could make some of them without the registry.
extern "C" TENSORRTAPI nvinfer1::IPluginV2* createNMSPlugin(nvinfer1::plugin::DetectionOutputParameters parameters);
extern "C" TENSORRTAPI nvinfer1::IPluginV2* createBatchedNMSPlugin(nvinfer1::plugin::NMSParameters parameters);
extern "C" TENSORRTAPI nvinfer1::IPluginV2* createLReLUPlugin(float negativeSlope);
