// Frozen TensorFlow graphs, binary and text.
#pragma once

#include "import/format.hpp"

namespace ferrule::tensorflow {

bool recognise(std::string_view bytes);
Model read(const Source& source, const ImportOptions& options);

}  // namespace ferrule::tensorflow
