// A consumer thread's part in finishing a tile of hopper_kernel.cuh.
#pragma once

#include "gemm/accumulators.cuh"
#include "gemm/chained_product.cuh"
#include "gemm/non_finite.cuh"
#include "gemm/row_norms.cuh"
#include "gemm/split_k.cuh"
#include "gemm/tile_scheduler.cuh"
#include "warp.cuh"

template <class Config>
class WarpgroupEpilogue {
 public:
  using Results = Accumulators<Config, Config::mmas_m, Config::tile_n>;

  DEVICE WarpgroupEpilogue(const GemmParams& params, const SplitK<Config>& split, int first_mma)
      : params_(params), epilogue_{params.epilogue}, split_(split), first_mma_(first_mma) {}

  /// Finds this thread's rows and columns of `tile`, and gives its accumulators their first values.
  DEVICE void begin(const Tile& tile, Results& accumulators) {
    column_ = Results::first_column(tile.column, split_.lane);
#pragma unroll
    for (int i = 0; i < Config::mmas_m * 2; ++i) pixels_[i / 2][i % 2] = pixel_at(tile, i / 2, i % 2);
    if constexpr (Config::is_quantised) load_scales(tile.column);
    const bool is_first = Config::split_k == 1 || split_.rank == 0;
    accumulators.start(params_.weights, column_, is_first, [&](int mma, int half) {
      const Pixel pixel = epilogue_.in_image(pixels_[mma][half]);
      return border_class<Config>(params_.a, pixel.y, pixel.x);
    });
  }

  /// Completes those values, and asks for the first extras, which then arrive during the main loop.
  DEVICE void prefetch(const Tile& tile, Results& accumulators) {
    epilogue_.load_uniforms();
    norms_.start(params_, tile.row + first_mma_ * 64 + split_.warp % 4 * 16 + split_.lane / 4, accumulators);
#pragma unroll
    for (int i = 0; i < ahead; ++i) load_extras(i);
  }

  /// Call it as the main loop ends.
  DEVICE void ask_for_constants(const Tile& tile) const {
    norms_.template ask_for_gains<Config::tile_n>(params_, tile.column);
  }

  /// Memory would otherwise idle while this tile is finished.
  DEVICE void ask_for_extras_of(const Tile& next) const {
#pragma unroll
    for (int i = 0; i < Config::mmas_m * 2; ++i)
      epilogue_.template ask_for_extras<Config::tile_n>(epilogue_.locate(pixel_at(next, i / 2, i % 2), next.column));
  }

  /// Gives a bit for each fragment that it has held back for `store_non_finite`.
  DEVICE u32 store(const Results& accumulators, const Results& shortcut) {
    if constexpr (Config::is_quantised) {
      finish_staging();
      __syncwarp();
    }
    const ScaleReader<Config> scales((const ColumnScales*)__cvta_shared_to_generic(own_scales()), params_.weights,
                                     split_.lane, Config::tile_n);
    if constexpr (Config::split_k > 1) {
      split_.exchange(accumulators);
      return store_each([&](int fragment, float(&values)[width]) { reduce(fragment, scales, values); });
    } else if constexpr (Config::next_b_bytes != 0) {
      store_and_chain(accumulators.dequantised(scales, shortcut));
      return 0;
    } else if constexpr (!Config::is_quantised) {
      return store_each([&](int fragment, float(&values)[width]) { accumulators.take(fragment, values); });
    } else {
      const auto reals = accumulators.dequantised(scales, shortcut);
      return store_each([&](int fragment, float(&values)[width]) { reals.take(fragment, values); });
    }
  }

  DEVICE void store_non_finite(u32 spoilt, const Tile& tile) const {
#pragma unroll 1
    for (int i = 0; i < fragments; ++i) {
      const Pixel pixel = pixel_at(tile, i / Results::fragments_per_mma, i % 2);
      if (spoilt >> i & 1) NonFinite<Config>::finish(params_, epilogue_, pixel, column_ + Results::fragment_offset(i));
      __syncwarp();
    }
  }

 private:
  static constexpr int width = Config::fragment_width, fragments = Results::fragments;
  static constexpr int ahead = Config::prefetched_fragments;

  DEVICE u32 own_scales() const { return split_.storage.scales + split_.warp * Config::scale_bytes_per_warp; }

  /// They too arrive during the main loop.
  DEVICE void load_scales(int tile_column) {
    if (tile_column == scales_column_) return;
    scales_column_ = tile_column;
    __syncwarp();
    const auto* source = (const ColumnScales*)params_.weights.scales + tile_column / 2;
#pragma unroll
    for (int first = 0; first < Config::tile_n / 2; first += 32) {
      const int entry = first + split_.lane;
      if (entry >= Config::tile_n / 2) break;
      start_cached_copy(own_scales() + entry * 16, source + entry);
      if constexpr (Config::splits_terms)
        start_cached_copy(own_scales() + Config::tile_n * 8 + entry * 16,
                          source + (Config::n + widest_tile) / 2 + entry);
    }
  }

