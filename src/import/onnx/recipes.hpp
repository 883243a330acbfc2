// What several families of ONNX lowerings share.
#pragma once

#include "import/onnx/layer.hpp"
#include "import/recipes.hpp"

namespace ferrule {
struct LayerNorm;
}  // namespace ferrule

namespace ferrule::onnx {

/// Throws ErrorCode::unsupported if this optional input is there.
void refuse_input(const Layer& node, std::size_t index, std::string_view name);
/// Throws ErrorCode::unsupported if this integer attribute has any value but `usual`.
void refuse_setting(Layer& node, std::string_view name, std::int64_t usual = 0);
/// An integer attribute that must be at least 1.
std::int64_t get_positive(Layer& node, std::string_view name, std::optional<std::int64_t> fallback = {});
/// The mean of what `norm` normalises and the inverse of its deviation, as float32.
std::pair<ValueId, ValueId> norm_statistics(Layer& node, const LayerNorm& norm, ValueId x);
/// Quantised values as float32, less their zero point, which may be absent.
ValueId centred(Layer& node, ValueId x, ValueId zero);
/// ONNX's Cast. `saturate` says whether a narrow float takes its largest value in place of one that overflows.
ValueId converted(Layer& node, ValueId x, const ElementType& type, bool saturate);

}  // namespace ferrule::onnx
