// The end of every GEMM: it finds where a fragment belongs, loads the extras there, applies `epilogue` and stores.
#pragma once

#include "gemm/params.cuh"
#include "packet.cuh"

struct Pixel {
  u32 image, y, x;
  bool valid;
  u32 z;
};

template <class Config>
DEVICE Pixel split_row(const EpilogueParams& params, u32 row) {
  Pixel pixel;
  pixel.valid = row < params.m;
  pixel.x = params.width.peel(row);
  pixel.y = params.height.peel(row);
  pixel.z = Config::is_volume ? params.depth.peel(row) : 0;
  pixel.image = row;
  return pixel;
}

/// Counting through the whole tensor. Coordinates in the padding may wrap round.
template <class Config>
DEVICE u32 pixel_number(const ActivationParams& tensor, u32 image, u32 z, u32 y, u32 x) {
  return ((Config::is_volume ? image * tensor.depth + z : image) * tensor.height + y) * tensor.width + x;
}

/// Where a fragment belongs.
struct Coordinates {
  Pixel pixel;
  int output, channel;
  /// The channels that its output has from there on, which may be negative. With none, it is not stored.
  int count;
};

/// Evaluates a pack's expansion for its effects, in order, as C++14 has no fold expressions.
struct InOrder {
  template <class... Results>
  DEVICE InOrder(Results...) {}
};

// The compiler breaks some plain stores of vectors into words, which takes four times the trips to L2.
DEVICE void store_whole(void* target, const Vector<u32, 2>& words) {
  asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(target), "r"(words.at[0]), "r"(words.at[1]) : "memory");
}
template <int count>
DEVICE void store_whole(void* target, const Vector<u32, count>& words) {
  static_assert(count % 4 == 0, "a store takes four words");
#pragma unroll
  for (int i = 0; i < count; i += 4) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"((u32*)target + i), "r"(words.at[i]),
                 "r"(words.at[i + 1]), "r"(words.at[i + 2]), "r"(words.at[i + 3])
                 : "memory");
  }
}

/// Loads and stores the fragments of a tensor.
template <class Config, class T, Access access>
struct FragmentIo {
  static constexpr int width = Config::fragment_width;
  static constexpr bool is_vector = access == Access::vector;
  static constexpr int tail = Config::tail_channels;
  typedef Packet<T, width> Fragment;

  static DEVICE T* address(const TensorRef& tensor, const Coordinates& at) {
    const Pixel& pixel = at.pixel;
    i64 row = pixel.x * tensor.x;
    if (!Config::has_flat_rows) row += pixel.image * tensor.image + pixel.y * tensor.y;
    if (!Config::has_flat_rows && Config::is_volume) row += pixel.z * tensor.z;
    return (T*)tensor.base + row + (is_vector ? at.channel : at.channel * tensor.channel);
  }

  static DEVICE Fragment load(const TensorRef& tensor, const Coordinates& at) {
    Fragment fragment = {};
    const T* source = address(tensor, at);
    if (is_vector && at.count >= width) {
      fragment.template read<width>(source);
    } else if ((!is_vector || tail) && at.count > 0) {
#pragma unroll
      for (int i = 0; i < (is_vector ? tail : width); ++i, source += is_vector ? 1 : tensor.channel) {
        if (tail && i == tail && at.count < width) break;
        fragment.set(i, *source);
      }
    }
    return fragment;
  }

  static DEVICE void store(const TensorRef& tensor, const Coordinates& at, const Fragment& fragment) {
    T* target = address(tensor, at);
    if (is_vector && at.count >= width) {
      store_whole(target, bit_cast<Vector<u32, sizeof(Fragment) / 4>>(fragment));
    } else if ((!is_vector || tail) && at.count > 0) {
#pragma unroll
      for (int i = 0; i < (is_vector ? tail : width); ++i, target += is_vector ? 1 : tensor.channel) {
        if (tail && i == tail && at.count < width) break;
        *target = fragment.element(i);
      }
    }
  }
  static DEVICE void store(const TensorRef& tensor, const Coordinates& at, const float (&values)[width]) {
    store(tensor, at, Fragment::nearest(values));
  }
  template <class Other>
  static DEVICE void store(const TensorRef& tensor, const Coordinates& at, const Packet<Other, width>& packet) {
    float values[width];
#pragma unroll
    for (int i = 0; i < width; ++i) values[i] = packet.real(i);
    store(tensor, at, values);
  }
};

/// What a thread holds of an extra for one fragment, and what it holds once for all.
template <class Config, class Operand, bool = Operand::access == Access::uniform>
struct ExtraFragment {
  typedef FragmentIo<Config, typename Operand::Element, Operand::access> Io;
  typename Io::Fragment fragment;

  static DEVICE float load_uniform(const EpilogueParams&) { return 0; }
  DEVICE int load(const EpilogueParams& params, const Coordinates& at) {
    fragment = Io::load(params.extras[Operand::index], at);
    return 0;
  }
  /// Of one pixel's `columns` channels from `at` on, the lines that are this one's among the four lanes of a row.
  template <int columns>
  static DEVICE int ask_for(const EpilogueParams& params, Coordinates at) {
    constexpr int line = 128 / sizeof(typename Operand::Element);
    if (Operand::access != Access::vector) return 0;
    const auto* first = Io::address(params.extras[Operand::index], at);
#pragma unroll
    for (int i = 0; i < columns; i += 4 * line) {
      const int channel = i + threadIdx.x % 4 * line;
      if (channel < min(columns, at.count)) asm volatile("prefetch.global.L2 [%0];" ::"l"(first + channel));
    }
    return 0;
  }
  DEVICE float element(int i, float /*uniform*/) const { return fragment.real(i); }
};

