#pragma once

#include "NvInfer.h"

namespace nvonnxparser {

enum class ErrorCode : int32_t {
  kSUCCESS,
  kINTERNAL_ERROR,
  kMEM_ALLOC_FAILED,
  kMODEL_DESERIALIZE_FAILED,
  kINVALID_VALUE,
  kINVALID_GRAPH,
  kINVALID_NODE,
  kUNSUPPORTED_GRAPH,
  kUNSUPPORTED_NODE,
};

/// The parser owns it.
class TENSORRTAPI IParserError {
 public:
  ErrorCode code() const noexcept;
  /// The whole diagnosis, places included.
  const char* desc() const noexcept;
  const char* file() const noexcept { return ""; }
  const char* func() const noexcept { return ""; }
  int32_t line() const noexcept { return 0; }
  int32_t node() const noexcept { return -1; }

 protected:
  IParserError() = default;
  ~IParserError() = default;
};

class TENSORRTAPI IParser : public nvinfer1::detail::Object {
 public:
  /// `path` says where the model's external weights are.
  bool parse(const void* data, std::size_t size, const char* path = nullptr) noexcept;
  bool parseFromFile(const char* path, int32_t verbosity) noexcept;
  int32_t getNbErrors() const noexcept;
  const IParserError* getError(int32_t index) const noexcept;
  void clearErrors() noexcept;

 protected:
  IParser() = default;
};

TENSORRTAPI IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) noexcept;

}  // namespace nvonnxparser
