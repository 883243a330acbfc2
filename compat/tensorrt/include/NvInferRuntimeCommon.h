#pragma once

#include "NvInferPluginV3.h"
#include "NvInferRuntimePlugin.h"
