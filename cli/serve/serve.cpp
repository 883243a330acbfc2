#include <algorithm>
#include <thread>

#include "base/fail.hpp"
#include "model.hpp"
#include "serve/repository.hpp"
#include "serve/rows.hpp"
#include "serve/service.hpp"
#include "terminal.hpp"

namespace ferrule::cli {
namespace {

using serve::ModelFile;

/// Those that were given or built for, and else the declared ones with a likely size for each open extent.
Shapes trial_shapes(const Engine& engine, const Shapes& given) {
  constexpr std::int64_t likely = 64;
  Shapes shapes = named_shapes(engine.inputs(), given);
  shapes.merge(engine.info().shapes);
  for (const auto& [name, type] : engine.inputs()) {
    Shape& shape = shapes.try_emplace(name, type.shape).first->second;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] < 0) shape[axis] = axis == 0 ? 1 : likely;
    }
  }
  return shapes;
}

/// The most rows that requests may be joined into.
std::int64_t batch_limit(const Engine& engine, const ModelFile& file, const Arguments& arguments) {
  constexpr std::int64_t usual = 64;
  const std::int64_t limit = arguments.batches.empty() ? file.most_rows.value_or(usual) : arguments.batches[0];
  try {
    if (limit > 1 && !file.is_declared_batchable) serve::check_batching(engine, trial_shapes(engine, arguments.shapes));
    return limit;
  } catch (const Exception& exception) {
    const Error& error = exception.error();
    note(join("requests to ", quote(file.name), " run one at a time: ", error.message,
              error.places.empty() ? "" : ", " + error.places[0]));
    return 1;
  }
}

serve::ServedModel load(const ModelFile& file, Arguments arguments, std::vector<std::vector<std::string>>& rows) {
  arguments.model = file.path;
  const Engine engine = Model(arguments, arguments.shapes).engine(arguments.shapes);
  warn_of_random_weights(engine);
  const std::int64_t limit = batch_limit(engine, file, arguments);
  serve::ServedModel model{file.name, join(file.version), engine.inputs(), engine.outputs(),
                           std::make_unique<serve::Batcher>(engine, limit, arguments.serving.queue)};
  rows.push_back({"model", join(model.name, ", version ", model.version, ", on ", describe_device(engine.info()),
                                limit > 1 ? join(", in batches of up to ", limit) : "")});
  add_tensor_rows(rows, "  input", model.inputs);
  add_tensor_rows(rows, "  output", model.outputs);
  return model;
}

}  // namespace

void serve_command(const Arguments& arguments) {
  const Serving& settings = arguments.serving;
  std::vector<std::string> paths = settings.more_models;
  paths.push_back(arguments.model);
  const std::vector<ModelFile> files = serve::find_models(paths);
  if (files.size() > 1 && !(arguments.weights.empty() && arguments.outputs.empty() && arguments.shapes.empty())) {
    fail(ErrorCode::invalid_argument, "--weights, --output and --shape are for one model, and there are several",
         "give them to `ferrule build`, and serve the engines");
  }

  // It listens first, so that a port in use is found at once, and probes are answered during a long build.
  serve::Service service;
  std::optional<GentleStop> finish_the_requests;
  const serve::HttpServer server({.host = settings.host,
                                  .port = settings.port,
                                  .most_body_bytes = static_cast<std::uint64_t>(settings.body_mebibytes) << 20,
                                  .timeout = std::chrono::seconds(settings.timeout_seconds),
                                  .handle = std::bind_front(&serve::Service::handle, &service),
                                  .count = [&](int status) { service.metrics().count_response(status); }});
  std::vector<std::vector<std::string>> rows;
  std::vector<serve::ServedModel> models(files.size());
  std::ranges::transform(files, models.begin(), [&](const ModelFile& file) { return load(file, arguments, rows); });
  finish_the_requests.emplace();
  service.publish(std::move(models));
  rows.push_back({"listening", server.url()});
  print_table(rows);
  while (!GentleStop::requested()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
}

}  // namespace ferrule::cli
