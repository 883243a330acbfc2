#include "import/tensorflow/text_schema.hpp"

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "base/text.hpp"
#include "import/text_proto.hpp"

namespace ferrule::tensorflow {
namespace {

std::int64_t read_enumerator(const TextField& field, const Schema& schema) {
  const std::string& word = field.as_text();
  if (const std::optional<std::int64_t> number = schema.enumerator(word)) return *number;
  if (word.empty() || word.front() > '9') {
    field.refuse(join(quote(word), " is not a value that ", quote(field.name), " can have"), "check its spelling");
  }
  return field.as_integer();
}

/// The schema bounds the depth of the recursion.
std::string encode(const TextField& message, std::string_view type, const Schema& schema) {
  using Kind = SchemaField::Kind;
  if (message.kind != TextField::Kind::message) message.refuse(join(quote(message.name), " must be a block in braces"));
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  if (message.line > 0) writer.add_int64(line_field, message.line);
  for (const TextField& field : message.fields) {
    const auto known = std::ranges::find_if(
        schema.fields, [&](const SchemaField& other) { return other.name == field.name && other.message == type; });
    if (known == schema.fields.end()) continue;
    switch (known->kind) {
      case Kind::integer:
        writer.add_int64(known->number, field.as_integer_bits());
        break;
      case Kind::boolean:
        writer.add_bool(known->number, field.as_bool());
        break;
      case Kind::real32:
        writer.add_float(known->number, static_cast<float>(field.as_real()));
        break;
      case Kind::real64:
        writer.add_double(known->number, field.as_real());
        break;
      case Kind::bytes:
        writer.add_bytes(known->number, field.as_text());
        break;
      case Kind::enumerator:
        writer.add_int64(known->number, read_enumerator(field, schema));
        break;
      case Kind::message:
        writer.add_message(known->number, encode(field, known->type, schema));
        break;
    }
  }
  return bytes;
}

}  // namespace

std::string text_to_wire(std::string_view text, const Schema& schema) {
  const std::string_view nodes = std::ranges::find(schema.fields, "node", &SchemaField::type)->name;
  return encode(parse_text_proto(text, {nodes}), schema.fields.front().message, schema);
}

}  // namespace ferrule::tensorflow
