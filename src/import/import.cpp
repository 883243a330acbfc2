#include "import/import.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "import/caffe/caffe.hpp"
#include "import/format.hpp"
#include "import/onnx/onnx.hpp"
#include "import/tensorflow/tensorflow.hpp"
#include "import/uff/uff.hpp"
#include "import/wire.hpp"

namespace ferrule {
namespace {

/// The first that recognises a file reads it.
std::vector<Format> formats() {
  return {
      {"UFF", uff::recognise, uff::read},
      {"frozen TensorFlow graphs", tensorflow::recognise, tensorflow::read},
      {"ONNX", is_onnx, import_onnx},
      {"Caffe", caffe::recognise, caffe::import_model},
  };
}

constexpr const char* convert_saved_model =
    "convert it: python -m tf2onnx.convert --saved-model FOLDER --output model.onnx";

bool exists(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0;
}

/// A SavedModel starts with its schema's version, 1, and then a meta graph.
bool is_saved_model(const WireOutline& outline) {
  return outline.fields.size() >= 2 && !outline.is_malformed && outline.fields[0].number == 1 &&
         outline.fields[0].type == WireType::varint && outline.fields[0].varint == 1 && outline.fields[1].number == 2 &&
         outline.fields[1].type == WireType::bytes;
}

[[noreturn]] void refuse_unrecognised(std::string_view bytes) {
  if (is_saved_model(outline_message(bytes))) {
    fail(ErrorCode::wrong_format, "the file is part of a TensorFlow SavedModel, not a frozen graph",
         convert_saved_model);
  }
  if (bytes.substr(0, 4096).find_first_not_of('\0') == std::string_view::npos) {
    fail(ErrorCode::wrong_format, "the file starts with nothing but zeros",
         "the download or copy did not finish; make the file again");
  }
  std::string names;
  for (const Format& format : formats()) names += join(names.empty() ? "" : ", ", format.name);
  std::string start(bytes.substr(0, 24));
  std::ranges::replace_if(start, [](char letter) { return letter < ' ' || letter > '~'; }, '.');
  fail(ErrorCode::wrong_format,
       join("the file is in no format that Ferrule reads: its ", bytes.size(), " bytes start with ", quote(start)),
       join("Ferrule reads these: ", names, ". Text must be UTF-8, unless it starts with a byte-order mark"));
}

void check_file_size(std::uint64_t bytes) {
  // Protobuf's own limit. Larger ONNX models keep their weights in other files.
  constexpr std::uint64_t largest_file = std::uint64_t{1} << 31;
  if (bytes <= largest_file) return;
  fail(ErrorCode::limit_exceeded, join("the file has ", format_bytes(bytes), ", and a model's limit is 2 GiB"),
       "save it as ONNX with external data, and name the .onnx file");
}

Model import_source(const Source& source, const ImportOptions& options) {
  refuse_foreign_file(source.bytes);
  check_file_size(source.bytes.size());
  for (const Format& format : formats()) {
    if (!format.recognise(source.bytes)) continue;
    Model model = format.import(source, options);
    model.source = source.path;
    return model;
  }
  refuse_unrecognised(source.bytes);
}

}  // namespace

std::string read_model_file(const InputFile& file) {
  refuse_foreign_file(file.read(0, std::min<std::uint64_t>(file.size(), 4096)));
  check_file_size(file.size());
  return file.read(0, file.size());
}

std::string model_kind(std::string_view head) {
  if (const std::optional<std::string> kind = foreign_model_kind(head)) return *kind;
  for (const Format& format : formats()) {
    if (format.recognise(head)) return join("a model (", format.name, ")");
  }
  return {};
}

void check_node_count(std::int64_t count) {
  if (count <= most_nodes) return;
  fail(ErrorCode::limit_exceeded, join("the model passes the limit of ", most_nodes, " nodes"),
       "split it into smaller models; the nodes of a function count at each call");
}

const Shape* given_shape(const ImportOptions& options, std::string_view name, bool is_only) {
  auto found = options.shapes.find(name);
  if (found == options.shapes.end() && is_only) found = options.shapes.find("");
  return found != options.shapes.end() ? &found->second : nullptr;
}

Model import_file(const std::string& path, const ImportOptions& options) {
  if (exists(path + "/saved_model.pb")) {
    fail(ErrorCode::wrong_format, join(quote(path), " is a TensorFlow SavedModel folder"), convert_saved_model);
  }
  const InputFile file(path);
  return at_place([&] { return join("in ", path); },
                  [&] { return import_source({read_model_file(file), path}, options); });
}

Model import_bytes(std::string_view bytes, const ImportOptions& options) { return import_source({bytes, {}}, options); }

}  // namespace ferrule
