#pragma once

#include "NvInfer.h"

/// The stock detection plugins are built in and always registered, so there is nothing left for it to do.
extern "C" TENSORRTAPI bool initLibNvInferPlugins(void* logger, const char* pluginNamespace);
