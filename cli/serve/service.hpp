// The routes of the server. docs/serving.md lists them.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "serve/http.hpp"
#include "serve/metrics.hpp"

namespace ferrule::serve {

struct ServedModel {
  std::string name;
  std::string version;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::unique_ptr<Batcher> batcher;
};

class Service {
 public:
  /// Until this is called, once, the service is live but not ready. Each name's versions are in rising order.
  void publish(std::vector<ServedModel> models);
  /// Any thread may call it.
  void handle(const Request& request, const Reply& reply);
  Metrics& metrics() { return metrics_; }

 private:
  using Path = std::span<const std::string>;

  /// Nothing if the answer will come through `reply`.
  std::optional<Response> route(const Request& request, const Reply& reply);
  std::optional<Response> route_model(Path path, const Request& request, const Reply& reply);
  std::optional<Response> infer(const ServedModel& model, const Request& request, const Reply& reply);
  Response refusal(const Error& error);
  Response index() const;
  Response report() const;
  std::span<const ServedModel> models() const {
    return is_ready_ ? std::span(models_) : std::span<const ServedModel>();
  }

  Metrics metrics_;
  std::atomic<bool> is_ready_ = false;
  /// After a fault on a GPU, only a new process can use it.
  std::atomic<bool> has_lost_device_ = false;
  std::vector<ServedModel> models_;
};

}  // namespace ferrule::serve
