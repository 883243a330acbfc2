#include "vision/heads/box_selector.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "vision/input/frame_device.hpp"

namespace ferrule::vision {
namespace {

using fragments::ClassUse;
using fragments::SelectionJob;

/// The work grows with its square, and the last kernel has a bit for each.
constexpr std::int64_t most_candidates = 32 * std::int64_t{SelectionJob::chunk};
/// Comparing these takes each warp of a large GPU once.
constexpr int first_pass_chunks = 3;
/// For a batch. That is room for 10,240 candidates in each of 16 images.
constexpr std::int64_t most_tile_words = 32 << 20;

std::int32_t narrow(std::int64_t number) { return static_cast<std::int32_t>(number); }

Tensor class_uses(const Selection& selection) {
  Integers uses(selection.head.classes,
                std::int64_t(selection.classes.empty() ? ClassUse::wanted : ClassUse::unwanted));
  for (const int wanted : selection.classes) {
    if (wanted < std::ssize(uses)) uses[wanted] = std::int64_t(ClassUse::wanted);
  }
  if (selection.names > 0)
    std::fill(uses.begin() + std::min(selection.names, std::ssize(uses)), uses.end(), std::int64_t(ClassUse::unnamed));
  return integer_tensor({DType::u8, {std::ssize(uses)}}, uses);
}

}  // namespace

bool BoxSelector::suits(const ScoredRows& head) {
  const DType dtype = head.table.output.type.dtype;
  return (dtype == DType::f32 || dtype == DType::f16) && head.boxes != ScoredRows::Boxes::of_queries;
}

BoxSelector::BoxSelector(std::shared_ptr<Gpu> gpu, Selection selection)
    : gpu_(std::move(gpu)),
      selection_(std::move(selection)),
      kernels_(
          gpu_->kernels({"list_candidates.cuh", "rank_candidates.cuh", "compare_candidates.cuh", "keep_boxes.cuh"})),
      class_uses_(gpu_->send(class_uses(selection_))) {}

std::int64_t BoxSelector::result_fields() const {
  return SelectionJob{.format = selection_.head.format({})}.result_fields();
}

BoxSelector::Workspace BoxSelector::workspace(const Shape& tables, Size input) const {
  const std::int64_t images = tables[0];
  const std::int64_t rows = tables[table().is_transposed ? 2 : 1];
  const std::int64_t capacity = std::min(rows, most_candidates);
  const auto list = [&](std::int64_t bytes) {
    return gpu_->borrow({DType::u8, {images, capacity, bytes}}, Memory::cuda);
  };
  const auto tile_words = [&](int chunks) {
    return images * SelectionJob::tile_index(0, chunks) * SelectionJob::tile_words;
  };
  int chunks = selection_.head.has_angle ? 0 : narrow(divide_up(capacity, SelectionJob::chunk));
  while (chunks > 1 && tile_words(chunks) > most_tile_words) --chunks;
  const Tensor results =
      gpu_->borrow({DType::f32, {images, 1 + SelectionJob::most_kept * result_fields()}}, Memory::host);
  std::ranges::fill(results.values<float>(), 0.0F);
  return {.input = input,
          .rows = rows,
          .tallies = gpu_->send(Tensor(DType::u8, {images, sizeof(fragments::Tally)})),
          .listed = list(sizeof(fragments::Entry)),
          .keys = list(sizeof(std::uint64_t)),
          .ranked = list(sizeof(fragments::Entry)),
          .is_hidden = list(1),
          .chunks = chunks,
          .tiles = gpu_->borrow({DType::i32, {tile_words(chunks)}}, Memory::cuda),
          .results = results};
}

Gpu::Fragment BoxSelector::selection(const Tensor& tables, const Workspace& workspace) const {
  const ScoredRows& head = selection_.head;
  SelectionJob job{.table = tables.data(),
                   .class_uses = static_cast<const ClassUse*>(class_uses_.data()),
                   .tallies = static_cast<fragments::Tally*>(workspace.tallies.data()),
                   .listed = static_cast<fragments::Entry*>(workspace.listed.data()),
                   .keys = static_cast<unsigned long long*>(workspace.keys.data()),
                   .ranked = static_cast<fragments::Entry*>(workspace.ranked.data()),
                   .is_hidden = static_cast<unsigned char*>(workspace.is_hidden.data()),
                   .tiles = static_cast<unsigned*>(workspace.tiles.data()),
                   .results = static_cast<float*>(workspace.results.data()),
                   .format = head.format(workspace.input),
                   .element = element_of(tables.dtype()).value(),
                   .rows = narrow(workspace.rows),
                   .row_step = narrow(table().is_transposed ? 1 : table().fields()),
                   .field_step = narrow(table().is_transposed ? workspace.rows : 1),
                   .capacity = narrow(workspace.listed.shape()[1]),
                   .chunks = workspace.chunks,
                   .threshold = selection_.threshold,
                   .limit = head.has_angle ? fragments::distance_limit(selection_.iou) : selection_.iou};
  const auto images = static_cast<unsigned>(tables.shape()[0]);
  const auto groups = static_cast<unsigned>(divide_up(workspace.rows, 32));
  // Enough to fill a large GPU. Most find no candidates, and end at once.
  const auto blocks = [&](unsigned in_all) { return std::max(in_all / images, 32U); };
  Gpu::Fragment launches = {Gpu::Launch(kernels_[0], {groups, images, 1}, {32, 8, 1}, job),
                            Gpu::Launch(kernels_[1], {blocks(528), images, 1}, {32, 8, 1}, job)};
  // Rotated boxes need no tiles.
  const int chunks = head.has_angle ? narrow(divide_up(job.capacity, SelectionJob::chunk)) : workspace.chunks;
  while (!job.is_last_pass) {
    job.first_chunk = job.end_chunk;
    job.end_chunk = job.first_chunk == 0 ? std::min(chunks, first_pass_chunks) : chunks;
    job.is_last_pass = job.end_chunk == chunks;
    launches.push_back(Gpu::Launch(kernels_[2], {blocks(660), images, 1}, {32, 8, 1}, job));
    launches.push_back(Gpu::Launch(kernels_[3], {images, 1, 1}, {32, 32, 1}, job));
  }
  return launches;
}

std::optional<Tensor> BoxSelector::kept_rows(const Workspace& workspace, std::int64_t image) const {
  const float* results = workspace.results.values<const float>().data() + image * workspace.results.shape()[1];
  if (results[0] < 0) return std::nullopt;
  Tensor rows = uninitialised_tensor({DType::f32, {1, static_cast<std::int64_t>(results[0]), result_fields()}});
  std::memcpy(rows.data(), results + 1, rows.byte_count());
  return rows;
}

}  // namespace ferrule::vision
