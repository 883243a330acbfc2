// Every enumeration, as a table from which the C++ and the Python ones are made.
#pragma once

#include <cstdint>

#include "NvInferVersion.h"

/// A number that changed in a release.
#define FERRULE_SINCE(release, number, before) (NV_TENSORRT_MAJOR >= (release) ? (number) : (before))

// A second name for an enumerator directly follows the first, so that the numbering goes on.
// clang-format off
#define FERRULE_TENSORRT_ENUMS(ENUM)                                                                                   \
  ENUM(ActivationType, kRELU, kSIGMOID, kTANH, kLEAKY_RELU, kELU, kSELU, kSOFTSIGN, kSOFTPLUS, kCLIP, kHARD_SIGMOID,   \
       kSCALED_TANH, kTHRESHOLDED_RELU, kGELU_ERF, kGELU_TANH)                                                         \
  ENUM(AllocatorFlag, kRESIZABLE)                                                                                      \
  ENUM(APILanguage, kCPP, kPYTHON)                                                                                     \
  ENUM(AttentionIOForm, kPADDED_BHND, kPACKED_NHD)                                                                     \
  ENUM(AttentionNormalizationOp, kNONE, kSOFTMAX)                                                                      \
  ENUM(BoundingBoxFormat, kCORNER_PAIRS, kCENTER_SIZES)                                                                \
  ENUM(BuilderFlag, kFP16, kINT8, kDEBUG, kGPU_FALLBACK, kREFIT = FERRULE_SINCE(10, 4, 5), kDISABLE_TIMING_CACHE,      \
       kTF32, kSPARSE_WEIGHTS, kSAFETY_SCOPE, kOBEY_PRECISION_CONSTRAINTS, kPREFER_PRECISION_CONSTRAINTS, kDIRECT_IO,  \
       kREJECT_EMPTY_ALGORITHMS, kVERSION_COMPATIBLE = FERRULE_SINCE(10, 13, 15), kEXCLUDE_LEAN_RUNTIME, kFP8,         \
       kERROR_ON_TIMING_CACHE_MISS, kBF16, kDISABLE_COMPILATION_CACHE, kSTRIP_PLAN, kWEIGHTLESS = kSTRIP_PLAN,         \
       kREFIT_IDENTICAL, kWEIGHT_STREAMING, kINT4, kREFIT_INDIVIDUAL, kSTRICT_NANS, kMONITOR_MEMORY, kFP4,             \
       kEDITABLE_TIMING_CACHE, kDISTRIBUTIVE_INDEPENDENCE, kSTRICT_TYPES = FERRULE_SINCE(10, 29, 4),                   \
       kENABLE_TACTIC_HEURISTIC = FERRULE_SINCE(10, 30, 14))                                                           \
  ENUM(CalibrationAlgoType, kLEGACY_CALIBRATION, kENTROPY_CALIBRATION, kENTROPY_CALIBRATION_2, kMINMAX_CALIBRATION)    \
  ENUM(CausalMaskKind, kNONE, kUPPER_LEFT, kLOWER_RIGHT)                                                               \
  ENUM(CollectiveOperation, kALL_REDUCE, kALL_GATHER, kBROADCAST, kREDUCE, kREDUCE_SCATTER, kALL_TO_ALL, kGATHER,      \
       kSCATTER)                                                                                                       \
  ENUM(CumulativeOperation, kSUM)                                                                                      \
  ENUM(DataType, kFLOAT, kHALF, kINT8, kINT32, kBOOL, kUINT8, kFP8, kBF16, kINT64, kINT4, kFP4, kE8M0)                 \
  ENUM(DeviceType, kGPU, kDLA)                                                                                         \
  ENUM(DimensionOperation, kSUM, kPROD, kMAX, kMIN, kSUB, kEQUAL, kLESS, kFLOOR_DIV, kCEIL_DIV)                        \
  ENUM(DimensionType, kSPATIAL, kCHANNEL, kINDEX, kSEQUENCE)                                                           \
  ENUM(ElementWiseOperation, kSUM, kPROD, kMAX, kMIN, kSUB, kDIV, kPOW, kFLOOR_DIV, kAND, kOR, kXOR, kEQUAL, kGREATER, \
       kLESS)                                                                                                          \
  ENUM(EngineCapability, kSTANDARD, kDEFAULT = kSTANDARD, kSAFETY, kSAFE_GPU = kSAFETY, kDLA_STANDALONE,               \
       kSAFE_DLA = kDLA_STANDALONE)                                                                                    \
  ENUM(EngineStat, kTOTAL_WEIGHTS_SIZE, kSTRIPPED_WEIGHTS_SIZE)                                                        \
  ENUM(ErrorCode, kSUCCESS, kUNSPECIFIED_ERROR, kINTERNAL_ERROR, kINVALID_ARGUMENT, kINVALID_CONFIG,                   \
       kFAILED_ALLOCATION, kFAILED_INITIALIZATION, kFAILED_EXECUTION, kFAILED_COMPUTATION, kINVALID_STATE,             \
       kUNSUPPORTED_STATE)                                                                                             \
  ENUM(ExecutionContextAllocationStrategy, kSTATIC, kON_PROFILE_CHANGE, kUSER_MANAGED)                                 \
  ENUM(FillOperation, kLINSPACE, kRANDOM_UNIFORM, kRANDOM_NORMAL)                                                      \
  ENUM(GatherMode, kDEFAULT, kELEMENT, kND)                                                                            \
  ENUM(HardwareCompatibilityLevel, kNONE, kAMPERE_PLUS, kSAME_COMPUTE_CAPABILITY)                                      \
  ENUM(InterpolationMode, kNEAREST, kLINEAR, kCUBIC)                                                                   \
  ENUM(KVCacheMode, kLINEAR)                                                                                           \
  ENUM(LayerInformationFormat, kONELINE, kJSON)                                                                        \
  ENUM(LayerType, kCONVOLUTION, kFULLY_CONNECTED, kACTIVATION, kPOOLING, kLRN, kSCALE, kSOFTMAX, kDECONVOLUTION,       \
       kCONCATENATION, kELEMENTWISE, kPLUGIN, kUNARY, kPADDING, kSHUFFLE, kREDUCE, kTOPK, kGATHER, kMATRIX_MULTIPLY,   \
       kRAGGED_SOFTMAX, kCONSTANT, kRNN_V2, kIDENTITY, kPLUGIN_V2, kSLICE, kSHAPE, kPARAMETRIC_RELU, kRESIZE,          \
       kTRIP_LIMIT, kRECURRENCE, kITERATOR, kLOOP_OUTPUT, kSELECT, kFILL, kQUANTIZE, kDEQUANTIZE, kCONDITION,          \
       kCONDITIONAL_INPUT, kCONDITIONAL_OUTPUT, kSCATTER, kEINSUM, kASSERTION, kONE_HOT, kNON_ZERO, kGRID_SAMPLE,      \
       kNMS, kREVERSE_SEQUENCE, kNORMALIZATION, kCAST, kPLUGIN_V3, kSQUEEZE, kUNSQUEEZE, kCUMULATIVE,                  \
       kDYNAMIC_QUANTIZE, kATTENTION_INPUT, kATTENTION_OUTPUT, kROTARY_EMBEDDING, kKVCACHE_UPDATE, kMOE,               \
       kDIST_COLLECTIVE, kRNN)                                                                                         \
  ENUM(LoopOutput, kLAST_VALUE, kCONCATENATE, kREVERSE)                                                                \
  ENUM(MatrixOperation, kNONE, kTRANSPOSE, kVECTOR)                                                                    \
  ENUM(MemoryPoolType, kWORKSPACE, kDLA_MANAGED_SRAM, kDLA_LOCAL_DRAM, kDLA_GLOBAL_DRAM, kTACTIC_DRAM,                 \
       kTACTIC_SHARED_MEMORY)                                                                                          \
  ENUM(MoEActType, kNONE, kSILU)                                                                                       \
  ENUM(NetworkDefinitionCreationFlag, kEXPLICIT_BATCH = FERRULE_SINCE(11, 3, 0),                                       \
       kSTRONGLY_TYPED = FERRULE_SINCE(11, 0, 1), kPREFER_JIT_PYTHON_PLUGINS, kPREFER_AOT_PYTHON_PLUGINS,              \
       kEXPLICIT_PRECISION = 4)                                                                                        \
  ENUM(OptProfileSelector, kMIN, kOPT, kMAX)                                                                           \
  ENUM(PaddingMode, kEXPLICIT_ROUND_DOWN, kEXPLICIT_ROUND_UP, kSAME_UPPER, kSAME_LOWER, kCAFFE_ROUND_DOWN,             \
       kCAFFE_ROUND_UP)                                                                                                \
  ENUM(PluginCapabilityType, kCORE, kBUILD, kRUNTIME)                                                                  \
  ENUM(PluginFieldType, kFLOAT16, kFLOAT32, kFLOAT64, kINT8, kINT16, kINT32, kCHAR, kDIMS, kUNKNOWN, kBF16, kINT64,    \
       kFP8, kINT4, kFP4)                                                                                              \
  ENUM(PluginVersion, kV2, kV2_EXT, kV2_IOEXT, kV2_DYNAMICEXT)                                                         \
  ENUM(PoolingType, kMAX, kAVERAGE, kMAX_AVERAGE_BLEND)                                                                \
  ENUM(PreviewFeature, kFASTER_DYNAMIC_SHAPES_0805, kDISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805,                    \
       kPROFILE_SHARING_0806, kALIASED_PLUGIN_IO_10_03, kRUNTIME_ACTIVATION_RESIZE_10_10, kMULTIDEVICE_RUNTIME_10_16)  \
  ENUM(ProfilingVerbosity, kLAYER_NAMES_ONLY, kDEFAULT = kLAYER_NAMES_ONLY, kNONE, kDETAILED, kVERBOSE = kDETAILED)    \
  ENUM(QuantizationFlag, kCALIBRATE_BEFORE_FUSION)                                                                     \
  ENUM(ReduceOperation, kSUM, kPROD, kMAX, kMIN, kAVG, kNONE)                                                          \
  ENUM(ResizeCoordinateTransformation, kALIGN_CORNERS, kASYMMETRIC, kHALF_PIXEL)                                       \
  ENUM(ResizeRoundMode, kHALF_UP, kHALF_DOWN, kFLOOR, kCEIL)                                                           \
  ENUM(ResizeSelector, kFORMULA, kUPPER)                                                                               \
  ENUM(RNNDirection, kUNIDIRECTION, kBIDIRECTION)                                                                      \
  ENUM(RNNGateType, kINPUT, kOUTPUT, kFORGET, kUPDATE, kRESET, kCELL, kHIDDEN)                                         \
  ENUM(RNNInputMode, kLINEAR, kSKIP)                                                                                   \
  ENUM(RNNOperation, kRELU, kTANH, kLSTM, kGRU)                                                                        \
  ENUM(RuntimePlatform, kSAME_AS_BUILD, kWINDOWS_AMD64)                                                                \
  ENUM(SampleMode, kSTRICT_BOUNDS, kDEFAULT = kSTRICT_BOUNDS, kWRAP, kCLAMP, kFILL, kREFLECT)                          \
  ENUM(ScaleMode, kUNIFORM, kCHANNEL, kELEMENTWISE)                                                                    \
  ENUM(ScatterMode, kELEMENT, kND)                                                                                     \
  ENUM(SeekPosition, kSET, kCUR, kEND)                                                                                 \
  ENUM(SerializationFlag, kEXCLUDE_WEIGHTS, kEXCLUDE_LEAN_RUNTIME, kINCLUDE_REFIT)                                     \
  ENUM(TacticSource, kCUBLAS, kCUBLAS_LT, kCUDNN, kEDGE_MASK_CONVOLUTIONS, kJIT_CONVOLUTIONS)                          \
  ENUM(TempfileControlFlag, kALLOW_IN_MEMORY_FILES, kALLOW_TEMPORARY_FILES)                                            \
  ENUM(TensorFormat, kLINEAR, kNCHW = kLINEAR, kCHW2, kNC2HW2 = kCHW2, kHWC8, kNHWC8 = kHWC8, kCHW4, kCHW16, kCHW32,   \
       kDHWC8, kCDHW32, kHWC, kDLA_LINEAR, kDLA_HWC4, kHWC16, kDHWC)                                                   \
  ENUM(TensorIOMode, kNONE, kINPUT, kOUTPUT)                                                                           \
  ENUM(TensorLocation, kDEVICE, kHOST)                                                                                 \
  ENUM(TensorRTPhase, kBUILD, kRUNTIME)                                                                                \
  ENUM(TilingOptimizationLevel, kNONE, kFAST, kMODERATE, kFULL)                                                        \
  ENUM(TopKOperation, kMAX, kMIN)                                                                                      \
  ENUM(TripLimit, kCOUNT, kWHILE)                                                                                      \
  ENUM(UnaryOperation, kEXP, kLOG, kSQRT, kRECIP, kABS, kNEG, kSIN, kCOS, kTAN, kSINH, kCOSH, kASIN, kACOS, kATAN,     \
       kASINH, kACOSH, kATANH, kCEIL, kFLOOR, kERF, kNOT, kSIGN, kROUND, kISINF, kISNAN)                               \
  ENUM(WeightsRole, kKERNEL, kBIAS, kSHIFT, kSCALE, kCONSTANT, kANY)
// clang-format on

namespace nvinfer1 {

/// The number of enumerators.
template <class Enumeration>
constexpr int32_t EnumMax() noexcept;

#define FERRULE_ENUM(Name, ...)                \
  enum class Name : int32_t { __VA_ARGS__ };   \
  struct FerruleEndOf##Name {                  \
    enum { __VA_ARGS__, end };                 \
  };                                           \
  template <>                                  \
  constexpr int32_t EnumMax<Name>() noexcept { \
    return FerruleEndOf##Name::end;            \
  }
FERRULE_TENSORRT_ENUMS(FERRULE_ENUM)
#undef FERRULE_ENUM

using PluginFormat = TensorFormat;
using ResizeMode = InterpolationMode;
using SliceMode = SampleMode;

// Masks with a bit for each enumerator.
using AllocatorFlags = uint32_t;
using BuilderFlags = uint32_t;
using NetworkDefinitionCreationFlags = uint32_t;
using QuantizationFlags = uint32_t;
using SerializationFlags = uint32_t;
using TacticSources = uint32_t;
using TempfileControlFlags = uint32_t;
using TensorFormats = uint32_t;

}  // namespace nvinfer1
