// Adapts a plugin's C functions to CustomOperator.
#include "ferrule/plugin.h"

#include <dlfcn.h>

#include <algorithm>
#include <deque>
#include <stdexcept>

#include "api/access.hpp"
#include "base/file.hpp"
#include "ops/custom.hpp"

namespace ferrule {
namespace {

static_assert(FERRULE_MAX_RANK == Shape::max_rank && FERRULE_BOOL == static_cast<int>(DType::boolean));

FerruleTensor to_c(const TensorType& type, void* data) {
  FerruleTensor tensor{.dtype = static_cast<std::int32_t>(type.dtype),
                       .rank = type.shape.has_rank() ? type.shape.rank() : -1,
                       .data = data};
  std::ranges::copy(type.shape, std::begin(tensor.shape));
  return tensor;
}

std::vector<FerruleTensor> to_c(std::span<const Tensor> tensors) {
  std::vector<FerruleTensor> all;
  for (const Tensor& tensor : tensors) {
    all.push_back(tensor ? to_c(tensor.type(), tensor.data()) : FerruleTensor{.rank = -1});
  }
  return all;
}

TensorType from_c(const FerruleTensor& tensor) {
  if (tensor.rank < 0 || tensor.rank > Shape::max_rank || tensor.dtype < 0 || tensor.dtype > FERRULE_BOOL) {
    throw std::invalid_argument("its shape rule left an output without a valid dtype and rank");
  }
  return {static_cast<DType>(tensor.dtype),
          Shape(std::span(tensor.shape).first(static_cast<std::size_t>(tensor.rank)))};
}

/// Calls one of the operator's functions, and gives the outputs as it leaves them.
std::vector<FerruleTensor> call(const FerruleOperator& definition, const LayerAttributes& settings,
                                const std::vector<FerruleTensor>& inputs, std::vector<FerruleTensor> outputs,
                                const std::function<const char*(const FerruleCall*)>& function) {
  std::vector<FerruleAttribute> attributes;
  std::deque<Reals> converted;
  for (const auto& [name, setting] : settings) {
    FerruleAttribute& to = attributes.emplace_back(FerruleAttribute{.name = name.c_str(), .count = 1});
    to.integers = std::get_if<std::int64_t>(&setting);
    to.reals = std::get_if<double>(&setting);
    if (const auto* text = std::get_if<std::string>(&setting)) to = {to.name, text->size(), {}, {}, text->c_str()};
    if (const auto* list = std::get_if<Integers>(&setting)) to = {to.name, list->size(), list->data()};
    if (const auto* list = std::get_if<Reals>(&setting)) to = {to.name, list->size(), {}, list->data()};
    if (to.integers != nullptr) to.reals = converted.emplace_back(to.integers, to.integers + to.count).data();
  }
  const FerruleCall arguments{definition.user_data, attributes.size(), attributes.data(), inputs.size(),
                              inputs.data(),        outputs.size(),    outputs.data()};
  if (const char* message = function(&arguments)) throw std::invalid_argument(message);
  return outputs;
}

CustomOperator adapt(const FerruleOperator& from) {
  using List = CustomOperator::TensorList;
  constexpr std::size_t most_outputs = 4096;
  if (from.name == nullptr || from.infer == nullptr || from.run == nullptr || from.output_count == 0 ||
      from.output_count > most_outputs) {
    fail(ErrorCode::invalid_argument, "an operator of the plugin is incomplete",
         "give each a name, an output_count, infer and run");
  }
  CustomOperator custom{.name = from.name, .outputs = static_cast<int>(from.output_count)};
  custom.infer = [from](const LayerAttributes& settings, std::span<const TensorType> types) {
    std::vector<FerruleTensor> inputs;
    for (const TensorType& type : types) inputs.push_back(to_c(type, nullptr));
    const std::vector<FerruleTensor> blank(from.output_count, {.rank = -1});
    Types results;
    for (const FerruleTensor& output : call(from, settings, inputs, blank, from.infer))
      results.push_back(from_c(output));
    return results;
  };
  custom.run = [from](const LayerAttributes& settings, List inputs, List outputs) {
    call(from, settings, to_c(inputs), to_c(outputs), from.run);
  };
  if (from.launch == nullptr) return custom;
  custom.launch = [from](const LayerAttributes& settings, List inputs, List outputs, Stream stream) {
    call(from, settings, to_c(inputs), to_c(outputs), [&](const FerruleCall* all) { return from.launch(all, stream); });
  };
  return custom;
}

/// The library is never closed, since engines keep its functions.
const FerrulePlugin& open_plugin(const std::string& path) {
  // dlopen would look for a bare name in the system's folders only.
  void* library = dlopen((path.find('/') == std::string::npos ? "./" + path : path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(ErrorCode::wrong_format, join("cannot load the plugin: ", dlerror()),  // NOLINT(concurrency-mt-unsafe)
         "build it as a shared library for this machine: cc -shared -fPIC");
  }
  const auto entry = reinterpret_cast<decltype(&ferrule_plugin)>(dlsym(library, "ferrule_plugin"));
  const FerrulePlugin* plugin = entry != nullptr ? entry() : nullptr;
  if (plugin == nullptr || plugin->version == 0) {
    fail(ErrorCode::wrong_format, "the library is not a Ferrule plugin",
         "define ferrule_plugin() as ferrule/plugin.h declares it");
  }
  if (plugin->version > FERRULE_PLUGIN_VERSION) {
    fail(ErrorCode::unsupported,
         join("the plugin has interface version ", plugin->version, ", and this release knows up to ",
              FERRULE_PLUGIN_VERSION),
         "upgrade Ferrule, or compile the plugin with this release's ferrule/plugin.h");
  }
  return *plugin;
}

}  // namespace

std::vector<std::string> load_plugin(const std::string& path) {
  const InputFile readable(path);
  std::vector<CustomOperator> operators;
  at_place([&] { return "in " + path; },
           [&] {
             const FerrulePlugin& plugin = open_plugin(path);
             const std::size_t count = plugin.operators != nullptr ? plugin.operator_count : 0;
             for (const FerruleOperator& from : std::span(plugin.operators, count)) operators.push_back(adapt(from));
           });
  std::vector<std::string> names;
  for (CustomOperator& custom : operators) {
    names.push_back(custom.name);
    register_operator(std::move(custom), path.substr(path.rfind('/') + 1));
  }
  return names;
}

}  // namespace ferrule
