#include "api/hints.hpp"

#include <algorithm>
#include <array>
#include <cctype>

namespace ferrule {
namespace {

struct Term {
  std::string_view ours;
  /// By Audience. An empty one is the same as ours.
  std::array<std::string_view, 2> theirs;
};

/// The first that matches is taken.
constexpr auto terms = std::to_array<Term>({
    {"Engine::load_bytes", {"--loadEngine", "ferrule.load"}},
    {"Engine::load", {"--loadEngine", "ferrule.load"}},
    {"Engine::run", {"", "engine.run"}},
    {"build one: ferrule build MODEL -o model.engine",
     {"give a model with --onnx, --deploy or --uff", "build one from a model with ferrule.build"}},
    {"ferrule build MODEL -o model.engine",
     {"trtexec --onnx=MODEL --saveEngine=model.engine", "ferrule.build(MODEL).save(\"model.engine\")"}},
    {"the model comes first, as in: ferrule run MODEL --input FILE",
     {"name the model here, and give raw data with --loadInputs", "name the model here, and give data to the engine"}},
    {"deploy.prototxt --weights", {"--deploy=deploy.prototxt, with --model for", "deploy.prototxt, with weights= for"}},
    {", and pass this file with --mean", {", and subtract the mean yourself", ", and subtract the mean yourself"}},
    {"--weights FILE.caffemodel", {"--model=FILE.caffemodel", "weights=\"FILE.caffemodel\""}},
    {"--weights", {"with --model for", "with weights= for"}},
    {"use --random-weights", {"leave that flag out", "use random_weights=True"}},
    {"pass --random-weights", {"use `ferrule bench`", "pass random_weights=True"}},
    {"--shape NAME=1x3x224x224", {"--shapes=NAME:1x3x224x224", "shapes={NAME: (1, 3, 224, 224)}"}},
    {"--shape NAME=1x224x224x3", {"--shapes=NAME:1x224x224x3", "shapes={NAME: (1, 224, 224, 3)}"}},
    {"--shape 1x3x224x224", {"--shapes=NAME:1x3x224x224", "shapes=(1, 3, 224, 224)"}},
    {"--shape", {"--shapes", "shapes="}},
    {"--output NAME", {"--output=NAME", "outputs=[NAME]"}},
    {"--output", {"", "outputs="}},
    {"--plugin ", {"--plugins=", "ferrule.load_plugin with "}},
    {"--device cpu", {"FERRULE_DEVICE=cpu", "device=\"cpu\""}},
    {"--precision fp16", {"--fp16", "precision=\"fp16\""}},
    {"--precision fp32", {"--noTF32 without --fp16", "precision=\"fp32\""}},
    {"--precision int8", {"--int8", "precision=\"int8\""}},
    {"--calibrate FILE...", {"a calibrator or --calib", "calibrate="}},
    {"--calibrate", {"a calibrator or --calib", "calibrate="}},
    {"--max-error", {"", "max_error="}},
    {"--keep-float", {"--layerPrecisions", "keep_float="}},
    {"--keep-fp32", {"--layerPrecisions", "keep_fp32="}},
    {"--check-input FILE", {"", "check_inputs="}},
    {"--memory-limit", {"", "memory_limit="}},
});

bool starts_with_term(std::string_view text, std::string_view term) {
  if (!text.starts_with(term)) return false;
  if (term.ends_with(' ')) return true;
  const auto next = static_cast<unsigned char>(text.size() > term.size() ? text[term.size()] : ' ');
  return std::isalnum(next) == 0 && next != '_' && next != '-' && next != '=';
}

}  // namespace

std::string in_terms_of(Audience audience, std::string_view hint) {
  std::string result;
  while (!hint.empty()) {
    const auto* term = std::ranges::find_if(terms, [&](const Term& one) { return starts_with_term(hint, one.ours); });
    const std::string_view theirs = term == terms.end() ? "" : term->theirs[static_cast<std::size_t>(audience)];
    std::size_t length = theirs.empty() ? 1 : term->ours.size();
    // Names in quotes, and whole commands, stay as they are.
    if (hint[0] == '"' || hint[0] == '`') length = std::min(hint.find(hint[0], 1), hint.size() - 1) + 1;
    if (hint.starts_with("python -") || hint.starts_with("optimum-cli")) length = hint.size();
    result += theirs.empty() ? hint.substr(0, length) : theirs;
    hint.remove_prefix(length);
  }
  return result;
}

}  // namespace ferrule
