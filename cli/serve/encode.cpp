#include <array>
#include <charconv>
#include <cmath>

#include "base/elements.hpp"
#include "base/text.hpp"
#include "json.hpp"
#include "serve/protocol.hpp"

namespace ferrule::serve {
namespace {

/// The shortest text that reads back as the same number. NaN and infinity are spelt as Triton and Python spell them.
template <class Number>
void append_number(std::string& json, Number number) {
  if constexpr (std::is_same_v<Number, bool>) {
    json += number ? "true" : "false";
  } else if (std::isfinite(number)) {
    std::array<char, 32> digits{};
    json.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
  } else {
    json += std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
  }
}

template <class Number>
void append_list(std::string& json, std::span<const Number> numbers) {
  json += '[';
  for (const Number& number : numbers) {
    if (&number != numbers.data()) json += ',';
    append_number(json, number);
  }
  json += ']';
}

template <class Number>
void append_as(std::string& json, const Tensor& tensor) {
  const Tensor converted = tensor.as(dtype_of<Number>());
  append_list(json, converted.values<const Number>());
}

void append_data(std::string& json, const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::boolean) return append_as<bool>(json, tensor);
  if (dtype == DType::f64) return append_as<double>(json, tensor);
  if (dtype == DType::u64) return append_as<std::uint64_t>(json, tensor);
  is_float(dtype) ? append_as<float>(json, tensor) : append_as<std::int64_t>(json, tensor);
}

std::string text(std::string_view value) { return cli::Json(value).text(); }

}  // namespace

InferResponse encode_response(const std::string& model, const std::string& version, const InferRequest& request,
                              const Tensors& results) {
  std::string body = join(R"({"model_name":)", text(model), R"(,"model_version":)", text(version),
                          request.id ? R"(,"id":)" + text(*request.id) : "", R"(,"outputs":[)");
  std::vector<Tensor> binary;
  for (const WantedOutput& output : request.outputs) {
    const Tensor& tensor = results.at(output.name);
    body += join(&output == request.outputs.data() ? "" : ",", R"({"name":)", text(output.name), R"(,"datatype":")",
                 datatype_name(tensor.dtype()), R"(","shape":)");
    append_list(body, std::span(tensor.shape().begin(), tensor.shape().end()));
    if (output.is_binary) {
      body += join(R"(,"parameters":{"binary_data_size":)", tensor.byte_count(), "}");
      binary.push_back(tensor.as(tensor.dtype()));
    } else {
      append_data(body += R"(,"data":)", tensor);
    }
    body += '}';
  }
  body += "]}";
  const std::optional<std::size_t> json_length = binary.empty() ? std::nullopt : std::optional(body.size());
  for (const Tensor& tensor : binary) body.append(static_cast<const char*>(tensor.data()), tensor.byte_count());
  return {std::move(body), json_length};
}

}  // namespace ferrule::serve
