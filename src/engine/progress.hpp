#pragma once

#include "base/fail.hpp"
#include "engine/runtime.hpp"

namespace ferrule {

/// Tells the caller what a build is doing. Throws if the caller cancels.
inline void report_progress(const BuildOptions& options, std::string_view activity, std::size_t done = 0,
                            std::size_t total = 0) {
  const Progress progress{activity, static_cast<std::int64_t>(done), static_cast<std::int64_t>(total)};
  if (!options.progress || options.progress(progress)) return;
  fail(ErrorCode::cancelled, "the build was cancelled", "the progress callback returned false");
}

}  // namespace ferrule