  /// The parts of a split sum are added before they are scaled, which keeps integers exact.
  DEVICE void reduce(int fragment, const ScaleReader<Config>& scales, float (&values)[width]) const {
    typename Config::Accumulator sums[width];
    split_.reduce(fragment, sums);
    const int first_pair = fragment % Results::fragments_per_mma / 2 * width / 2;
#pragma unroll
    for (int i = 0; i < width; ++i)
      values[i] = Config::is_quantised ? scales(first_pair + i / 2).apply(sums[i], i % 2) : (float)sums[i];
  }

  /// `take(fragment, values)` gives the GEMM's results.
  template <class Take>
  DEVICE u32 store_each(Take take) {
    static_assert(fragments <= 32, "a word has a bit for each fragment");
    u32 spoilt = 0;
    float rows[2][width];
#pragma unroll
    for (int i = 0; i < fragments; ++i) {
      if (split_.owns(i)) {
        float(&values)[width] = rows[i % 2];
        take(i, values);
        if constexpr (Config::pools && Config::outputs == 1) {
          epilogue_.apply(values, extras_[i % ahead]);
        } else {
          Coordinates at = locate(i);
          if (NonFinite<Config>::spoils(values)) {
            spoilt |= 1u << i;
            at.count = 0;
          }
          norms_.finish(params_, epilogue_, i / Results::fragments_per_mma * 2 + i % 2, at, values, extras_[i % ahead]);
        }
        if constexpr (Config::pools) {
          if (i % 2 == 1) store_maxima(i, rows[0], rows[1]);
        }
      }
      load_extras(i + ahead);
    }
    return spoilt;
  }

  template <class Reals>
  DEVICE void store_and_chain(const Reals& reals) {
    constexpr int each = Results::fragments_per_mma;
    const u32 n_tile = Config::takes_whole_rows ? (u32)column_ / Config::tile_n : 0;
#pragma unroll
    for (int i = 0; i < fragments; ++i) {
      float values[width];
      reals.take(i, values);
      epilogue_.apply(values, extras_[i % ahead]);
      const auto fragment = Epilogue<Config>::OutputIo::Fragment::nearest(values);
      if constexpr (Config::stores_results)
        Epilogue<Config>::OutputIo::store(params_.epilogue.outputs[0], locate(i), fragment);
      load_extras(i + ahead);
      next_.add(i % each, fragment);
      if (i % each == each - 1) next_.multiply(params_, split_.storage, pixels_[i / each], n_tile, split_.lane);
    }
  }

  /// This thread's upper or lower row of one of the warpgroup's MMAs.
  DEVICE Pixel pixel_at(const Tile& tile, int own_mma, int half) const {
    const int mma = first_mma_ + own_mma, line = split_.warp % 4 * 2 + half, place = split_.lane / 4;
    if constexpr (!Config::is_patch) return epilogue_.pixel_of_row(tile.row + mma * 64 + line * 8 + place);
    const EpilogueParams& image = params_.epilogue;
    Pixel pixel = {tile.corner.image, tile.corner.y + mma / Config::squares_x * 8 + line,
                   tile.corner.x + mma % Config::squares_x * 8 + place};
    const u32 planes = Config::is_volume ? pixel.image * image.depth.value : pixel.image;
    pixel.z = tile.corner.z;
    pixel.valid = pixel.y < image.height.value && pixel.x < image.width.value &&
                  planes * image.height.value * image.width.value < image.m;
    return pixel;
  }

  DEVICE Coordinates locate(int fragment) const {
    return epilogue_.locate(pixels_[fragment / Results::fragments_per_mma][fragment % 2],
                            column_ + Results::fragment_offset(fragment));
  }

  DEVICE void load_extras(int fragment) {
    if constexpr (Epilogue<Config>::has_extras) {
      if (fragment < fragments && split_.owns(fragment))
        extras_[fragment % ahead] = epilogue_.load_extras(locate(fragment));
    }
  }

  /// A thread holds two pixels one above the other, and the lane 4 away holds their neighbours.
  DEVICE void store_maxima(int fragment, const float (&upper)[width], float (&lower)[width]) const {
    Coordinates at = locate(fragment);
    if (at.pixel.x % 2 != 0 || at.pixel.x + 1 >= params_.epilogue.width.value) at.count = 0;
    at.pixel.y /= 2;
    at.pixel.x /= 2;
#pragma unroll
    for (int i = 0; i < width; ++i) {
      lower[i] = maths::max(upper[i], lower[i]);
      lower[i] = maths::max(lower[i], __shfl_xor_sync(~0u, lower[i], 4));
    }
    Epilogue<Config>::OutputIo::store(params_.epilogue.outputs[Config::outputs - 1], at, lower);
  }

  const GemmParams& params_;
  Epilogue<Config> epilogue_;
  SplitK<Config> split_;
  int first_mma_, column_;
  /// The first column of the scales that this warp holds.
  int scales_column_ = -1;
  Pixel pixels_[Config::mmas_m][2];
  typename Epilogue<Config>::Extras extras_[ahead];
  ChainedProduct<Config> next_;
  RowNorms<Config, Config::mmas_m, 64> norms_;
};
