// The command line, parsed. docs/cli.md is its manual.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ferrule/detector.hpp"
#include "ranges.hpp"
#include "vision/video/video.hpp"

namespace ferrule::cli {

struct Serving {
  std::vector<std::string> more_models;
  std::string host = "127.0.0.1";
  int port = 8000;
  int queue = 256;
  int body_mebibytes = 64;
  int timeout_seconds = 60;
};

struct Arguments {
  void (*command)(const Arguments&) = nullptr;

  std::string model;
  std::string weights;
  bool random_weights = false;
  std::vector<std::string> outputs;
  /// The empty name means the only input.
  Shapes shapes;
  std::vector<Shapes> more_shapes;

  std::optional<std::string> device;
  std::optional<Precision> precision;
  std::optional<int> effort;
  int threads = 0;
  /// In bytes; 0 means no limit.
  std::int64_t memory_limit = 0;
  std::optional<std::uint64_t> seed;
  std::vector<std::string> plugins;
  std::vector<std::string> keep_fp32;
  /// Each is `[NAME=]FILE`.
  std::vector<std::string> check_inputs;
  std::vector<std::string> calibrate;
  std::optional<double> max_error;
  std::vector<std::string> keep_float;
  std::vector<std::string> expected;
  std::optional<double> tolerance;

  /// Each is `[NAME=]FILE`.
  std::vector<std::string> inputs;
  std::vector<std::int64_t> batches;
  /// Its mean is empty where `mean_file` is not.
  vision::Preprocessing preprocessing;
  std::string mean_file;
  std::string config;
  std::string labels;

  /// What `-o` names, or the file of a `cache` action.
  std::string file;
  bool json = false;

  std::string save;
  std::string save_input;
  std::string mask;
  /// The output's values that `run -o` shows as black and as white.
  std::optional<std::array<float, 2>> picture_range;
  std::optional<int> top;

  /// `shapes` holds their middles. The empty name means the only input.
  Ranges ranges;
  double seconds = 2;
  bool profile = false;

  /// Empty for standard output.
  std::optional<std::string> html;

  vision::DetectorOptions detector;
  vision::VideoOptions video;
  std::optional<double> frame_rate;
  bool decodes_on_host = false;

  Serving serving;

  std::string cache_action;
};

/// A comparison has failed, and has said so itself.
struct Mismatch : std::exception {};

/// Gives no command after it has printed help or the version. Throws ErrorCode::invalid_argument for a wrong line.
Arguments parse_arguments(int count, const char* const* words);

void build_command(const Arguments& arguments);
void run_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);
void inspect_command(const Arguments& arguments);
void compare_command(const Arguments& arguments);
void detect_command(const Arguments& arguments);
void serve_command(const Arguments& arguments);
void cache_command(const Arguments& arguments);

}  // namespace ferrule::cli
