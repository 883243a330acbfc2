#include <unistd.h>

#include <cstring>
#include <fstream>

#include "base/file.hpp"
#include "base/hash.hpp"
#include "support/networks.hpp"

namespace ferrule::testing {
namespace {

const LoadOptions on_cpu{.device = "cpu"};
constexpr std::size_t header_bytes = 40;

Tensors sample() { return {{"image", wavy({2, 3, 9, 7})}}; }

Engine described_engine() {
  return build(small_classifier(), {.device = "cpu",
                                    .precision = Precision::fp16,
                                    .shapes = {{"image", {2, 3, 9, 7}}},
                                    .keep_fp32 = {"prob"},
                                    .metadata = {{"author", std::string("a\0b", 3)}}});
}

const std::string& engine_bytes() {
  static const std::string bytes = described_engine().save_bytes();
  return bytes;
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string with_byte(std::string bytes, std::size_t offset, int value) {
  bytes[offset] = static_cast<char>(value);
  return bytes;
}

std::size_t table_bytes(const std::string& bytes) {
  std::uint64_t size = 0;
  std::memcpy(&size, bytes.data() + 24, sizeof size);
  return size;
}

std::string with_checksum_repaired(std::string bytes) {
  const std::uint64_t sum = hash_bytes(bytes.data() + header_bytes, table_bytes(bytes), hash_bytes(bytes.data(), 32));
  std::memcpy(bytes.data() + 32, &sum, sizeof sum);
  return bytes;
}

void expect_described(const Engine& engine) {
  const EngineInfo info = engine.info();
  EXPECT_EQ(info.precision, Precision::fp16);
  EXPECT_EQ(info.shapes.at("image"), (Shape{2, 3, 9, 7}));
  EXPECT_EQ(info.metadata.at("author"), std::string("a\0b", 3));
  EXPECT_EQ(info.kept_fp32, std::vector<std::string>{"prob"});
  EXPECT_EQ(info.tuned_for.size(), 1);
  EXPECT_EQ(info.layers, 6);
  EXPECT_EQ(engine.inputs()[0].type.shape, (Shape{-1, 3, 9, 7}));
  EXPECT_TRUE(are_close(engine.run(sample()), run_reference(small_classifier(), sample())));
}

TEST(EngineFile, HoldsEverythingAndGivesIdenticalResults) {
  const ScratchFolder folder;
  const Engine built = described_engine();
  built.save(folder / "a.engine");
  const Engine loaded = Engine::load(folder / "a.engine", on_cpu);
  expect_described(loaded);
  EXPECT_TRUE(are_close(loaded.run(sample()), built.run(sample()), 0));
  loaded.save(folder / "a.engine");
  EXPECT_EQ(read_file(folder / "a.engine"), built.save_bytes());
  EXPECT_TRUE(is_engine_file(folder / "a.engine"));
  EXPECT_TRUE(fails_with(ErrorCode::wrong_format, {"Engine::load"}, [&] { import_model(folder / "a.engine"); }));
}

/// It is `described_engine`, as the first release saved it. It must never be written again.
TEST(EngineFile, OfVersionOneStillLoads) { expect_described(Engine::load("tests/engine/version1.engine", on_cpu)); }

TEST(EngineFile, MayHaveTrailingBytes) {
  expect_described(Engine::load_bytes(engine_bytes() + "\n", on_cpu));
  expect_described(Engine::load_bytes(engine_bytes() + engine_bytes(), on_cpu));
}

TEST(EngineFile, ThatIsWrongIsNamedForWhatItIs) {
  const std::string& good = engine_bytes();
  const struct {
    std::string bytes;
    ErrorCode code;
    std::string word;
  } cases[] = {
      {"", ErrorCode::wrong_format, "empty"},
      {good.substr(0, 5), ErrorCode::corrupt_file, "truncated"},
      {good.substr(0, 30), ErrorCode::corrupt_file, "truncated"},
      {good.substr(0, 300), ErrorCode::corrupt_file, "truncated"},
      {good.substr(0, good.size() - 1), ErrorCode::corrupt_file, "truncated"},
      {with_byte(good, 12, 3), ErrorCode::unsupported, "later release"},
      {with_byte(good, 31, 0x80), ErrorCode::corrupt_file, "header"},
      {with_byte(good, 100, ~good[100]), ErrorCode::corrupt_file, "checksum"},
      {with_byte(good, good.size() - 1, ~good.back()), ErrorCode::corrupt_file, "checksum"},
      {replaced(good, "\r\n", "\n"), ErrorCode::corrupt_file, "binary mode"},
      {replaced(good, "\n", "\r\n"), ErrorCode::corrupt_file, "binary mode"},
      {replaced(good, "\x89", "\xef\xbf\xbd"), ErrorCode::corrupt_file, "binary mode"},
      {R"(b'\x89FERRULE\r\n\x1a\n\x01)", ErrorCode::corrupt_file, "binary mode"},
      {std::string("\x08\0\0\0{\"a\": 1}", 12) + good, ErrorCode::wrong_format, "12 bytes of JSON"},
      {"ftrt" + std::string(100, '\1'), ErrorCode::wrong_format, "TensorRT"},
      {"version https://git-lfs.github.com/spec/v1\n", ErrorCode::wrong_format, "Git LFS"},
      {"name: \"FERRULE\"", ErrorCode::wrong_format, "ferrule build"},
      {with_checksum_repaired(replaced(good, "Softmax", "Softmix")), ErrorCode::unsupported, "\"Softmix\""},
  };
  for (const auto& bad : cases) {
    EXPECT_TRUE(fails_with(bad.code, {bad.word}, [&] { Engine::load_bytes(bad.bytes, on_cpu); })) << bad.word;
  }
}

TEST(EngineFile, WithAnyByteOfItsTableChangedRunsOrIsRefused) {
  const std::string& good = engine_bytes();
  int refused = 0;
  for (std::size_t at = header_bytes; at < header_bytes + table_bytes(good); ++at) {
    for (const int change : {1, 0xff}) {
      try {
        const std::string bytes = with_checksum_repaired(with_byte(good, at, good[at] ^ change));
        // A changed pad or stride may ask for a great deal of memory.
        const Engine engine = Engine::load_bytes(bytes, {.device = "cpu", .threads = 1, .memory_limit = 1 << 24});
        engine.run(sample());
      } catch (const Exception& exception) {
        EXPECT_NE(exception.error().code, ErrorCode::internal) << at << ": " << exception.what();
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 100);
}

TEST(EngineFile, MayBeReplacedWhileLoadedButNotOverwritten) {
  const ScratchFolder folder;
  const std::string path = folder / "a.engine";
  write_file(path, engine_bytes());
  const Engine replaced_engine = Engine::load(path, on_cpu);
  write_file(path, engine_bytes());
  const Engine damaged = Engine::load(path, on_cpu);
  std::fstream(path, std::ios::in | std::ios::out | std::ios::binary).seekp(-9000, std::ios::end) << "damage";
  EXPECT_TRUE(fails_with(ErrorCode::corrupt_file, {"checksum", path}, [&] { damaged.run(sample()); }));
  ASSERT_EQ(truncate(path.c_str(), 100), 0);
  EXPECT_TRUE(fails_with(ErrorCode::corrupt_file, {"cut short"}, [&] { damaged.save(folder / "b.engine"); }));
  EXPECT_NE(access((folder / "b.engine").c_str(), F_OK), 0);
  expect_described(replaced_engine);
}

}  // namespace
}  // namespace ferrule::testing
