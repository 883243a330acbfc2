// Building the text of messages.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/tensor.hpp"

namespace ferrule {

/// One argument of `join`, already as text.
class Piece {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Piece(const char* text);
  Piece(std::string_view text);
  Piece(const std::string& text);
  Piece(char letter);
  Piece(double number);
  template <std::integral T>
  Piece(T number) : Piece(static_cast<std::uint64_t>(number), std::is_signed_v<T>) {}
  Piece(DType dtype);
  Piece(const Shape& shape);
  Piece(const TensorType& type);
  Piece(const std::vector<std::int64_t>& numbers);
  // NOLINTEND(google-explicit-constructor)
  Piece(const Piece&) = delete;
  Piece& operator=(const Piece&) = delete;
  ~Piece();

  const std::string& text() const { return text_; }

 private:
  Piece(std::uint64_t bits, bool is_signed);
  std::string text_;
};

std::string join_pieces(std::initializer_list<Piece> pieces);

/// The arguments, one after another.
template <class... Parts>
std::string join(const Parts&... parts) {
  return join_pieces({Piece(parts)...});
}

/// `name` in double quotes, with control characters escaped so that a hostile name cannot drive a terminal.
std::string quote(std::string_view name);
/// `"a", "b" and 3 more`, naming at most `most`.
std::string quote_all(std::span<const std::string> names, std::size_t most = 8);
/// Up to three of `names` that `wanted` may be a slip for, the likeliest first.
std::vector<std::string> nearest_names(std::string_view wanted, std::span<const std::string> names);
/// Such as `1.5 MiB`.
std::string format_bytes(std::uint64_t bytes);

}  // namespace ferrule
