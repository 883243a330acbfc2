// What the fuzzers do with an input. The tests do the same with each input that once found a fault.
#pragma once

#include <string_view>

namespace ferrule::testing {

/// Reads `bytes` as `target`, and builds and runs the result if it is small. True if nothing was
/// refused on the way to an engine. It throws only if it has found a fault.
///
/// The targets are onnx, prototxt, caffemodel, graphdef, pbtxt, uff, npy, request and engine. An input of `caffemodel`
/// is a prototxt, a zero byte and the weights. A request's binary tensors start at its first zero byte. An engine's
/// length and checksums are repaired first.
bool exercise(std::string_view target, std::string_view bytes);

}  // namespace ferrule::testing
