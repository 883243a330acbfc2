// The bodies of KServe's v2 inference call, with Triton's extension for binary tensors.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/tensor.hpp"

namespace ferrule::serve {

/// Such as `FP32`.
std::string_view datatype_name(DType dtype);

struct WantedOutput {
  std::string name;
  bool is_binary = false;
};

struct InferRequest {
  std::optional<std::string> id;
  Tensors inputs;
  std::vector<WantedOutput> outputs;
};

/// `json_length` is the text of Inference-Header-Content-Length, and `outputs` are the model's. It throws, naming the
/// field, for whatever is wrong. The tensors take at most four times the memory of the body.
InferRequest decode_request(std::string_view body, const std::optional<std::string>& json_length,
                            const std::vector<std::string>& outputs);

struct InferResponse {
  std::string body;
  /// Present if binary tensors follow the JSON.
  std::optional<std::size_t> json_length;
};

InferResponse encode_response(const std::string& model, const std::string& version, const InferRequest& request,
                              const Tensors& results);

}  // namespace ferrule::serve
