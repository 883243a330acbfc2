#include "ferrule/companions.hpp"

#include "base/fail.hpp"
#include "base/file.hpp"
#include "import/format.hpp"
#include "import/onnx/tensors.hpp"
#include "import/text_proto.hpp"
#include "import/wire.hpp"

namespace ferrule {
namespace {

Tensor decode_tensor(const std::string& path, std::string_view bytes) {
  constexpr std::uint32_t data_type_field = 2;
  if (!outline_message(bytes).has(data_type_field, WireType::varint)) {
    fail(ErrorCode::wrong_format, "the file is not an ONNX tensor",
         "name one such as input_0.pb, or write the array as .npy with numpy.save");
  }
  return onnx::TensorReader(path, false).dense(bytes).constant.tensor();
}

}  // namespace

Tensor read_onnx_tensor(const std::string& path) {
  const InputFile file(path);
  return at_place([&] { return join("in ", path); }, [&] { return decode_tensor(path, read_model_file(file)); });
}

std::vector<std::pair<std::int64_t, std::string>> parse_label_map(std::string_view text) {
  std::vector<std::pair<std::int64_t, std::string>> labels;
  for (const TextField& item : parse_text_proto(text).fields) {
    if (item.name != "item") item.refuse(join("a label map has no field ", quote(item.name)), "write item { ... }");
    labels.emplace_back(item.required(item.has("label") ? "label" : "id").as_integer(),
                        item.required(item.has("display_name") ? "display_name" : "name").as_text());
  }
  return labels;
}

}  // namespace ferrule
