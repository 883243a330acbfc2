// The end of every implicit matrix product: the epilogue, and where its results go.
//
// Weights are packed in an order that leaves each thread with "items": 8 neighbouring channels of one pixel. So
// results go from registers straight to memory, 16 bytes at a time, whatever instruction computed them.
//
// The host defines OUTPUTS, OUTPUT_TYPE, OUTPUT_IS_VECTOR, FOR_OUTPUTS(F) with F(index, first column, channels),
// EXTRAS, FOR_EXTRAS(F) with F(index, type, is vector), FLAT, SCATTER_Y, SCATTER_X, TAP_COLUMNS, GROUP_CHANNELS
// (0 without groups), GROUP_FILTERS and `epilogue`.
#pragma once

/// Where the sum starts for the tile that starts at `column`.
DEVICE int first_channel(u32 column) { return column / GROUP_FILTERS * GROUP_CHANNELS / 8 * 8; }

/// A tensor as [image, y, x, channel]. Strides are in elements.
struct Place {
  void* base;
  i64 image, y, x, channel;
};

struct Destination {
  Place outputs[OUTPUTS];
  Place extras[EXTRAS > 0 ? EXTRAS : 1];
  /// The product's rows are the pixels of images of this size.
  Divisor width, height;
  u32 rows;
  /// A transposed convolution spreads each row over SCATTER_Y x SCATTER_X pixels, cropped to this window.
  u32 top, left, scattered_height, scattered_width;
};

struct Pixel {
  u32 image, y, x;
  bool valid;
};

DEVICE Pixel split_row(const Destination& to, u32 row) {
  Pixel pixel;
  pixel.valid = row < to.rows;
  pixel.x = to.width.peel(row);
  pixel.y = to.height.peel(row);
  pixel.image = row;
  return pixel;
}

/// Where every tensor has one pitch for all its rows, a row needs no division.
DEVICE Pixel pixel_of_row(const Destination& to, u32 row) {
  return FLAT ? Pixel{0, 0, row, row < to.rows} : split_row(to, row);
}

struct Item {
  Pixel pixel;
  int output, channel;
  /// How many of its 8 channels exist; it may be more than 8, or less than 0.
  int count;
};

DEVICE Item locate(const Destination& to, Pixel pixel, int column) {
  Item item = {pixel, 0, 0, 0};
  if (TAP_COLUMNS) {
    const u32 tap = (u32)column / (TAP_COLUMNS ? TAP_COLUMNS : 1);
    column -= tap * TAP_COLUMNS;
    item.pixel.y = pixel.y * SCATTER_Y + tap / SCATTER_X - to.top;
    item.pixel.x = pixel.x * SCATTER_X + tap % SCATTER_X - to.left;
    item.pixel.valid &=
        tap < SCATTER_Y * SCATTER_X && item.pixel.y < to.scattered_height && item.pixel.x < to.scattered_width;
  }
#define CHOOSE(index, first, channels) \
  if (index == 0 || column >= first)   \
    item.output = index, item.channel = column - first, item.count = channels - item.channel;
  FOR_OUTPUTS(CHOOSE)
#undef CHOOSE
  if (!item.pixel.valid) item.count = 0;
  return item;
}

// Only a lone output may end in part of an item, so such an item has just these channels.
#define REMAINDER(index, first, channels) +channels % 8
constexpr int TAIL = 0 FOR_OUTPUTS(REMAINDER);
#undef REMAINDER

template <class T, bool IS_VECTOR>
DEVICE T* address_of(const Place& place, const Item& item) {
  const Pixel& pixel = item.pixel;
  const i64 row = FLAT ? pixel.x * place.x : pixel.image * place.image + pixel.y * place.y + pixel.x * place.x;
  return (T*)place.base + row + (IS_VECTOR ? item.channel : item.channel * place.channel);
}

/// An item's 8 elements as they lie in memory, so that holding halves takes only 4 registers.
template <class T>
struct Words {
  uint4 quads[sizeof(T) / 2];

  DEVICE u32& word(int i) {
    return i % 4 == 0 ? quads[i / 4].x : i % 4 == 1 ? quads[i / 4].y : i % 4 == 2 ? quads[i / 4].z : quads[i / 4].w;
  }
  DEVICE float operator[](int i) {
    return sizeof(T) == 4 ? __uint_as_float(word(i)) : i % 2 ? high_half(word(i / 2)) : low_half(word(i / 2));
  }
};

