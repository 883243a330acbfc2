// What an importer provides. The table of formats is in import.cpp.
#pragma once

#include <optional>

#include "base/file.hpp"
#include "import/import.hpp"

namespace ferrule {

/// A model's bytes. They last only for the import, so nothing in the Model may point into them.
struct Source {
  std::string_view bytes;
  /// Empty if the bytes come from memory.
  std::string path;
};

struct Format {
  /// For people, such as `ONNX`.
  std::string_view name;
  /// Whether the bytes are of this format and no other. It should accept a file that is cut short, so that the
  /// importer can say so. It never throws.
  bool (*recognise)(std::string_view bytes);
  /// The caller sets `Model::source` and adds the file to errors.
  Model (*import)(const Source& source, const ImportOptions& options);
};

/// Throws ErrorCode::wrong_format if `bytes`, or their first 4 KiB, are empty or of a kind that people mistake for
/// a model or its weights, such as a Git LFS pointer or a PyTorch checkpoint. The hint says how to convert it.
void refuse_foreign_file(std::string_view bytes);

/// Such as `a PyTorch checkpoint`, if a file that starts with `head` is another program's model or may hold one.
/// Empty for an image or an array, and nothing if the file is not foreign.
std::optional<std::string> foreign_model_kind(std::string_view head);
/// The same for any model, such as `a model (ONNX)`. Empty if it is none.
std::string model_kind(std::string_view head);

/// The whole of a model, its weights or its mean image. A foreign file, or one larger than protobuf allows, is refused
/// unread.
std::string read_model_file(const InputFile& file);

/// The most nodes or layers that a model may have, with its functions expanded.
inline constexpr std::int64_t most_nodes = 1'000'000;
/// Throws ErrorCode::limit_exceeded if `count` is more than that.
void check_node_count(std::int64_t count);

/// The shape that `options` gives for the input `name`, or null. `is_only` says that the model has no other input.
const Shape* given_shape(const ImportOptions& options, std::string_view name, bool is_only);

}  // namespace ferrule
