#include "mutate.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <random>

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "import/text_proto.hpp"
#include "import/wire.hpp"

namespace ferrule::testing {
namespace {

/// A protobuf field in either form. `key` is its tag or its name, and `value` is as the file has it.
struct Field {
  std::string key;
  std::string value;
  std::vector<Field> fields;
};

std::minstd_rand generator;

std::size_t below(std::size_t count) { return generator() % count; }

std::int64_t awkward_integer() {
  if (below(3) > 0) return static_cast<std::int64_t>(below(14)) - 4;
  const std::uint64_t power = std::uint64_t{1} << std::array{8, 16, 31, 31, 32, 40, 61, 62, 63, 63}[below(10)];
  return static_cast<std::int64_t>((below(3) == 0 ? -power : power) + below(3) - 1);
}

double awkward_real() {
  constexpr std::array<double, 8> reals{NAN, INFINITY, -INFINITY, 3e38, -3e38, 1e-40, 0.5, -0.5};
  return below(2) == 0 ? reals[below(reals.size())] : static_cast<double>(awkward_integer());
}

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

/// Overwrites one aligned number, of a type that is chosen at random.
void change_element(std::string& bytes) {
  const std::array choices{bytes_of(awkward_integer()), bytes_of(static_cast<std::int32_t>(awkward_integer())),
                           bytes_of(awkward_real()), bytes_of(static_cast<float>(awkward_real()))};
  const std::string& number = choices[below(choices.size())];
  if (bytes.size() < number.size()) return;
  bytes.replace(below(bytes.size() / number.size()) * number.size(), number.size(), number);
}

WireType type_of(const Field& field) { return static_cast<WireType>(field.key[0] & 7); }

// NOLINTBEGIN(misc-no-recursion): the parsers bound the depth.
std::vector<Field> parse_wire(std::string_view bytes, int depth = 0) {
  const WireOutline outline = outline_message(bytes, bytes.size());
  std::vector<Field> fields;
  if (outline.is_cut_short || outline.is_malformed || depth > 32) return fields;
  for (const WireOutline::Field& field : outline.fields) {
    fields.push_back({varint(field.number << 3 | static_cast<unsigned>(field.type))});
    if (field.type == WireType::bytes) fields.back().fields = parse_wire(field.bytes, depth + 1);
    if (fields.back().fields.empty()) {
      fields.back().value = field.type == WireType::varint ? varint(field.varint) : std::string(field.bytes);
    }
  }
  return fields;
}

std::string print_wire(const std::vector<Field>& fields) {
  std::string bytes;
  for (const Field& field : fields) {
    const std::string value = field.value + print_wire(field.fields);
    bytes += field.key + (type_of(field) == WireType::bytes ? varint(value.size()) : "") + value;
  }
  return bytes;
}

std::vector<Field> from_text(const TextField& message) {
  std::vector<Field> fields;
  for (const TextField& field : message.fields) {
    std::string value;
    for (const unsigned char c : field.value) {
      const bool is_plain = c >= ' ' && c != '"' && c != '\\';
      value += is_plain ? std::string(1, static_cast<char>(c)) : join('\\', c >> 6, c >> 3 & 7, c & 7);
    }
    fields.push_back({field.name, field.kind == TextField::Kind::string ? '"' + value + '"' : value, from_text(field)});
  }
  return fields;
}

std::string print_text(const std::vector<Field>& fields) {
  std::string text;
  for (const Field& field : fields) {
    text += field.key + (field.value.empty() ? " { " + print_text(field.fields) + "}\n" : ": " + field.value + " ");
  }
  return text;
}

/// A field's place among its siblings. `path` is a hash of the keys that lead to them, and `op` of the name of the
/// operator that they belong to.
struct Place {
  std::vector<Field>* siblings;
  std::size_t index;
  std::uint64_t path;
  std::uint64_t op;

