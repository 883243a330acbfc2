// Class names in JSON, YAML and Python literals, all of which libyaml reads.
#include <yaml.h>

#include <algorithm>
#include <charconv>
#include <memory>

#include "base/fail.hpp"
#include "base/unicode.hpp"
#include "vision/labels/label_formats.hpp"

namespace ferrule::vision {
namespace {

struct Node {
  enum class Kind : std::uint8_t { scalar, list, map };
  Kind kind = Kind::scalar;
  std::string text;
  /// A map's keys and values take turns.
  std::vector<Node> items;

  const Node* find(std::initializer_list<std::string_view> keys) const {
    for (const std::string_view key : keys) {
      for (std::size_t i = 0; kind == Kind::map && i < items.size(); i += 2) {
        if (items[i].text == key) return &items[i + 1];
      }
    }
    return nullptr;
  }
};

/// JSON spells an emoji as two escapes, which YAML does not allow.
std::string without_surrogates(std::string_view text) {
  const auto escape_at = [&](std::size_t at) {
    std::uint32_t code = 0;
    if (at + 6 <= text.size() && text.substr(at, 2) == "\\u")
      std::from_chars(&text[at + 2], &text[at + 2] + 4, code, 16);
    return code;
  };
  std::string result;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (escape_at(at) >> 10 == 0x36 && escape_at(at + 6) >> 10 == 0x37) {
      append_utf8(result, 0x10000 + ((escape_at(at) & 0x3ffU) << 10 | (escape_at(at + 6) & 0x3ffU)));
      at += 11;
    } else {
      result += text[at];
    }
  }
  return result;
}

Node parse_document(std::string_view text) {
  constexpr std::size_t deepest_nesting = 32;
  yaml_parser_t parser;
  if (yaml_parser_initialize(&parser) == 0) throw std::bad_alloc();
  const std::unique_ptr<yaml_parser_t, decltype(&yaml_parser_delete)> owner(&parser, yaml_parser_delete);
  yaml_parser_set_input_string(&parser, reinterpret_cast<const unsigned char*>(text.data()), text.size());
  std::vector<Node> open(1);
  for (yaml_event_type_t type = YAML_NO_EVENT; type != YAML_STREAM_END_EVENT;) {
    yaml_event_t event;
    if (yaml_parser_parse(&parser, &event) == 0) {
      refuse_labels(join("line ", parser.problem_mark.line + 1,
                         " is not JSON or YAML: ", parser.problem != nullptr ? parser.problem : "the memory ran out"));
    }
    const std::unique_ptr<yaml_event_t, decltype(&yaml_event_delete)> event_owner(&event, yaml_event_delete);
    type = event.type;
    if (type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT) {
      if (open.size() > deepest_nesting) refuse_labels(join("the file nests deeper than ", deepest_nesting));
      open.push_back({.kind = type == YAML_MAPPING_START_EVENT ? Node::Kind::map : Node::Kind::list});
    } else if (type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT) {
      open.end()[-2].items.push_back(std::move(open.back()));
      open.pop_back();
    } else if (type == YAML_SCALAR_EVENT) {
      open.back().items.push_back(
          {.text = {reinterpret_cast<char*>(event.data.scalar.value), event.data.scalar.length}});
    } else if (type == YAML_ALIAS_EVENT) {
      open.back().items.emplace_back();
    }
  }
  if (open[0].items.size() != 1) refuse_labels(join("the file has ", open[0].items.size(), " documents"));
  return std::move(open[0].items[0]);
}

/// A name, a record that has one, or ImageNet's pair of a synset and a name.
std::string name_in(const Node& node) {
  const Node* name = node.find({"display_name", "name", "label"});
  if (node.kind == Node::Kind::list && node.items.size() == 2 && !class_number(node.items[0].text))
    name = &node.items[1];
  if (name == nullptr) name = &node;
  if (name->kind != Node::Kind::scalar) refuse_labels("an entry of the file holds no class name");
  return name->text;
}

LabelMap from_list(const Node& list) {
  LabelMap labels;
  for (const Node& item : list.items) {
    const Node* id = item.find({"id", "index"});
    const std::optional<std::int64_t> number = id != nullptr ? class_number(id->text) : std::ssize(labels);
    if (!number || (id == nullptr && item.kind == Node::Kind::map))
      refuse_labels(join("entry ", labels.size() + 1, " of the list has no class number as its \"id\""));
    labels.emplace_back(*number, name_in(item));
  }
  return labels;
}

/// The numbers are the keys where `side` is 0, and the values where it is 1.
std::optional<LabelMap> from_map(const Node& map, std::size_t side) {
  LabelMap labels;
  for (std::size_t i = 0; i < map.items.size(); i += 2) {
    const std::optional<std::int64_t> number = class_number(map.items[i + side].text);
    if (!number) return std::nullopt;
    labels.emplace_back(*number, name_in(map.items[i + 1 - side]));
  }
  return labels;
}

}  // namespace

LabelMap parse_label_document(std::string_view text) {
  const Node root = parse_document(without_surrogates(text));
  const Node* inner = root.find({"id2label", "names", "labels", "classes", "class_names", "categories", "label_list"});
  const Node& table = inner != nullptr && inner->kind != Node::Kind::scalar ? *inner : root;
  if (table.kind == Node::Kind::list) return from_list(table);
  for (std::size_t side = 0; side < 2 && table.kind == Node::Kind::map; ++side) {
    if (std::optional<LabelMap> labels = from_map(table, side)) return *labels;
  }
  refuse_labels("the file has no list of class names",
                R"(give a list, or a map between numbers and names, alone or under "names" or "id2label")");
}

}  // namespace ferrule::vision
