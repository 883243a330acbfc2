#pragma once

#include "import/format.hpp"

namespace ferrule {

bool is_onnx(std::string_view bytes);
Model import_onnx(const Source& source, const ImportOptions& options);

}  // namespace ferrule