  Field& field() const { return (*siblings)[index]; }
};

/// In every format, operators have capitals and little else does.
bool names_operator(const Field& field) {
  const std::size_t first = field.value.find_first_not_of("\"_");
  return field.value.size() > 2 && first < 2 && field.value[first] >= 'A' && field.value[first] <= 'Z';
}

void list_places(std::vector<Field>& fields, std::uint64_t path, std::uint64_t op, std::vector<Place>& places) {
  for (const Field& field : fields) op = path != 0 && op == 0 && names_operator(field) ? hash_text(field.value) : op;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    places.push_back({&fields, i, path, op});
    list_places(fields[i].fields, hash_text(fields[i].key, path), op, places);
  }
}
// NOLINTEND(misc-no-recursion)

/// Fields of earlier inputs, by where they stood.
std::map<std::uint64_t, std::vector<Field>> donors;

std::vector<Field>& donors_for(const Place& place, bool of_same_key, bool of_same_op) {
  return donors[hash_text(of_same_key ? place.field().key : "", place.path + (of_same_op ? place.op : 0))];
}

void remember(const Place& place) {
  constexpr std::size_t most_donors = 256;
  for (int kind = 0; kind < 4; ++kind) {
    std::vector<Field>& kept = donors_for(place, kind % 2 == 0, kind < 2);
    (kept.size() < most_donors ? kept.emplace_back() : kept[below(most_donors)]) = place.field();
  }
}

const Field& donor(const Place& place, bool of_same_key) {
  const std::vector<Field>& kept = donors_for(place, of_same_key, below(4) > 0);
  return kept[below(kept.size())];
}

/// Whether it may hold numbers, as opposed to a name or a message.
bool is_numeric(const Field& field) {
  const auto is_binary = [](char c) { return c < ' '; };
  return std::ranges::any_of(field.value, is_binary) || field.value.find_first_of("-0123456789") == 0;
}

void change_wire_value(Field& field) {
  if (type_of(field) == WireType::varint) {
    field.value = varint(awkward_integer());
  } else if (type_of(field) != WireType::bytes || (field.value.size() % 4 == 0 && below(4) > 0)) {
    change_element(field.value);
  } else {
    // As if it were a packed list of small integers.
    field.value.replace(below(field.value.size() + 1), below(2), below(4) > 0 ? varint(awkward_integer()) : "");
  }
}

void change_text_value(Field& field) {
  if (!field.value.empty()) field.value = below(4) > 0 ? join(awkward_integer()) : join(awkward_real());
}

void change_field(std::vector<Field>& root, void (*change_value)(Field&)) {
  std::vector<Place> places;
  list_places(root, 0, 0, places);
  if (places.empty()) return;
  for (int i = 0; i < 4; ++i) remember(places[below(places.size())]);
  const std::size_t choice = below(16);
  Place place = places[below(places.size())];
  for (int i = 0; i < 16 && choice >= 8 && !is_numeric(place.field()); ++i) place = places[below(places.size())];
  remember(place);
  std::vector<Field>& siblings = *place.siblings;
  const auto field = siblings.begin() + static_cast<std::ptrdiff_t>(place.index);
  if (choice == 0) {
    siblings.erase(field);
  } else if (choice == 1) {
    siblings.insert(field, Field(*field));
  } else if (choice == 2) {
    std::swap(*field, siblings[below(siblings.size())]);
  } else if (choice < 5) {
    siblings.insert(field + 1, donor(place, false));
  } else if (choice == 5) {
    // A name from elsewhere in the file connects nodes anew.
    const Field& source = places[below(places.size())].field();
    if (field->fields.empty() && (change_value == change_text_value || type_of(*field) == type_of(source))) {
      field->value = source.value;
    }
  } else if (choice < 8 || !field->fields.empty() || field->value.starts_with('"')) {
    *field = donor(place, true);
  } else {
    change_value(*field);
  }
}

std::string mutate_message(std::string_view bytes) {
  const bool is_text = !first_text_field(bytes).empty();
  std::vector<Field> root;
  try {
    root = is_text ? from_text(parse_text_proto(bytes)) : parse_wire(bytes);
  } catch (const Exception&) {
    return {};
  }
  change_field(root, is_text ? change_text_value : change_wire_value);
  return is_text ? print_text(root) : print_wire(root);
}

/// A FlatBuffer's offsets stay right as long as nothing moves.
std::string mutate_engine(std::string bytes) {
  const std::size_t choice = below(4);
  if (choice == 0) {
    bytes[below(bytes.size())] = static_cast<char>(below(16));
  } else if (choice == 1) {
    // An offset that grows or shrinks a little often leads to a neighbouring table or name.
    bytes[below(bytes.size()) / 4 * 4] += static_cast<char>(4 * below(64));
  } else {
    change_element(bytes);
  }
  return bytes;
}

}  // namespace

std::string mutate(std::string_view target, std::string_view bytes, unsigned seed) {
  generator.seed(seed);
  if (target == "npy" || target == "request" || bytes.empty()) return {};
  if (target == "engine") return mutate_engine(std::string(bytes));
  const std::size_t split = target == "caffemodel" ? bytes.find('\0') : std::string_view::npos;
  if (split == std::string_view::npos) return mutate_message(bytes);
  const std::string text(bytes.substr(0, split));
  const std::string weights(bytes.substr(split + 1));
  return below(3) == 0 ? mutate_message(text) + '\0' + weights : text + '\0' + mutate_message(weights);
}

}  // namespace ferrule::testing
