#include "import/expansion.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace ferrule {

void check_tensor_count(std::size_t tensors) {
  constexpr std::size_t most_tensors = 2'000'000;
  if (tensors <= most_tensors) return;
  fail(ErrorCode::limit_exceeded,
       join("the model's layers expand to more than the limit of ", most_tensors, " tensors"),
       "split it into smaller models");
}

void ExpansionForecast::record(std::uint64_t kind, std::size_t tensors) {
  const auto found = kinds_.find(kind);
  if (found == kinds_.end() || found->second.waiting == 0) return;
  Kind& entry = found->second;
  to_come_ -= entry.waiting-- * entry.least_tensors;
  entry.least_tensors = entry.is_seen ? std::min(entry.least_tensors, tensors) : tensors;
  entry.is_seen = true;
  to_come_ += entry.waiting * entry.least_tensors;
  made_ += tensors;
  // The first few layers of a kind may be unusual.
  constexpr std::size_t least_evidence = 10'000;
  if (made_ >= least_evidence) check_tensor_count(made_ + to_come_);
}

}  // namespace ferrule
