#include "engine/engine_file.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "base/nibbles.hpp"
#include "engine/migration.hpp"
#include "engine/table.hpp"

namespace ferrule {
namespace {

/// As in PNG's, each byte after the name is one that some kind of text handling changes.
constexpr std::string_view magic =
    "\x89"
    "FERRULE\r\n\x1a\n";
constexpr std::string_view magic_name = magic.substr(1, 7);
constexpr std::uint32_t format_version = 2;

struct Header {
  std::array<char, magic.size()> signature{};
  std::uint32_t version = format_version;
  std::uint64_t file_bytes = 0;
  std::uint64_t table_bytes = 0;
  /// Of the table, seeded with the hash of the fields above.
  std::uint64_t checksum = 0;

  std::uint64_t checksum_with(std::string_view table) const {
    return hash_text(table, hash_bytes(this, offsetof(Header, checksum)));
  }
  std::int64_t weights_start() const {
    return round_up(static_cast<std::int64_t>(sizeof(Header) + table_bytes), weight_alignment);
  }
};
static_assert(sizeof(Header) == 40 && std::endian::native == std::endian::little);

/// Shape rules read small constants again and again, so those stay in memory.
constexpr std::int64_t least_deferred_bytes = 16384;

constexpr const char* copy_again = "copy or download it again, or build it again";

using Read = std::function<void(std::uint64_t offset, void* target, std::uint64_t bytes)>;

/// Where the signature starts after a length and JSON metadata, or npos.
std::size_t start_after_json(std::string_view head) {
  const std::size_t start = head.find(magic);
  return start != std::string_view::npos && head.substr(0, std::min<std::size_t>(start, 9)).find('{') < start
             ? start
             : std::string_view::npos;
}

[[noreturn]] void refuse_signature(std::string_view head) {
  if (const std::size_t start = start_after_json(head); start != std::string_view::npos) {
    fail(ErrorCode::wrong_format, join("the engine has ", start, " bytes of JSON metadata in front"),
         join("remove them: tail -c +", start + 1, " FILE > model.engine; an engine can hold metadata of its own"));
  }
  if (looks_like_engine(head)) {
    fail(ErrorCode::corrupt_file, "the engine was changed by being handled as text",
         "write, read and transfer it in binary mode (\"wb\" and \"rb\" in Python; `binary` in .gitattributes)");
  }
  fail(ErrorCode::wrong_format, "the file is not a Ferrule engine", "build one: ferrule build MODEL -o model.engine");
}

[[noreturn]] void refuse_short(std::uint64_t size, std::uint64_t needed) {
  fail(ErrorCode::corrupt_file, join("the engine is truncated: it has ", size, " bytes of at least ", needed),
       copy_again);
}

Header read_header(std::uint64_t size, const Read& read) {
  std::string head(std::min<std::uint64_t>(size, telling_bytes), '\0');
  read(0, head.data(), head.size());
  if (head.empty() || !(head.starts_with(magic) || magic.starts_with(head))) refuse_signature(head);
  Header header;
  if (size < sizeof header) refuse_short(size, sizeof header);
  std::memcpy(&header, head.data(), sizeof header);
  if (header.version > format_version) {
    fail(ErrorCode::unsupported,
         join("the engine is from a later release of Ferrule: its format version is ", header.version,
              ", and this release reads up to ", format_version),
         "upgrade Ferrule, or build the engine again with this release");
  }
  if (header.file_bytes > size) refuse_short(size, header.file_bytes);
  if (header.version == 0 || header.table_bytes > header.file_bytes ||
      std::cmp_greater(header.weights_start(), header.file_bytes)) {
    fail(ErrorCode::corrupt_file, "the engine's header is damaged", copy_again);
  }
  return header;
}

Tensor read_weight(const Read& read, const WeightPlace& place) {
  const bool is_packed = traits_of(place.type.dtype).bits == 4;
  const Tensor tensor = uninitialised_tensor(is_packed ? TensorType{DType::u8, {place.bytes}} : place.type);
  read(place.offset, tensor.data(), place.bytes);
  return is_packed ? unpack_nibbles(tensor, place.type) : tensor;
}

void check_weight(const WeightPlace& place, std::uint64_t checksum) {
  if (checksum == place.checksum) return;
  fail(ErrorCode::corrupt_file, join("the ", place.type, " weight at byte ", place.offset, " fails its checksum"),
       join("the engine is damaged, or was overwritten while in use; ", copy_again));
}

/// `lasting_path` is empty unless `read` may be kept.
Blueprint read_engine(std::uint64_t size, const Read& read, const std::string& lasting_path) {
  const Header header = read_header(size, read);
  std::string table(header.table_bytes, '\0');
  read(sizeof header, table.data(), table.size());
  if (header.checksum_with(table) != header.checksum) {
    fail(ErrorCode::corrupt_file, "the engine's table fails its checksum", copy_again);
  }
  Blueprint blueprint = decode_table(table, [&](WeightPlace place) {
    place.offset = checked_sum(place.offset, header.weights_start());
    const std::int64_t end = checked_sum(place.offset, place.bytes);
    if (std::cmp_greater(end, header.file_bytes)) refuse_short(header.file_bytes, end);
    if (lasting_path.empty() || place.bytes < least_deferred_bytes) {
      Constant constant(read_weight(read, place));
      check_weight(place, constant.id());
      return constant;
    }
    return Constant::deferred(place.type, place.checksum, [read, place, lasting_path] {
      Tensor tensor = read_weight(read, place);
      at_place([&] { return "in " + lasting_path; }, [&] { check_weight(place, content_id(tensor)); });
      return tensor;
    });
  });
  migrate(blueprint, header.version);
  return blueprint;
}

}  // namespace

bool looks_like_engine(std::string_view head) {
  if (head.starts_with(magic) || start_after_json(head) != std::string_view::npos) return true;
  // The first byte may be gone, re-encoded, or spelt out as Python's str(bytes) does it.
  const std::size_t name = head.substr(0, 16).find(magic_name);
  if (name == std::string_view::npos) return false;
  const std::string_view after = head.substr(name + magic_name.size(), 6);
  return head.starts_with(magic[0]) || after.find('\x1a') != std::string_view::npos || after.starts_with("\\r\\n");
}

void write_engine(const Blueprint& blueprint, const std::function<void(std::string_view)>& write) {
  const EncodedTable table = encode_table(blueprint);
  Header header{.table_bytes = table.bytes.size()};
  std::ranges::copy(magic, header.signature.begin());
  const WeightPlace last = table.weights.empty() ? WeightPlace{} : table.weights.back().first;
  header.file_bytes = header.weights_start() + last.offset + last.bytes;
  header.checksum = header.checksum_with(table.bytes);

  std::size_t written = 0;
  const auto write_at = [&](std::size_t offset, const void* data, std::size_t size) {
    write(std::string(offset - written, '\0'));
    write({static_cast<const char*>(data), size});
    written = offset + size;
  };
  write_at(0, &header, sizeof header);
  write_at(sizeof header, table.bytes.data(), table.bytes.size());
  write_at(header.weights_start(), "", 0);
  for (const auto& [place, constant] : table.weights) {
    const Tensor tensor = pack_nibbles(constant.tensor());
    write_at(header.weights_start() + place.offset, tensor.data(), tensor.byte_count());
  }
}

Blueprint read_engine_file(const std::string& path) {
  const auto file = std::make_shared<const InputFile>(path);
  const Read read = [file](std::uint64_t offset, void* target, std::uint64_t bytes) {
    file->read(offset, target, bytes);
  };
  return at_place([&] { return "in " + path; }, [&] { return read_engine(file->size(), read, path); });
}

Blueprint read_engine_bytes(std::string_view bytes) {
  const Read read = [&](std::uint64_t offset, void* target, std::uint64_t count) {
    bytes.copy(static_cast<char*>(target), count, offset);
  };
  return read_engine(bytes.size(), read, {});
}

}  // namespace ferrule