template <class Config, class Operand>
struct ExtraFragment<Config, Operand, true> {
  static DEVICE float load_uniform(const EpilogueParams& params) {
    return to_float(*(const typename Operand::Element*)params.extras[Operand::index].base);
  }
  DEVICE int load(const EpilogueParams&, const Coordinates&) { return 0; }
  template <int columns>
  static DEVICE int ask_for(const EpilogueParams&, Coordinates) {
    return 0;
  }
  DEVICE float element(int, float uniform) const { return uniform; }
};

/// What the epilogue takes for element `i` of a fragment of an extra.
struct AsLoaded {
  DEVICE float operator()(int /*extra*/, int /*i*/, float element) const { return element; }
};

template <class Config, class Outputs = typename Config::Outputs, class Extras = typename Config::Extras>
struct Epilogue;

template <class Config, class... Outputs, class... Operands>
struct Epilogue<Config, TypeList<Outputs...>, TypeList<Operands...>> {
  static constexpr int width = Config::fragment_width;
  static constexpr bool has_extras = sizeof...(Operands) > 0;
  typedef FragmentIo<Config, typename Config::Output, Config::output_access> OutputIo;

  /// A fragment of each extra.
  struct Extras : ExtraFragment<Config, Operands>... {};

  const EpilogueParams& params;
  float uniforms[sizeof...(Operands) + 1];

  /// Call it after `wait_for_previous`, and before `apply`.
  DEVICE void load_uniforms() {
    InOrder{uniforms[Operands::index] = ExtraFragment<Config, Operands>::load_uniform(params)...};
  }

  /// Where in its image the pixel is, even if rows are flat.
  DEVICE Pixel in_image(const Pixel& pixel) const {
    return Config::has_flat_rows ? split_row<Config>(params, pixel.x) : pixel;
  }

  DEVICE Pixel pixel_of_row(u32 row) const {
    return Config::has_flat_rows ? Pixel{0, 0, row, row < params.m} : split_row<Config>(params, row);
  }

  DEVICE Coordinates locate(const Pixel& pixel, int column) const {
    Coordinates at = {pixel, 0, 0, 0};
    STATIC_IF (Config::phase_columns != 0) {
      const u32 phase = (u32)column / (Config::phase_columns ? Config::phase_columns : 1);
      column -= phase * Config::phase_columns;
      constexpr u32 plane = Config::scatter_y * Config::scatter_x;
      at.pixel.y = pixel.y * Config::scatter_y + phase % plane / Config::scatter_x - params.top;
      at.pixel.x = pixel.x * Config::scatter_x + phase % Config::scatter_x - params.left;
      at.pixel.valid &= phase < Config::scatter_z * plane && at.pixel.y < params.scattered_height &&
                        at.pixel.x < params.scattered_width;
      if (Config::is_volume) {
        at.pixel.z = pixel.z * Config::scatter_z + phase / plane - params.front;
        at.pixel.valid &= at.pixel.z < params.scattered_depth;
      }
    }
    InOrder{claim<Outputs>(at, column)...};
    if (!at.pixel.valid) at.count = 0;
    return at;
  }

  DEVICE Extras load_extras(const Coordinates& at) const {
    Extras extras;
    InOrder{static_cast<ExtraFragment<Config, Operands>&>(extras).load(params, at)...};
    return extras;
  }

  /// Brings the extras of so many columns from `at` on into L2. The four lanes of a row call it together.
  template <int columns>
  DEVICE void ask_for_extras(const Coordinates& at) const {
    InOrder{ExtraFragment<Config, Operands>::template ask_for<columns>(params, at)...};
  }

  /// Codes are left unrounded until they are stored.
  template <class Adjust = AsLoaded>
  DEVICE void apply(float (&values)[width], const Extras& extras, const Adjust& adjust = {}) const {
#pragma unroll
    for (int i = 0; i < width; ++i) {
      values[i] =
          unrounded(epilogue(values[i], adjust(Operands::index, i,
                                               static_cast<const ExtraFragment<Config, Operands>&>(extras).element(
                                                   i, uniforms[Operands::index]))...));
    }
  }

  template <class Adjust = AsLoaded>
  DEVICE void finish(const Coordinates& at, float (&values)[width], const Extras& extras,
                     const Adjust& adjust = {}) const {
    apply(values, extras, adjust);
    TensorRef tensor = params.outputs[0];
    InOrder{select<Outputs>(tensor, at)...};
    OutputIo::store(tensor, at, values);
  }

 private:
  template <class Output>
  static DEVICE int claim(Coordinates& at, int column) {
    if (Output::index == 0 || column >= Output::first_column) {
      at.output = Output::index;
      at.channel = column - Output::first_column;
      at.count = Output::channels - at.channel;
    }
    return 0;
  }
  /// A computed index would move the parameters to local memory.
  template <class Output>
  DEVICE int select(TensorRef& tensor, const Coordinates& at) const {
    if (Output::index > 0 && at.output == Output::index) tensor = params.outputs[Output::index];
    return 0;
  }
};
