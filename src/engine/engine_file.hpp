// An engine file is a header, a table and the weights. docs/engine-format.md describes it.
#pragma once

#include "engine/blueprint.hpp"

namespace ferrule {

/// How much of a file's start tells what it is.
inline constexpr std::size_t telling_bytes = 4096;

/// Whether `head` is the start of an engine, even of one that was mangled or has something in front.
bool looks_like_engine(std::string_view head);

/// `write` receives the file's bytes in order.
void write_engine(const Blueprint& blueprint, const std::function<void(std::string_view)>& write);
/// The file stays open, and large weights are read from it and checked each time they are needed.
Blueprint read_engine_file(const std::string& path);
/// The result does not refer to `bytes`.
Blueprint read_engine_bytes(std::string_view bytes);

}  // namespace ferrule
