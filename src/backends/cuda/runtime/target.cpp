#include "backends/cuda/runtime/target.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/fail.hpp"

namespace ferrule::cuda {
namespace {

/// The value of an environment variable that may lower `own` as far as `least`.
int lowered(const char* variable, int least, int own) {
  const char* text = secure_getenv(variable);
  if (text == nullptr || *text == 0) return own;
  const long forced = std::strtol(text, nullptr, 10);
  if (forced < least || forced > own) {
    fail(ErrorCode::invalid_argument, join(variable, " is ", quote(text)),
         join("give a number from ", least, " to this GPU's ", own));
  }
  return static_cast<int>(forced);
}

Tier tier_below_hopper(int architecture) { return architecture >= 75 ? Tier::mma : Tier::plain; }

/// Makes the card run the kernels of an older one.
void lower_architecture(Properties& target, int architecture) {
  if (architecture >= target.architecture) return;
  target.architecture = architecture;
  target.through_ptx = true;
  target.tier = tier_below_hopper(architecture);
  if (architecture < 80) target.shared_bytes = std::min(target.shared_bytes, (architecture == 75 ? 64 : 48) << 10);
}

void apply_tier_setting(Properties& target) {
  const char* text = secure_getenv("FERRULE_CUDA_TIER");
  if (text == nullptr || *text == 0) return;
  const std::array<std::string_view, 3> names = {"plain", "mma", "hopper"};
  const auto index = std::ranges::find(names, text) - names.begin();
  if (index == std::ssize(names))
    fail(ErrorCode::invalid_argument, join("FERRULE_CUDA_TIER is ", quote(text)), "use plain, mma or hopper");
  if (static_cast<Tier>(index) > target.tier) {
    fail(ErrorCode::no_device, join("the ", target.name, " does not have the ", text, " tier"),
         join("unset FERRULE_CUDA_TIER", target.handicap.empty() ? "" : "; ", target.handicap));
  }
  if (static_cast<Tier>(index) == target.tier) return;
  // A lower tier stands for the cards that have no other, so it gets no more than the best of them, an A100, has.
  target.tier = static_cast<Tier>(index);
  target.overlaps_launches = false;
  target.shared_bytes = std::min(target.shared_bytes, 163 << 10);
}

}  // namespace

void fit_to_compiler(Properties& target, const Compiler& compiler) {
  target.compiles_fp8_mma = std::pair(compiler.major, compiler.minor) >= std::pair(12, 4);
  if (generation_of(compiler.architecture) < generation_of(target.architecture)) {
    lower_architecture(target, compiler.architecture);
  } else if (target.tier == Tier::hopper && compiler.major < 12) {
    target.tier = Tier::mma;
  } else if (target.tier == Tier::hopper && compiler.major == 12 && compiler.minor == 0) {
    target.splits_sums = false;
  } else {
    return;
  }
  target.handicap = join("NVRTC ", compiler.major, ".", compiler.minor, " is too old for the fastest kernels of the ",
                         target.name, "; install the newest NVRTC that the driver supports");
}

void choose_target(Properties& target) {
  const bool has_maps = driver().encode_im2col != nullptr && driver().launch_with_attributes != nullptr;
  const bool is_hopper = target.architecture == 90 && has_maps;
  target.tier = is_hopper ? Tier::hopper : tier_below_hopper(target.architecture);
  target.multiprocessors = lowered("FERRULE_CUDA_MULTIPROCESSORS", 1, target.multiprocessors);
  lower_architecture(target, lowered("FERRULE_CUDA_ARCHITECTURE", 50, target.architecture));
  if (const std::optional<Compiler> compiler = find_compiler(target)) fit_to_compiler(target, *compiler);
  // Graphs keep the overlap of dependent launches from CUDA 12.3 on.
  target.overlaps_launches = target.architecture >= 90 && target.cuda_version >= 12030;
  apply_tier_setting(target);
}

}  // namespace ferrule::cuda
