// The parameters of NVIDIA's own plugins.
#pragma once

#include "NvInferRuntimeCommon.h"

namespace nvinfer1 {
namespace plugin {

struct Quadruple {
  int32_t data[4];
};

struct PriorBoxParameters {
  float *minSize, *maxSize, *aspectRatios;
  int32_t numMinSize, numMaxSize, numAspectRatios;
  bool flip, clip;
  float variance[4];
  int32_t imgH, imgW;
  float stepH, stepW, offset;
};

struct RPROIParams {
  int32_t poolingH, poolingW, featureStride, preNmsTop, nmsMaxOut, anchorsRatioCount, anchorsScaleCount;
  float iouThreshold, minBoxSize, spatialScale;
};

struct GridAnchorParameters {
  float minSize, maxSize;
  float* aspectRatios;
  int32_t numAspectRatios, H, W;
  float variance[4];
};

enum class CodeTypeSSD : int32_t { CORNER, CENTER_SIZE, CORNER_SIZE, TF_CENTER };

struct DetectionOutputParameters {
  bool shareLocation, varianceEncodedInTarget;
  int32_t backgroundLabelId, numClasses, topK, keepTopK;
  float confidenceThreshold, nmsThreshold;
  CodeTypeSSD codeType;
  int32_t inputOrder[3];
  bool confSigmoid, isNormalized, isBatchAgnostic;
};

struct softmaxTree {
  int32_t* leaf;
  int32_t n;
  int32_t *parent, *child, *group;
  char** name;
  int32_t groups;
  int32_t *groupSize, *groupOffset;
};

struct RegionParameters {
  int32_t num, coords, classes;
  softmaxTree* smTree;
};

struct NMSParameters {
  bool shareLocation;
  int32_t backgroundLabelId, numClasses, topK, keepTopK;
  float scoreThreshold, iouThreshold;
  bool isNormalized;
};

}  // namespace plugin
}  // namespace nvinfer1
