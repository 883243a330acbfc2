// UFF, binary and as a text dump. A UFF graph keeps TensorFlow's meaning, so it is read as a TensorFlow graph that
// has some operators of its own.
#pragma once

#include "import/format.hpp"
#include "import/tensorflow/operators.hpp"

namespace ferrule::uff {

bool recognise(std::string_view bytes);
Model read(const Source& source, const ImportOptions& options);

/// Sorted by name.
tensorflow::OperatorRows operators();
/// A name that starts with `_` is that of a TensorRT plugin or a TensorFlow operator. Null if there is none.
const tensorflow::OperatorRow* find_operator(std::string_view op);

}  // namespace ferrule::uff
