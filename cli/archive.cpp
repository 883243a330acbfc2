#include "archive.hpp"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <utility>

#include "base/text.hpp"
#include "files.hpp"
#include "npy.hpp"
#include "terminal.hpp"

namespace ferrule::cli {
namespace {

bool is_plain(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '.' || letter == '-' || letter == '_';
}

std::string plain_stem(std::string_view name) {
  std::string stem;
  for (const char letter : name) {
    // The later bytes of a UTF-8 character add nothing.
    if ((letter & 0xc0) != 0x80) stem += is_plain(letter) ? letter : '_';
  }
  return stem;
}

/// No two names give the same.
std::string faithful_stem(std::string_view name) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  const bool is_text = printable(name) == name;
  std::string stem;
  for (const char letter : name) {
    const auto byte = static_cast<unsigned char>(letter);
    stem +=
        is_plain(letter) || (is_text && byte >= 0x80) ? join(letter) : join('%', digits[byte >> 4], digits[byte & 15]);
  }
  return stem;
}

bool can_join(const Shape& a, const Shape& b) {
  return a.rank() > 0 && b.rank() > 0 && std::equal(a.begin() + 1, a.end(), b.begin() + 1, b.end());
}

}  // namespace

Archive::Archive(std::string folder, std::string option, const std::vector<std::string>& names, bool has_batches)
    : folder_(std::move(folder)), option_(std::move(option)) {
  if (folder_.empty()) return;
  make_folder(folder_);
  std::map<std::string, std::set<std::string>> by_stem;
  for (const std::string& name : names) by_stem[plain_stem(name)].insert(name);
  for (const auto& [stem, sharers] : by_stem) {
    for (const std::string& name : sharers) {
      const std::string base = join(folder_, "/", sharers.size() == 1 ? stem : faithful_stem(name));
      // Beside an output "y.1", the batches of "y" need other names.
      const auto next = by_stem.lower_bound(stem + ".");
      const bool is_taken = next != by_stem.end() && next->first.starts_with(stem + ".");
      const Entry& entry = entries_[name] = Entry{.path = base + ".npy", .prefix = base + (is_taken ? "+" : ".")};
      claim(entry.path, name);
      if (!has_batches || base.find('%', folder_.size()) != std::string::npos) continue;
      for (const std::string& path : numbered_files(entry.prefix + "%d.npy")) claim(path, name);
    }
  }
}

void Archive::claim(const std::string& path, const std::string& name) {
  if (claimed_.insert(path).second) file_guard().writes(path, option_, join(quote(name), " of ", option_));
}

void Archive::add(const std::string& name, const Tensor& tensor) {
  if (folder_.empty()) return;
  Entry& entry = entries_.at(name);
  if (!entry.joined.empty() && !can_join(entry.joined[0].first.shape, tensor.shape())) split(name, entry);
  if (entry.is_numbered) return write_numbered(name, entry, tensor);
  (entry.joined.empty() ? write_npy : append_npy)(entry.path, tensor);
  if (entry.joined.empty() || entry.joined.back().first != tensor.type()) entry.joined.emplace_back(tensor.type(), 0);
  ++entry.joined.back().second;
}

void Archive::write_numbered(const std::string& name, Entry& entry, const Tensor& tensor) {
  const std::string path = join(entry.prefix, entry.batches++, ".npy");
  claim(path, name);
  write_npy(path, tensor);
}

void Archive::split(const std::string& name, Entry& entry) {
  note(
      join("the batches of ", quote(name), " differ in shape, so they are saved as ", entry.prefix, "0.npy and so on"));
  std::int64_t done = 0;
  for (const auto& [type, count] : std::exchange(entry.joined, {})) {
    for (std::int64_t i = 0; i < count; ++i, done += type.shape.count())
      write_numbered(name, entry, read_npy_part(entry.path, done, type.shape));
  }
  std::remove(entry.path.c_str());
  entry.is_numbered = true;
}

}  // namespace ferrule::cli
