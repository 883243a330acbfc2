// Plugins' fields, the registry, and the stock plugins.
#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <iomanip>
#include <sstream>

#include "base/fork.hpp"
#include "core/plugin.hpp"
#include "ferrule/custom.hpp"

namespace ferrule::tensorrt {
namespace {

struct Registry {
  Mutex mutex;
  PluginCreators creators;
};

/// Never destroyed, since at exit its creators may belong to an interpreter that is gone.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

/// Null unless the process has loaded the C++ library.
void* library_function(const char* name) {
  void* const library = dlopen(FERRULE_TENSORRT_LIBRARY, RTLD_NOW | RTLD_NOLOAD);
  return library != nullptr ? dlsym(library, name) : nullptr;
}

/// With no outputs, there is one for each layer of anchors.
constexpr auto stock_outputs = std::to_array<std::pair<std::string_view, int>>({{"BatchedNMSDynamic_TRT", 4},
                                                                                {"BatchedNMS_TRT", 4},
                                                                                {"EfficientNMS_TRT", 4},
                                                                                {"FlattenConcat_TRT", 1},
                                                                                {"GridAnchorRect_TRT", 0},
                                                                                {"GridAnchor_TRT", 0},
                                                                                {"LReLU_TRT", 1},
                                                                                {"NMS_TRT", 2}});

Reals numbers_of(const std::string& plugin, const Field& field) {
  constexpr int text_type = 6;
  constexpr int unknown_type = 8;
  if (field.type >= text_type && field.type <= unknown_type) {
    refuse(ErrorCode::unsupported, text("the field ", in_quotes(field.name), " of ", plugin, " holds no numbers"),
           "give it a numeric type, or leave it out");
  }
  const DType dtype = field_dtype(field.type);
  const Tensor given(dtype, {static_cast<std::int64_t>(field.bytes->size() / size_of(dtype))});
  field.bytes->copy(static_cast<char*>(given.data()), given.byte_count());
  const Tensor wide = given.as(DType::f64);
  return {wide.values<double>().begin(), wide.values<double>().end()};
}

}  // namespace

DType field_dtype(int type) {
  constexpr std::array dtypes = {DType::f16, DType::f32, DType::f64, DType::i8,   DType::i16, DType::i32,
                                 DType::u8,  DType::u8,  DType::u8,  DType::bf16, DType::i64};
  return type >= 0 && type < std::ssize(dtypes) ? dtypes[static_cast<std::size_t>(type)] : DType::u8;
}

std::optional<std::int64_t> combine_extents(int operation, std::int64_t first, std::int64_t second) {
  enum : std::uint8_t { sum, product, greater, lesser, difference, equal, less, floor, ceiling };
  std::int64_t result = 0;
  if (operation == sum) return __builtin_add_overflow(first, second, &result) ? std::nullopt : std::optional(result);
  if (operation == product)
    return __builtin_mul_overflow(first, second, &result) ? std::nullopt : std::optional(result);
  if (operation == difference)
    return __builtin_sub_overflow(first, second, &result) ? std::nullopt : std::optional(result);
  if (operation == greater || operation == lesser) return (first < second) == (operation == lesser) ? first : second;
  if (operation == equal || operation == less) return (operation == equal ? first == second : first < second) ? 1 : 0;
  if ((operation != floor && operation != ceiling) || second == 0 || first == INT64_MIN) return std::nullopt;
  const bool is_negative = (first < 0) != (second < 0);
  if (first % second == 0 || is_negative == (operation == ceiling)) return first / second;
  return first / second + (is_negative ? -1 : 1);
}

std::string encode_fields(const Fields& fields) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  for (const Field& field : fields) {
    out << std::quoted(field.name) << ' ' << field.type << ' ' << field.length << ' ' << field.bytes.has_value() << ' '
        << std::quoted(field.bytes.value_or(""));
  }
  return out.str();
}

Fields decode_fields(std::string_view bytes) {
  std::istringstream in{std::string(bytes)};
  in.imbue(std::locale::classic());
  Fields fields;
  Field field;
  std::string data;
  for (bool has_data = false;
       in >> std::quoted(field.name) >> field.type >> field.length >> has_data >> std::quoted(data);) {
    if (has_data &&
        (field.length < 0 || data.size() / size_of(field_dtype(field.type)) < static_cast<std::size_t>(field.length)))
      refuse(ErrorCode::corrupt_file, text("the plugin's field ", in_quotes(field.name), " is damaged"), "build again");
    field.bytes = has_data ? std::optional(data) : std::nullopt;
    fields.push_back(field);
  }
  return fields;
}

PluginCreators plugin_creators() {
  std::unique_lock lock(registry().mutex);
  PluginCreators creators = registry().creators;
  lock.unlock();
  if (void* const list = library_function("ferrule_tensorrt_creators_1"))
    reinterpret_cast<decltype(&ferrule_tensorrt_creators_1)>(list)(creators);
  return creators;
}

bool add_creator(std::shared_ptr<PluginCreator> creator) {
  for (const auto& other : plugin_creators()) {
    if (other->name == creator->name && other->version == creator->version && other->space == creator->space)
      return false;
  }
  const std::scoped_lock lock(registry().mutex);
  registry().creators.push_back(std::move(creator));
  return true;
}

bool remove_creator(const PluginCreator* creator) {
  const std::scoped_lock lock(registry().mutex);
  return std::erase_if(registry().creators, [&](const auto& each) { return each.get() == creator; }) > 0;
}

void* load_plugin_library(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr && path.find('/') == std::string::npos) library = dlopen(("./" + path).c_str(), RTLD_NOW);
  if (library == nullptr) {
    refuse(ErrorCode::file_access, text("the plugin library cannot be loaded: ", dlerror()),
           "compile it against Ferrule's NvInfer.h, and link it with ferrule_tensorrt");
  }
  if (dlsym(library, "ferrule_plugin") != nullptr) load_plugin(path);
  if (void* const adopt = library_function("ferrule_tensorrt_adopt_1"))
    reinterpret_cast<decltype(&ferrule_tensorrt_adopt_1)>(adopt)(library);
  return library;
}

std::vector<std::string> stock_plugin_names() {
  std::vector<std::string> names;
  for (const auto& [name, outputs] : stock_outputs) names.emplace_back(name);
  return names;
}

StockLayer stock_layer(const std::string& name, const Fields& fields) {
  const auto* const row = std::ranges::find_if(stock_outputs, [&](const auto& each) { return each.first == name; });
  if (row == stock_outputs.end())
    refuse(ErrorCode::unknown_name, text("there is no plugin ", in_quotes(name)), "register it");
  constexpr int usual_layers = 6;
  StockLayer layer{.operation = name, .outputs = row->second > 0 ? row->second : usual_layers};
  for (const Field& field : fields) {
    const Reals values = field.bytes ? numbers_of(name, field) : Reals();
    if (values.empty()) continue;
    if (row->second == 0 && field.name == "numLayers")
      layer.outputs = static_cast<int>(std::clamp(values[0], 1.0, 64.0));
    if (name == "LReLU_TRT") return {.operation = "LeakyRelu", .attributes = {{"alpha", values[0]}}};
    layer.attributes[field.name] = values;
  }
  return layer;
}

}  // namespace ferrule::tensorrt
