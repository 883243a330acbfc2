#include "serve/repository.hpp"

#include <algorithm>
#include <filesystem>
#include <tuple>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "import/spelling.hpp"
#include "import/text_proto.hpp"

namespace ferrule::serve {
namespace {

namespace fs = std::filesystem;

constexpr const char* layout =
    "a repository holds NAME/VERSION/model.onnx, as in resnet/1/model.onnx; or name a model's file";

std::vector<fs::path> folders_in(const fs::path& parent) {
  std::vector<fs::path> folders;
  std::error_code error;
  for (fs::directory_iterator entry(parent, error), end; !error && entry != end; entry.increment(error)) {
    std::error_code ignored;
    if (entry->is_directory(ignored) && !entry->path().filename().string().starts_with('.')) folders.push_back(*entry);
  }
  if (error) fail(ErrorCode::file_access, join("cannot list ", quote(parent.string()), ": ", error.message()), layout);
  return folders;
}

/// To ignore one of these would change what clients send or get.
void refuse_extensions(const TextField& config) {
  const auto check = [](const TextField& parent, std::string_view name) {
    for (const TextField* field : parent.all(name)) {
      field->refuse(join("Ferrule does not serve a model with ", name),
                    "remove it, and have clients send the tensors that `ferrule inspect` lists");
    }
  };
  for (const char* name : {"ensemble_scheduling", "sequence_batching", "batch_input", "batch_output"})
    check(config, name);
  for (const char* name : {"input", "output"}) {
    for (const TextField* port : config.all(name)) check(*port, "reshape");
  }
}

/// Triton has many fields that do not matter here, so only a slip for one that does is an error.
void refuse_misspelt(const TextField& parent, const std::vector<std::string>& known) {
  for (const TextField& field : parent.fields) {
    if (std::ranges::find(known, field.name) != known.end()) continue;
    if (const auto meant = resembling(field.name, known))
      field.refuse(join("config.pbtxt has no field ", quote(field.name)), join("write ", *meant));
  }
}

void check_spelling(const TextField& config) {
  refuse_misspelt(config, {"max_batch_size", "dynamic_batching", "version_policy", "default_model_filename", "input",
                           "output", "ensemble_scheduling", "sequence_batching", "batch_input", "batch_output"});
  const TextField& policy = config.message("version_policy");
  for (const TextField& choice : policy.fields) {
    const std::string_view own = choice.name == "latest" ? "num_versions" : choice.name == "specific" ? "versions" : "";
    const bool is_right = choice.kind == TextField::Kind::message && (!own.empty() || choice.name == "all") &&
                          choice.all(own).size() == choice.fields.size();
    if (!is_right || policy.fields.size() > 1) {
      choice.refuse("the version_policy is not one that Triton has",
                    "write one of latest { num_versions: N }, all {} and specific { versions: [N] }");
    }
  }
}

/// Those that the configuration's policy chooses; by default the latest.
Integers versions_in(const fs::path& folder, const TextField& policy) {
  if (policy.has("specific")) return policy.message("specific").integers("versions");
  Integers versions;
  for (const fs::path& path : folders_in(folder)) {
    const std::string name = path.filename().string();
    if (name.size() < 19 && name[0] != '0' && name.find_first_not_of("0123456789") == std::string::npos)
      versions.push_back(std::stoll(name));
  }
  std::ranges::sort(versions, std::greater<>());
  const std::int64_t kept =
      policy.has("all") ? std::ssize(versions) : policy.message("latest").integer("num_versions", 1);
  versions.resize(std::clamp<std::int64_t>(kept, 0, std::ssize(versions)));
  return versions;
}

std::string model_in(const fs::path& folder, const TextField& config) {
  std::vector<std::string> names = {"model.engine", "model.onnx", "model.onnx/model.onnx", "model.plan",
                                    "model.graphdef"};
  if (const std::string name = config.text("default_model_filename"); !name.empty()) names = {name};
  for (const std::string& name : names) {
    std::error_code error;
    if (fs::is_regular_file(folder / name, error)) return (folder / name).string();
  }
  fail(ErrorCode::file_not_found, join(quote(folder.string()), " has no model"),
       join("it is looked for as ", quote_all(names)));
}

void add_model(const fs::path& folder, std::vector<ModelFile>& models) {
  const fs::path path = folder / "config.pbtxt";
  std::error_code error;
  const TextField config = fs::exists(path, error) ? parse_text_proto(read_file(path.string())) : TextField{};
  check_spelling(config);
  refuse_extensions(config);
  const std::int64_t most_rows = config.integer("max_batch_size");
  const Integers versions = versions_in(folder, config.message("version_policy"));
  if (versions.empty()) fail(ErrorCode::file_not_found, "the model has no version to serve", layout);
  for (const std::int64_t version : versions) {
    models.push_back({.name = folder.filename().string(),
                      .version = version,
                      .path = model_in(folder / std::to_string(version), config),
                      .most_rows = most_rows > 0 ? std::optional(most_rows) : std::nullopt,
                      .is_declared_batchable = most_rows > 0 && config.has("dynamic_batching")});
  }
}

}  // namespace

std::vector<ModelFile> find_models(const std::vector<std::string>& paths) {
  std::vector<ModelFile> models;
  for (const std::string& path : paths) {
    std::error_code error;
    if (!fs::is_directory(path, error)) {
      models.push_back({.name = fs::path(path).stem().string(), .path = path});
      continue;
    }
    const std::vector<fs::path> folders = folders_in(path);
    if (folders.empty()) fail(ErrorCode::file_not_found, join(quote(path), " is not a model repository"), layout);
    for (const fs::path& folder : folders)
      at_place([&] { return "in " + folder.string(); }, [&] { add_model(folder, models); });
  }
  const auto identity = [](const ModelFile& model) { return std::tie(model.name, model.version); };
  std::ranges::sort(models, {}, identity);
  if (const auto twice = std::ranges::adjacent_find(models, {}, identity); twice != models.end()) {
    fail(ErrorCode::invalid_argument,
         join(quote(twice->path), " and ", quote(twice[1].path), " would both be served as ", quote(twice->name)),
         "rename one, or link to it under another name");
  }
  return models;
}

}  // namespace ferrule::serve
