#include "serve/service.hpp"

#include <algorithm>
#include <charconv>

#include "base/text.hpp"
#include "json.hpp"
#include "serve/protocol.hpp"
#include "terminal.hpp"
#include "vision/input/settings.hpp"

namespace ferrule::serve {
namespace {

using cli::Json;

/// The parts between slashes, with their percent escapes resolved.
std::vector<std::string> segments_of(std::string_view path) {
  std::vector<std::string> segments;
  for (const std::string_view part : vision::split(path, '/')) {
    if (part.empty()) continue;
    std::string& segment = segments.emplace_back();
    for (std::size_t i = 0; i < part.size(); ++i) {
      const std::string_view digits = part.substr(i + 1, 2);
      unsigned char byte = 0;
      const bool is_escape =
          part[i] == '%' && std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.begin() + 2;
      segment += is_escape ? static_cast<char>(byte) : part[i];
      i += is_escape ? 2 : 0;
    }
  }
  return segments;
}

bool is(std::span<const std::string> path, std::initializer_list<std::string_view> wanted) {
  return std::ranges::equal(path, wanted);
}

Response json_response(const Json& json) { return {.body = json.text()}; }

Response only(std::string_view method, const Request& request, Response response) {
  return request.method == method ? std::move(response) : error_response(405, join("this path takes ", method));
}

Response unknown_path(const Request& request) {
  return error_response(404, join("there is nothing at ", quote(request.path), "; try POST /v2/models/NAME/infer"));
}

/// KServe's metadata and Triton's configuration spell the same things differently.
Json ports_of(const std::vector<TensorInfo>& tensors, bool is_config) {
  Json list = Json::array();
  for (const auto& [name, type] : tensors) {
    list.push(
        Json::object({{"name", name},
                      {is_config ? "data_type" : "datatype", join(is_config ? "TYPE_" : "", datatype_name(type.dtype))},
                      {is_config ? "dims" : "shape", type.shape}}));
  }
  return list;
}

std::vector<std::string> names_of(const auto& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.push_back(item.name);
  return names;
}

}  // namespace

void Service::publish(std::vector<ServedModel> models) {
  models_ = std::move(models);
  is_ready_ = true;
}

void Service::handle(const Request& request, const Reply& reply) {
  if (std::optional<Response> response = route(request, reply))
    reply([response = std::move(*response)] { return response; });
}

std::optional<Response> Service::route(const Request& request, const Reply& reply) {
  const std::vector<std::string> path = segments_of(request.path);
  const auto get = [&](Response response) { return only("GET", request, std::move(response)); };
  if (is(path, {"metrics"})) return get(report());
  if (has_lost_device_) return error_response(503, "the GPU has failed, and the server must be started again");
  if (is(path, {"v2", "health", "live"})) return get(json_response(Json::object({{"live", true}})));
  if (is(path, {"v2"})) {
    const std::vector<std::string> extensions = {"binary_tensor_data", "model_configuration"};
    return get(
        json_response(Json::object({{"name", "ferrule"}, {"version", FERRULE_VERSION}, {"extensions", extensions}})));
  }
  if (!is_ready_) return error_response(503, "the models are still loading; try again");
  if (is(path, {"v2", "health", "ready"})) return get(json_response(Json::object({{"ready", true}})));
  if (is(path, {"v2", "repository", "index"})) return only("POST", request, index());
  if (path.size() < 3 || path[0] != "v2") return unknown_path(request);
  if (path[1] == "repository") return error_response(403, "clients cannot load or unload models");
  return path[1] == "models" ? route_model(Path(path).subspan(2), request, reply) : unknown_path(request);
}

std::optional<Response> Service::route_model(Path path, const Request& request, const Reply& reply) {
  const bool has_version = path.size() >= 3 && path[1] == "versions";
  const ServedModel* model = nullptr;
  std::vector<std::string> versions;
  for (const ServedModel& one : models()) {
    if (one.name != path[0]) continue;
    versions.push_back(one.version);
    if (!has_version || one.version == path[2]) model = &one;
  }
  if (versions.empty())
    return error_response(404,
                          join("there is no model ", quote(path[0]), "; there are ", quote_all(names_of(models()))));
  if (model == nullptr)
    return error_response(404, join("there is no version ", quote(path[2]), "; there are ", quote_all(versions)));
  path = path.subspan(has_version ? 3 : 1);
  if (is(path, {"infer"})) return request.method == "POST" ? infer(*model, request, reply) : only("POST", request, {});
  Json answer = Json::object({{"name", model->name}});
  if (is(path, {"ready"})) {
    answer.set("ready", true);
  } else if (const bool is_config = is(path, {"config"}); is_config || path.empty()) {
    answer.set("platform", "ferrule");
    is_config ? answer.set("max_batch_size", 0) : answer.set("versions", versions);
    answer.set(is_config ? "input" : "inputs", ports_of(model->inputs, is_config));
    answer.set(is_config ? "output" : "outputs", ports_of(model->outputs, is_config));
  } else {
    return unknown_path(request);
  }
  return only("GET", request, json_response(answer));
}

std::optional<Response> Service::infer(const ServedModel& model, const Request& request, const Reply& reply) {
  const auto counted = [this, &model, stopwatch = cli::Stopwatch()](Response response) {
    metrics_.count_inference(model_labels(model.name, model.version), response.status, stopwatch.seconds());
    return response;
  };
  const auto call = std::make_shared<InferRequest>();
  try {
    *call = decode_request(request.body, request.json_length, names_of(model.outputs));
  } catch (const std::exception&) {
    return counted(refusal(current_error()));
  }
  const auto answer = [this, &model, call, counted](const Outcome& outcome) {
    if (const auto* error = std::get_if<Error>(&outcome)) return counted(refusal(*error));
    auto [body, json_length] = encode_response(model.name, model.version, *call, std::get<Tensors>(outcome));
    return counted({200, std::move(body), json_length ? "application/octet-stream" : "application/json", json_length});
  };
  const auto done = [reply, answer](Outcome outcome) { reply(std::bind_front(answer, std::move(outcome))); };
  if (model.batcher->submit(std::move(call->inputs), done)) return std::nullopt;
  return counted(error_response(503, "the model's queue is full; try again"));
}

Response Service::refusal(const Error& error) {
  if (error.code == ErrorCode::device_failure) has_lost_device_ = true;
  const bool is_ours = error.code == ErrorCode::internal || error.code == ErrorCode::device_failure ||
                       error.code == ErrorCode::corrupt_file || error.code == ErrorCode::file_access;
  if (!is_ours) return error_response(400, to_string(error));
  // The details may name the server's files.
  cli::report(error);
  return error_response(500, join("the server failed with error[", to_string(error.code), "]; its log has the cause"));
}

Response Service::index() const {
  Json list = Json::array();
  for (const ServedModel& model : models())
    list.push(Json::object({{"name", model.name}, {"version", model.version}, {"state", "READY"}}));
  return json_response(list);
}

Response Service::report() const {
  std::map<std::string, Batcher::Counts> batchers;
  for (const ServedModel& model : models()) batchers[model_labels(model.name, model.version)] = model.batcher->counts();
  return {.body = metrics_.text(batchers), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace ferrule::serve