template <class T, bool IS_VECTOR>
DEVICE Words<T> load_item(const Place& place, const Item& item) {
  Words<T> words = {};
  const T* at = address_of<T, IS_VECTOR>(place, item);
  if (IS_VECTOR && item.count >= 8) {
#pragma unroll
    for (int i = 0; i < sizeof(T) / 2; ++i) words.quads[i] = ((const uint4*)at)[i];
  } else if ((!IS_VECTOR || TAIL) && item.count > 0) {
#pragma unroll
    for (int i = 0; i < (IS_VECTOR ? TAIL : 8); ++i, at += IS_VECTOR ? 1 : place.channel) {
      if (TAIL && i == TAIL && item.count < 8) break;
      words.word(i * sizeof(T) / 4) |= sizeof(T) == 4 ? *(const u32*)at : (u32) * (const u16*)at << i % 2 * 16;
    }
  }
  return words;
}

template <class T, bool IS_VECTOR>
DEVICE void store_item(const Place& place, const Item& item, const float (&values)[8]) {
  T* at = address_of<T, IS_VECTOR>(place, item);
  if (IS_VECTOR && item.count >= 8) {
    Words<T> words;
#pragma unroll
    for (int i = 0; i < sizeof(T) * 2; ++i) {
      words.word(i) =
          sizeof(T) == 4 ? __float_as_uint(values[i]) : pack_halves(values[2 * i % 8], values[2 * i % 8 + 1]);
    }
#pragma unroll
    for (int i = 0; i < sizeof(T) / 2; ++i) ((uint4*)at)[i] = words.quads[i];
  } else if ((!IS_VECTOR || TAIL) && item.count > 0) {
#pragma unroll
    for (int i = 0; i < (IS_VECTOR ? TAIL : 8); ++i, at += IS_VECTOR ? 1 : place.channel) {
      if (TAIL && i == TAIL && item.count < 8) break;
      assign(*at, values[i]);
    }
  }
}

/// What the epilogue reads besides the product. It may be the very memory that the result replaces.
struct Extras {
#define DECLARE(index, type, is_vector) Words<type> extra##index;
  FOR_EXTRAS(DECLARE)
#undef DECLARE
};

DEVICE Extras load_extras(const Destination& to, const Item& item) {
  Extras extras;
#define LOAD(index, type, is_vector) extras.extra##index = load_item<type, is_vector>(to.extras[index], item);
  FOR_EXTRAS(LOAD)
#undef LOAD
  return extras;
}

DEVICE void apply_epilogue(float (&values)[8], Extras extras) {
#define ARGUMENT(index, type, is_vector) , extras.extra##index[i]
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i] = epilogue(values[i] FOR_EXTRAS(ARGUMENT));
#undef ARGUMENT
}

DEVICE void finish_item(const Destination& to, const Item& item, float (&values)[8], const Extras& extras) {
  apply_epilogue(values, extras);
  Place place = to.outputs[0];
#define CHOOSE(index, first, channels) \
  if (index > 0 && item.output == index) place = to.outputs[index];
  FOR_OUTPUTS(CHOOSE)
#undef CHOOSE
  store_item<OUTPUT_TYPE, OUTPUT_IS_VECTOR>(place, item, values);
}

// A 16-row block of sums is laid out as the tensor cores leave it. For each 32 columns a thread has 16 values,
// which are two items: one of row lane / 4 (`half` 0) and one of the row 8 below.

template <int COUNT>
DEVICE void take_item(const float (&sums)[COUNT], int group, int half, float (&values)[8]) {
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i] = sums[group * 16 + i / 2 * 4 + half * 2 + i % 2];
}

/// `bias` is that of this thread's first column.
template <int LAYERS, int COUNT>
DEVICE void start_from_bias(float (&sums)[LAYERS][COUNT], const float* bias) {
#pragma unroll
  for (int quad = 0; quad < COUNT / 8; ++quad) {
    const float4 four = __ldg((const float4*)(bias + quad / 2 * 32 + quad % 2 * 4));
#pragma unroll
    for (int block = 0; block < LAYERS; ++block) {
      float* at = &sums[block][quad * 8];
      at[0] = at[2] = four.x, at[1] = at[3] = four.y, at[4] = at[6] = four.z, at[5] = at[7] = four.w;
    }
  }
}
