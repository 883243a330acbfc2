#include "base/file.hpp"
#include "import/import.hpp"
#include "import/wire.hpp"
#include "support/checks.hpp"

namespace ferrule {
namespace {

using namespace std::string_literals;
using testing::fails_with;

TEST(Wire, ReadsRepeatedNumbersPackedOrNot) {
  const std::string minus_one = std::string(9, '\xff') + "\x01";
  const std::string message = "\x08\x96\x01\x0a\x0b\x03"s + minus_one + "\x15\0\0\x80\x3f\x12\x04\0\0\0\xc0"s;
  Integers integers;
  std::vector<float> floats;
  for (WireReader field(message, "Sample"); field.next();) {
    if (field.number() == 1) field.append(integers);
    if (field.number() == 2) field.append(floats);
  }
  EXPECT_EQ(integers, (Integers{150, 3, -1}));
  EXPECT_EQ(floats, (std::vector<float>{1, -2}));
}

TEST(Wire, NamesTheDamage) {
  const auto read_text = [](const std::string& message) {
    return [message] {
      for (WireReader field(message, "Sample"); field.next();) field.bytes();
    };
  };
  EXPECT_TRUE(fails_with(ErrorCode::corrupt_file, {"cut short", "2 of its 5 bytes"}, read_text("\x0a\x05xy")));
  EXPECT_TRUE(fails_with(ErrorCode::corrupt_file, {"field 3 of a Sample", "an integer"}, read_text("\x18\x01")));
  EXPECT_TRUE(fails_with(ErrorCode::corrupt_file, {"not valid protobuf"}, read_text("\x0f")));
}

TEST(Import, NamesFilesThatAreNoModelAndSaysWhatToDo) {
  const std::vector<std::pair<std::string, std::vector<std::string>>> files = {
      {"", {"empty"}},
      {std::string(64, '\0'), {"zeros"}},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", {"Git LFS", "git lfs pull"}},
      {"\xef\xbb\xbf\r\n<!DOCTYPE HTML><title>404</title>", {"HTML", "raw"}},
      {"PK\3\4....archive/data.pkl", {"PyTorch", "torch.onnx.export"}},
      {"PK\3\4....model.onnx", {"zip", "unzip"}},
      {"\x1f\x8b\x08....", {"gzip", "gunzip"}},
      {"\x89HDF\r\n\x1a\n", {"Keras", "export"}},
      {"\x1c\0\0\0TFL3"s, {"TensorFlow Lite", "--tflite"}},
      {"\x40\0\0\0\0\0\0\0{\"weight\":"s, {"safetensors", "optimum-cli"}},
      {"\x08\x01\x12\x02\x0a\x00"s, {"SavedModel", "--saved-model"}},
      {"ftrt\0\0\0\0"s, {"TensorRT", "ferrule build"}},
      {"\x93NUMPY\x01", {"NumPy", "--input"}},
      {"\xff\xd8\xff\xe0", {"JPEG", "--input"}},
      {"Dear reader, this is prose.", {"no format", "Dear reader", "ONNX"}},
  };
  for (const auto& file : files) {
    EXPECT_TRUE(fails_with(ErrorCode::wrong_format, file.second, [&] { import_bytes(file.first, {}); }));
  }
}

TEST(Import, NamesASavedModelFolder) {
  const testing::ScratchFolder folder;
  write_file(folder / "saved_model.pb", "\x08\x01");
  EXPECT_TRUE(fails_with(ErrorCode::wrong_format, {"SavedModel", "tf2onnx"}, [&] { import_file(folder.path(), {}); }));
}

TEST(Import, RefusesAnOnnxModelCutShortAtAnyByte) {
  const std::string whole = read_file("examples/digits/digits.onnx");
  const Model model = import_bytes(whole, {});
  EXPECT_TRUE(model.format.starts_with("ONNX, opset "));
  for (std::size_t size = 2; size < whole.size(); size += size < 64 || size + 1024 > whole.size() ? 1 : 509) {
    try {
      // Only a cut that loses nothing but metadata leaves a model.
      EXPECT_EQ(import_bytes(whole.substr(0, size), {}).graph.fingerprint(), model.graph.fingerprint()) << size;
    } catch (const Exception& exception) {
      EXPECT_NE(std::string(exception.what()).find("cut short"), std::string::npos) << size << exception.what();
    }
  }
}

}  // namespace
}  // namespace ferrule
