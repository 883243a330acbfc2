#include "base/fail.hpp"
#include "base/file.hpp"
#include "calibration.hpp"
#include "files.hpp"
#include "html.hpp"
#include "json.hpp"
#include "model.hpp"
#include "terminal.hpp"
#include "timing.hpp"

namespace ferrule::cli {
namespace {

struct Description {
  bool is_engine = false;
  EngineInfo info;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};

Description describe(const Model& model, const Shapes& shapes) {
  if (!model.is_engine()) {
    const Network& network = model.network();
    return {false, EngineInfo{.source = network.format(), .metadata = network.metadata()}, network.inputs(shapes),
            network.outputs(shapes)};
  }
  const Engine engine = model.engine(shapes);
  if (shapes.empty()) return {true, engine.info(), engine.inputs(), engine.outputs()};
  return {true, engine.info(), engine.inputs(shapes), engine.outputs(shapes)};
}

void print_json(const Description& description) {
  const EngineInfo& info = description.info;
  Json metadata = Json::object();
  for (const auto& [key, value] : info.metadata) metadata.set(key, value);
  Json result = Json::object({{"format", info.source},
                              {"is_engine", description.is_engine},
                              {"inputs", description.inputs},
                              {"outputs", description.outputs},
                              {"metadata", metadata}});
  if (description.is_engine) {
    Json shapes = Json::object();
    for (const auto& [name, shape] : info.shapes) shapes.set(name, shape);
    result.set("layers", info.layers);
    result.set("random_weights", info.has_random_weights);
    result.set("precision", to_string(info.precision));
    if (info.quantisation) result.set("quantisation", json_of(*info.quantisation));
    result.set("built_for", shapes);
    result.set("tuned_for", info.tuned_for);
  }
  print(result.text());
}

void print_text(const Description& description) {
  const EngineInfo& info = description.info;
  std::vector<std::vector<std::string>> rows = {
      {"format", description.is_engine ? join("Ferrule engine, from ", info.source) : info.source}};
  if (info.layers > 0) rows.push_back({"layers", join(info.layers)});
  if (info.has_random_weights)
    rows.push_back({"weights", info.quantisation ? "they or their ranges are random"
                                                 : "missing from the model; random ones stand in"});
  add_tensor_rows(rows, "input", description.inputs);
  add_tensor_rows(rows, "output", description.outputs);
  if (description.is_engine) {
    rows.push_back({"precision", join(to_string(info.precision))});
    add_quantisation_rows(rows, info);
    for (const auto& [name, shape] : info.shapes) rows.push_back({"built for", join(name, "  ", shape)});
    for (const std::string& target : info.tuned_for) rows.push_back({"tuned for", target});
  }
  constexpr std::size_t longest = 80;
  for (const auto& [key, value] : info.metadata) {
    rows.push_back({"metadata", join(key, " = ", value.substr(0, longest), value.size() > longest ? "..." : "")});
  }
  print_table(rows);
}

void write_page(const Arguments& arguments) {
  file_guard().writes(*arguments.html, "--html", "the page");
  const Model model(arguments, arguments.shapes);
  const Shapes shapes = complete_shapes(model, arguments.shapes);
  const Engine engine = model.engine(shapes);
  const std::string page = plan_page(arguments.model.substr(arguments.model.rfind('/') + 1), engine.info(),
                                     engine.plan(shapes), profile(engine, random_inputs(model.inputs(), shapes), 1));
  if (arguments.html->empty()) return print(page);
  write_file(*arguments.html, page);
}

}  // namespace

void inspect_command(const Arguments& arguments) {
  Arguments quick = arguments;
  quick.random_weights = true;
  if (arguments.html) return write_page(quick);
  quick.effort = 0;
  quick.device = arguments.device.value_or("cpu");
  const Model model(quick, arguments.shapes);
  try {
    (arguments.json ? print_json : print_text)(describe(model, arguments.shapes));
  } catch (const Exception&) {
    // The names of a model that cannot be built are what one needs to choose an --output or a --shape that can.
    if (!model.is_engine() && !arguments.json) {
      const Network& network = model.network();
      print_text({false, EngineInfo{.source = network.format()}, network.inputs(), network.outputs()});
    }
    throw;
  }
}

}  // namespace ferrule::cli
