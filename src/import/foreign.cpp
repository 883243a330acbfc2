// Files that are not models Ferrule reads, named for what they are.
#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "base/fail.hpp"
#include "import/format.hpp"

namespace ferrule {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::size_t offset;
  std::string_view magic;
  std::string_view kind;
  std::string_view hint;
};

constexpr std::string_view export_torch =
    "load it in PyTorch and export it: torch.onnx.export(model, example_inputs, \"model.onnx\")";
constexpr std::string_view export_keras =
    "convert it: python -c 'import keras; keras.models.load_model(\"FILE\").export(\"model.onnx\", format=\"onnx\")'";
constexpr std::string_view rebuild_plan =
    "a plan holds code for one GPU and no network; build from the model it was made of: "
    "ferrule build MODEL -o model.engine";
constexpr std::string_view pass_as_input = "the model comes first, as in: ferrule run MODEL --input FILE";

constexpr std::string_view lfs_magic = "version https://git-lfs";

constexpr std::array signatures = {
    Signature{0, lfs_magic, "a Git LFS pointer", "fetch the file it stands for: git lfs pull"},
    Signature{0, "/annex/objects/", "a git-annex pointer", "fetch the file it stands for: git annex get FILE"},
    Signature{0, "\x1f\x8b\x08", "a gzip archive", "unpack it: tar xf FILE, or gunzip FILE"},
    Signature{0,
              "\xfd"
              "7zXZ\0"sv,
              "an xz archive", "unpack it: tar xf FILE, or unxz FILE"},
    Signature{0, "\x28\xb5\x2f\xfd", "a Zstandard archive", "unpack it: tar xf FILE, or unzstd FILE"},
    Signature{4, "1AY&SY", "a bzip2 archive", "unpack it: tar xf FILE, or bunzip2 FILE"},
    Signature{0, "7z\xbc\xaf\x27\x1c", "a 7-Zip archive", "unpack it: 7z x FILE"},
    Signature{257, "ustar", "a tar archive", "unpack it: tar xf FILE"},
    Signature{0, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", "a PyTorch checkpoint", export_torch},
    Signature{0, "\x80\x04\x95", "a Python pickle", export_torch},
    Signature{0, "\x89HDF\r\n", "an HDF5 file, such as Keras saves", export_keras},
    Signature{4, "TFL3", "a TensorFlow Lite model",
              "convert it: python -m tf2onnx.convert --tflite FILE --output model.onnx"},
    Signature{4, "ORTM", "a model in ONNX Runtime's own format", "use the .onnx file it was converted from"},
    Signature{0, "GGUF", "a GGUF file",
              "export the model it was converted from: optimum-cli export onnx --model NAME FOLDER"},
    Signature{0, "ptrt", "a plan built by NVIDIA TensorRT", rebuild_plan},
    Signature{0, "ftrt", "a plan built by NVIDIA TensorRT", rebuild_plan},
    Signature{0, "\x93NUMPY", "a NumPy array", pass_as_input},
    Signature{0, "\x89PNG", "a PNG image", pass_as_input},
    Signature{0, "\xff\xd8\xff", "a JPEG image", pass_as_input},
    Signature{0, "GIF8", "a GIF image", pass_as_input},
    Signature{0, "P5\n", "a PGM image", pass_as_input},
    Signature{0, "P6\n", "a PPM image", pass_as_input},
    Signature{0, "\177ELF", "a program or shared library", "name the model's file"},
};

bool has_at(std::string_view bytes, std::size_t offset, std::string_view magic) {
  return offset <= bytes.size() && bytes.substr(offset).starts_with(magic);
}

constexpr std::string_view zip_magic = "PK\3\4";

bool is_safetensors(std::string_view head) { return has_at(head, 4, "\0\0\0\0{\""sv); }

bool contains(std::string_view bytes, std::string_view part) { return bytes.find(part) != std::string_view::npos; }

[[noreturn]] void refuse(std::string_view kind, std::string_view hint) {
  fail(ErrorCode::wrong_format, join("the file is ", kind, ", not a model that Ferrule reads"), std::string(hint));
}

/// The size that a Git LFS pointer states. Empty for any other file.
std::string real_size(std::string_view head) {
  constexpr std::string_view key = "\nsize ";
  const std::size_t at = head.starts_with(lfs_magic) ? head.find(key) : std::string_view::npos;
  std::uint64_t bytes = 0;
  if (at == std::string_view::npos ||
      std::from_chars(head.begin() + at + key.size(), head.end(), bytes).ec != std::errc{})
    return {};
  return join(" to a file of ", format_bytes(bytes));
}

/// The names of an archive's first members are near its start.
[[noreturn]] void refuse_zip(std::string_view head) {
  if (contains(head, "data.pkl") || contains(head, "/data/")) refuse("a PyTorch checkpoint", export_torch);
  if (contains(head, "keras_version")) refuse("a Keras model", export_keras);
  if (contains(head, ".npy")) refuse("an archive of NumPy arrays", pass_as_input);
  refuse("a zip archive", "unpack it: unzip FILE");
}

void refuse_markup(std::string_view head) {
  if (head.starts_with("\xef\xbb\xbf")) head.remove_prefix(3);
  std::string text(head.substr(std::min(head.find_first_not_of(" \t\r\n"), head.size())));
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (!text.starts_with('<')) return;
  if (contains(text, "<!doctype html") || contains(text, "<html") || contains(text, "<head")) {
    refuse("an HTML page", "the download saved a web page; use the site's raw or download link, with curl -L");
  }
  if (contains(text, "<net ")) refuse("an OpenVINO model", "use the ONNX or TensorFlow model it was converted from");
  if (text.starts_with("<?xml")) refuse("an XML document", "if it was downloaded, read it: it may be a server's error");
}

}  // namespace

std::optional<std::string> foreign_model_kind(std::string_view head) {
  for (const Signature& signature : signatures) {
    if (has_at(head, signature.offset, signature.magic))
      return std::string(signature.hint == pass_as_input ? "" : signature.kind);
  }
  if (head.starts_with(zip_magic)) return "a zip archive, such as a PyTorch checkpoint";
  if (is_safetensors(head)) return "a safetensors file";
  return std::nullopt;
}

void refuse_foreign_file(std::string_view bytes) {
  if (bytes.empty()) {
    fail(ErrorCode::wrong_format, "the file is empty", "the export or download failed; make the file again");
  }
  const std::string_view head = bytes.substr(0, 4096);
  for (const Signature& signature : signatures) {
    if (has_at(head, signature.offset, signature.magic)) refuse(join(signature.kind, real_size(head)), signature.hint);
  }
  if (head.starts_with(zip_magic)) refuse_zip(head);
  if (head.starts_with("BM") && has_at(head, 6, "\0\0\0\0"sv)) refuse("a BMP image", pass_as_input);
  if (is_safetensors(head)) {
    refuse("a safetensors file, which holds weights and no network",
           "export the model it belongs to: optimum-cli export onnx --model FOLDER OUTPUT_FOLDER");
  }
  if (has_at(head, 2, "\0\0{\""sv)) refuse("an engine with JSON metadata in front", rebuild_plan);
  refuse_markup(head);
}

}  // namespace ferrule
