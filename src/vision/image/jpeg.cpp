#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

#include "base/fail.hpp"
#include "vision/image/codecs.hpp"

// These need <cstdio> first, and jerror.h needs jpeglib.h.
#include <jpeglib.h>
//
#include <jerror.h>

namespace ferrule::vision {
namespace {

/// libjpeg leaves a failed call by longjmp, which `attempt` turns into an exception.
struct Errors : jpeg_error_mgr {
  Errors() : jpeg_error_mgr{} {
    jpeg_std_error(this);
    error_exit = leave;
    emit_message = [](j_common_ptr codec, int level) {
      // libjpeg would go on, and make up the pixels that it lacks.
      const int code = codec->err->msg_code;
      const bool lost = code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE;
      if (level < 0 && (lost || code == JWRN_MUST_RESYNC)) leave(codec);
    };
  }

  static void leave(j_common_ptr codec) {
    auto* self = static_cast<Errors*>(codec->err);
    self->format_message(codec, self->text.data());
    std::longjmp(self->landing, 1);
  }

  /// `calls` must hold nothing that has a destructor.
  template <class Calls>
  void attempt(const Calls& calls) {
    if (setjmp(landing) != 0) refuse_image("JPEG", text.data());
    calls();
  }

  std::jmp_buf landing{};
  std::array<char, JMSG_LENGTH_MAX> text{};
};

unsigned orientation_of(const jpeg_decompress_struct& codec) {
  constexpr std::string_view prefix("Exif\0\0", 6);
  for (const jpeg_marker_struct* marker = codec.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(prefix)) return exif_orientation(data);
  }
  return 1;
}

/// Adobe's files store each ink inverted.
Pixels from_inks(const Pixels& inks, bool inverted) {
  Pixels result(inks.height, inks.width, 3);
  const std::uint8_t* source = inks.row(0);
  std::uint8_t* target = result.row(0);
  const auto light = [&](int value) { return inverted ? value : 255 - value; };
  for (std::int64_t i = 0; i < inks.height * inks.width; ++i, source += 4) {
    for (int c = 0; c < 3; ++c) *target++ = (light(source[c]) * light(source[3]) + 127) / 255;
  }
  return result;
}

/// A file whose header has been read.
struct Reader {
  explicit Reader(std::string_view bytes) {
    codec.err = &errors;
    errors.attempt([&] {
      jpeg_create_decompress(&codec);
      jpeg_mem_src(&codec, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
      jpeg_save_markers(&codec, JPEG_APP0 + 1, 0xffff);
      jpeg_read_header(&codec, TRUE);
    });
  }

  Errors errors;
  jpeg_decompress_struct codec{};
  std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner{&codec, jpeg_destroy_decompress};
};

bool has_plain_format(const jpeg_decompress_struct& codec) {
  const std::span components(codec.comp_info, codec.num_components);
  const auto has_tables = [&](const jpeg_component_info& part) {
    return part.dc_tbl_no < 2 && part.ac_tbl_no < 2 && codec.dc_huff_tbl_ptrs[part.dc_tbl_no] != nullptr &&
           codec.ac_huff_tbl_ptrs[part.ac_tbl_no] != nullptr;
  };
  const auto has_plain_sampling = [&](const jpeg_component_info& part) {
    return std::max(part.h_samp_factor, part.v_samp_factor) <= (part.component_index == 0 ? 2 : 1);
  };
  constexpr JDIMENSION longest_side = 16384;
  return (codec.jpeg_color_space == JCS_YCbCr || codec.jpeg_color_space == JCS_GRAYSCALE) &&
         codec.data_precision == 8 && codec.progressive_mode == FALSE && codec.arith_code == FALSE &&
         codec.comps_in_scan == codec.num_components &&
         std::max(codec.image_width, codec.image_height) <= longest_side &&
         std::ranges::all_of(components, has_tables) && std::ranges::all_of(components, has_plain_sampling);
}

/// Hardware makes up the pixels that a damaged file lacks, and does not say so. At an eighth of the size and in grey,
/// libjpeg does little but follow the codes.
void check_coded_data(Reader& reader) {
  jpeg_decompress_struct& codec = reader.codec;
  codec.scale_denom = 8;
  codec.out_color_space = JCS_GRAYSCALE;
  std::vector<JSAMPLE> pixels(codec.image_width);
  reader.errors.attempt([&] {
    jpeg_start_decompress(&codec);
    JSAMPROW row = pixels.data();
    while (codec.output_scanline < codec.output_height) jpeg_read_scanlines(&codec, &row, 1);
  });
}

}  // namespace

std::optional<JpegHeader> plain_jpeg_header(std::string_view bytes) {
  try {
    Reader reader(bytes);
    const jpeg_decompress_struct& codec = reader.codec;
    if (!has_plain_format(codec)) return std::nullopt;
    check_coded_data(reader);
    return JpegHeader{{codec.image_height, codec.image_width}, codec.num_components, orientation_of(codec)};
  } catch (const Exception&) {
    // decode_jpeg says what is wrong.
    return std::nullopt;
  }
}

Decoded decode_jpeg(std::string_view bytes) {
  Reader reader(bytes);
  jpeg_decompress_struct& codec = reader.codec;
  if (codec.out_color_space == JCS_UNKNOWN) refuse_image("JPEG", join("it has ", codec.num_components, " channels"));
  Decoded result{Pixels(codec.image_height, codec.image_width, codec.num_components), orientation_of(codec)};
  reader.errors.attempt([&] {
    jpeg_start_decompress(&codec);
    while (codec.output_scanline < codec.output_height) {
      JSAMPROW row = result.pixels.row(codec.output_scanline);
      jpeg_read_scanlines(&codec, &row, 1);
    }
  });
  if (codec.out_color_space == JCS_CMYK) result.pixels = from_inks(result.pixels, codec.saw_Adobe_marker != 0);
  return result;
}

std::string encode_jpeg(const Pixels& image) {
  Errors errors;
  jpeg_compress_struct codec{};
  codec.err = &errors;
  const std::unique_ptr<jpeg_compress_struct, void (*)(j_compress_ptr)> owner(&codec, jpeg_destroy_compress);
  unsigned char* data = nullptr;
  unsigned long size = 0;
  errors.attempt([&] {
    jpeg_create_compress(&codec);
    codec.image_width = static_cast<JDIMENSION>(image.width);
    codec.image_height = static_cast<JDIMENSION>(image.height);
    codec.input_components = static_cast<int>(image.channels);
    codec.in_color_space = image.channels == 3 ? JCS_RGB : JCS_GRAYSCALE;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, 92, TRUE);
    jpeg_mem_dest(&codec, &data, &size);
    jpeg_start_compress(&codec, TRUE);
    for (std::int64_t y = 0; y < image.height; ++y) {
      JSAMPROW row = image.row(y);
      jpeg_write_scanlines(&codec, &row, 1);
    }
    jpeg_finish_compress(&codec);
  });
  const std::unique_ptr<void, void (*)(void*)> buffer(data, std::free);
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace ferrule::vision
