// The sample data for a build in INT8.
#pragma once

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

/// Ferrule chooses the ranges in its own way, whichever algorithm is named.
class IInt8Calibrator : public IVersionedInterface {
 public:
  virtual int32_t getBatchSize() const = 0;
  /// The buffers are in the memory of the engine's device.
  virtual bool getBatch(void* bindings[], const char* names[], int32_t nbBindings) = 0;
  virtual const void* readCalibrationCache(std::size_t& length) = 0;
  virtual void writeCalibrationCache(const void* data, std::size_t length) = 0;
  virtual CalibrationAlgoType getAlgorithm() { return CalibrationAlgoType::kENTROPY_CALIBRATION_2; }
};

class IInt8EntropyCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kENTROPY_CALIBRATION; }
};

class IInt8EntropyCalibrator2 : public IInt8Calibrator {};

class IInt8MinMaxCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kMINMAX_CALIBRATION; }
};

class IInt8LegacyCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kLEGACY_CALIBRATION; }
  virtual double getQuantile() const = 0;
  virtual double getRegressionCutoff() const = 0;
  virtual const void* readHistogramCache(std::size_t& length) = 0;
  virtual void writeHistogramCache(const void* data, std::size_t length) = 0;
};

}  // namespace nvinfer1
