#include "serve/metrics.hpp"

#include "base/text.hpp"
#include "terminal.hpp"

namespace ferrule::serve {

std::string model_labels(const std::string& name, const std::string& version) {
  std::string escaped;
  for (const char letter : printable(name))
    escaped += letter == '"' || letter == '\\' ? join('\\', letter) : join(letter);
  return join("model=\"", escaped, "\",version=\"", version, "\"");
}

void Metrics::count_response(int status) {
  const std::scoped_lock lock(mutex_);
  ++responses_[status];
}

void Metrics::count_inference(const std::string& labels, int status, double seconds) {
  const std::scoped_lock lock(mutex_);
  Inferences& model = inferences_[labels];
  ++model.by_status[status];
  if (status != 200) return;
  model.seconds += seconds;
  for (std::size_t i = 0; i < bounds.size(); ++i) model.within[i] += seconds <= bounds[i] ? 1 : 0;
}

std::string Metrics::text(const std::map<std::string, Batcher::Counts>& batchers) const {
  std::string text;
  std::string family;
  const auto begin = [&](const char* name, const char* type, const char* help) {
    family = join("ferrule_", name);
    text += join("# HELP ", family, " ", help, "\n# TYPE ", family, " ", type, "\n");
  };
  const auto sample = [&](const std::string& labels, auto value, const char* suffix = "") {
    text += join(family, suffix, "{", labels, "} ", cli::rounded(static_cast<double>(value), 15), "\n");
  };
  const std::scoped_lock lock(mutex_);
  begin("http_responses_total", "counter", "Responses of every kind.");
  for (const auto& [status, count] : responses_) sample(join("code=\"", status, "\""), count);
  begin("requests_total", "counter", "Inference requests.");
  for (const auto& [labels, model] : inferences_) {
    for (const auto& [status, count] : model.by_status) sample(join(labels, ",code=\"", status, "\""), count);
  }
  begin("request_seconds", "histogram", "From a whole request to its answer, for those that succeed.");
  for (const auto& [labels, model] : inferences_) {
    const std::int64_t count = model.by_status.contains(200) ? model.by_status.at(200) : 0;
    for (std::size_t i = 0; i < bounds.size(); ++i)
      sample(join(labels, ",le=\"", bounds[i], "\""), model.within[i], "_bucket");
    sample(labels + ",le=\"+Inf\"", count, "_bucket");
    sample(labels, model.seconds, "_sum");
    sample(labels, count, "_count");
  }
  begin("runs_total", "counter", "Runs of the engine, each for one request or a batch.");
  for (const auto& [labels, counts] : batchers) sample(labels, counts.runs);
  begin("run_seconds_total", "counter", "The time in those runs.");
  for (const auto& [labels, counts] : batchers) sample(labels, counts.run_seconds);
  begin("waiting_requests", "gauge", "Requests in the queue.");
  for (const auto& [labels, counts] : batchers) sample(labels, counts.waiting);
  return text;
}

}  // namespace ferrule::serve
