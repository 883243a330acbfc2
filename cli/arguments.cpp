#include "arguments.hpp"

#include <CLI/CLI.hpp>
#include <cmath>

#include "base/fail.hpp"
#include "option_values.hpp"
#include "terminal.hpp"

namespace ferrule::cli {
namespace {

/// Adds a command's options, in the groups that commands share.
class Command {
 public:
  Command(CLI::App& program, Arguments& arguments, const char* name, void (*run)(const Arguments&), const char* help)
      : app_(program.add_subcommand(name, help)), to_(arguments) {
    app_->callback([&arguments, run] { arguments.command = run; });
  }

  CLI::App* operator->() const { return app_; }

  CLI::Option* text(const char* flag, const char* value, std::string& target, const char* help) const {
    return app_->add_option(flag, target, help)->type_name(value);
  }
  CLI::Option* parsed(const char* flag, const char* value, const char* help,
                      const std::function<void(const std::string&)>& store) const {
    return app_->add_option_function<std::string>(flag, store, help)->type_name(value);
  }
  template <class Target>
  void count(const char* flag, Target& target, int least, int most, const char* help) const {
    parsed(flag, "N", help, [flag, &target, least, most](const std::string& word) {
      target = static_cast<int>(parse_bounded(flag, word, least, most));
    });
  }
  void json() const { app_->add_flag("--json", to_.json, "Print JSON"); }

  void model() const {
    Arguments& to = to_;
    text("MODEL", "", to.model, "An ONNX, Caffe, UFF or TensorFlow model, or an engine")->required();
    text("--weights", "FILE", to.weights, "The caffemodel of a prototxt");
    app_->add_flag("--random-weights", to.random_weights, "Fill in missing weights, for timing");
    app_->add_option("--output", to.outputs, "A tensor of the model to compute; repeatable")
        ->type_name("NAME")
        ->allow_extra_args(false);
    const auto store_shapes = [&to](const std::vector<std::string>& words) {
      for (const std::string& word : words) parse_shape(word, to);
    };
    app_->add_option_function<std::vector<std::string>>("--shape", store_shapes, "An input's shape; repeatable")
        ->type_name("[NAME=]1x3x224x224")
        ->allow_extra_args(false);
    parsed("--device", "auto|cpu|cuda[:N]", "Default: auto, the GPU if one works",
           [&to](const std::string& word) { to.device = parse_device(word); });
    parsed("--precision", "TYPE", "fp32 (the default), tf32, fp16, bf16, int8 or fp8",
           [&to](const std::string& word) { to.precision = parse_precision(word); });
    count("--threads", to.threads, 1, 1024, "Default: the cores this process may use");
    count("--effort", to.effort, 0, 3, "From 0, which times no kernels, to 3. Default: 1");
    parsed(
        "--memory-limit", "MIB", "The most that the weights and working memory may take",
        [&to](const std::string& word) { to.memory_limit = parse_bounded("--memory-limit", word, 1, 1 << 30) << 20; });
    parsed("--seed", "N", "Makes the model's random numbers repeatable",
           [&to](const std::string& word) { to.seed = parse_bounded("--seed", word, 0, INT64_MAX); });
    app_->add_option("--plugin", to.plugins, "A library of custom operators; repeatable")
        ->type_name("LIB.so")
        ->allow_extra_args(false);
    app_->add_option("--keep-fp32", to.keep_fp32, "Layers that stay in FP32, by name or type, with * and ?; repeatable")
        ->type_name("PATTERN")
        ->allow_extra_args(false);
    quantisation();
  }

  void quantisation() const {
    Arguments& to = to_;
    const auto store_bound = [&to](const std::string& word) {
      to.max_error = word == "inf" ? HUGE_VAL : parse_real("--max-error", word, 100, 1e-6F);
    };
    for (CLI::Option* option : {
             app_->add_option("--calibrate", to.calibrate,
                              "Typical inputs: images, folders, videos, or arrays of many rows")
                 ->type_name("[NAME=]FILE"),
             parsed("--max-error", "E|inf", "The bound on each output's relative L2 error. Default: 0.1", store_bound),
             app_->add_option("--keep-float", to.keep_float, "Layers that are not quantised, as for --keep-fp32")
                 ->type_name("PATTERN")
                 ->allow_extra_args(false),
         }) {
      option->group("INT8 and FP8");
    }
  }

  CLI::Option* inputs(const char* help) const {
    return app_->add_option("--input", to_.inputs, help)->type_name("[NAME=]FILE");
  }

  void check_inputs() const {
    app_->add_option("--check-input", to_.check_inputs, "Sample data; layers that it overflows in FP16 stay in FP32")
        ->type_name("[NAME=]FILE");
  }

  void images() const {
    Arguments& to = to_;
    vision::Preprocessing& image = to.preprocessing;
    const auto store_mean = [&to](const std::string& word) {
      const bool is_numbers = word.find_first_not_of("0123456789.,/-+e ") == std::string::npos;
      (is_numbers ? to.preprocessing.mean : to.mean_file) = word;
    };
    for (CLI::Option* option : {
             text("--resize", "HxW|SIDE|letterbox", image.resize, "Default: stretch to the input's size"),
             text("--crop", "HxW|SIDE", image.crop, "Keep the centre. Default: the input's size"),
             text("--filter", "bilinear|bicubic|linear", image.filter, "Default: bilinear; linear is OpenCV's"),
             text("--channels", "rgb|bgr", image.channels, "The order that the model expects. Default: rgb"),
             parsed("--mean", "A[,B,C]|FILE", "Subtracted from 0..255; or a .binaryproto or .npy", store_mean),
             text("--scale", "A[,B,C]", image.scale, "Applied after the mean, as in 1/255"),
             text("--config", "FILE", to.config, "Take these from a timm or Hugging Face config"),
             text("--labels", "FILE", to.labels, "Class names: one a line, JSON, YAML or a label map"),
         }) {
      option->group("Images");
    }
  }

 private:
  CLI::App* app_;
  Arguments& to_;
};

constexpr std::int64_t largest_batch = 1 << 20;

void add_build(CLI::App& program, Arguments& to) {
  const Command command(program, to, "build", build_command, "Compile a model into an engine file");
  command.model();
  command.text("-o", "FILE", to.file, "The engine file to write")->required();
  command.check_inputs();
  command.images();
}

void add_host_decoding(const Command& command, Arguments& to) {
  command->add_flag("--host-decoding", to.decodes_on_host, "Decode JPEG and video on the host, although the GPU could");
}

void add_run(CLI::App& program, Arguments& to) {
  const Command command(program, to, "run", run_command, "Run a model on arrays or images");
  command.model();
  command.inputs("A .npy file, images, a folder of images, or videos");
  command.parsed("--batch", "N", "Images in each run",
                 [&to](const std::string& word) { to.batches = {parse_bounded("--batch", word, 1, largest_batch)}; });
  command.text("--save", "FOLDER", to.save, "Write each output as NAME.npy");
  command.text("--save-input", "FOLDER", to.save_input, "Write each input, preprocessed, as NAME.npy");
  command.text("--mask", "FILE", to.mask, "Draw a segmentation over the image or video; a folder for several");
  command.text("-o", "FILE", to.file, "Write an output that is an image; a folder for several");
  command.parsed("--range", "BLACK,WHITE", "The output's values that -o shows as these",
                 [&to](const std::string& word) {
                   const std::vector<float> ends = vision::parse_numbers(word).value_or(std::vector<float>{});
                   if (ends.size() != 2 || ends[0] == ends[1])
                     refuse(join(quote(word), " is not a value for --range"), "give two different numbers, as in 0,1");
                   to.picture_range = {ends[0], ends[1]};
                 });
  command.count("--top", to.top, 1, 1 << 30, "The number of classes to print. Default: 5");
  add_host_decoding(command, to);
  command.images();
}

void add_bench(CLI::App& program, Arguments& to) {
  const Command command(program, to, "bench", bench_command, "Time a model");
  command.model();
  command.inputs("A .npy file to use in place of random data");
  command.parsed("--batch", "1,8,64", "The batch sizes to time", [&to](const std::string& word) {
    for (const std::string_view part : vision::split(word, ',')) {
      to.batches.push_back(parse_bounded("--batch", part, 1, largest_batch));
    }
  });
  command.parsed("--seconds", "S", "How long to time each batch size. Default: 2",
                 [&to](const std::string& word) { to.seconds = parse_real("--seconds", word, 86400); });
  command->add_flag("--profile", to.profile, "Give the time of each step and each operator");
  command.json();
}

void add_inspect(CLI::App& program, Arguments& to) {
  const Command command(program, to, "inspect", inspect_command, "Describe a model or an engine");
  command.model();
  command.json();
  command
      .parsed("--html", "[FILE]", "Make a page of the fused graph, the time of each step and the arena",
              [&to](const std::string& word) { to.html = word; })
      ->expected(0, 1)
      ->excludes("--json");
}

std::vector<float> parse_anchors(const std::string& text) {
  std::vector<float> numbers = vision::parse_numbers(text).value_or(std::vector<float>{});
  if (numbers.empty() || numbers.size() % 2 != 0 || std::ranges::min(numbers) <= 0) {
    refuse(join(quote(text), " is not a value for --anchors"), "give widths and heights in pixels, as in 10,13,16,30");
  }
  return numbers;
}

vision::Size parse_frame_size(const std::string& text) {
  const std::vector<std::string_view> sides = vision::split(text, 'x');
  if (sides.size() != 2) refuse(join(quote(text), " is not a value for --raw"), "give WIDTHxHEIGHT, as in 1280x720");
  return {.height = parse_bounded("--raw", sides[1], 1, 1 << 14),
          .width = parse_bounded("--raw", sides[0], 1, 1 << 14)};
}

void parse_pixels(const std::string& text, vision::VideoOptions& to) {
  to.is_raw_full_range = text.ends_with("-full");
  const std::string name = text.substr(0, text.size() - (to.is_raw_full_range ? 5 : 0));
  if (name == "nv12") to.raw_nv12 = vision::ColourMatrix::bt601;
  if (name == "nv12-bt709") to.raw_nv12 = vision::ColourMatrix::bt709;
  if (name == "nv12-bt2020") to.raw_nv12 = vision::ColourMatrix::bt2020;
  if (to.raw_nv12 || text == "rgb24") return;
  refuse(join(quote(text), " is not a value for --pixels"),
         "give rgb24, nv12, nv12-bt709 or nv12-bt2020; add -full for the full range");
}

void add_detect(CLI::App& program, Arguments& to) {
  const Command command(program, to, "detect", detect_command, "Find objects in images or video");
  command.model();
  command.inputs("Images and folders; or videos, cameras such as /dev/video0, URLs, or -")
      ->type_name("SOURCE")
      ->required();
  command.text("-o", "FILE", to.file, "The annotated image or video; a folder for several");
  command.json();
  command.parsed("--classes", "NAME,N...", "Report only these classes, by name or number",
                 [&to](const std::string& word) {
                   for (const std::string_view part : vision::split(word, ',')) to.detector.classes.emplace_back(part);
                 });
  command.parsed("--threshold", "SCORE", "Default: 0.25 for YOLO, 0.5 for most others",
                 [&to](const std::string& word) { to.detector.threshold = parse_real("--threshold", word, 100); });
  command.parsed("--iou", "SHARE", "The overlap that suppresses a box. Default: 0.45",
                 [&to](const std::string& word) { to.detector.iou = parse_real("--iou", word, 1); });
  command.parsed("--anchors", "W,H,W,H...", "For raw YOLOv3 heads, smallest first",
                 [&to](const std::string& word) { to.detector.anchors = parse_anchors(word); });
  command
      .parsed("--boxes", "xyxy|yxyx", "The order of corners after a graph's own NMS",
              [&to](const std::string& word) { to.detector.y_first = word == "yxyx"; })
      ->check(CLI::IsMember({"xyxy", "yxyx"}).description(""));
  command.parsed("--raw", "WIDTHxHEIGHT", "The source is bare frames of this size",
                 [&to](const std::string& word) { to.video.raw_size = parse_frame_size(word); });
  command
      .parsed("--pixels", "FORMAT", "Of raw frames: rgb24, the default, or nv12[-bt709|-bt2020][-full]",
              [&to](const std::string& word) { parse_pixels(word, to.video); })
      ->needs("--raw");
  add_host_decoding(command, to);
  command.parsed("--fps", "RATE", "Of raw frames and of the video written. Default: the source's, else 25",
                 [&to](const std::string& word) { to.frame_rate = parse_real("--fps", word, 1000, 0.001F); });
  command->add_flag("--live", to.video.is_live, "Drop stale frames, as is done for cameras");
  command.parsed("--timeout", "SECONDS", "How long a camera or URL may give no frame. Default: 15",
                 [&to](const std::string& word) { to.video.timeout = parse_real("--timeout", word, 1e6, 0.1F); });
  command.parsed("--reconnect", "SECONDS", "How long to try a live source that has dropped out. Default: 30",
                 [&to](const std::string& word) { to.video.reconnect = parse_real("--reconnect", word, 1e9); });
  command.count("--batch", to.detector.batch, 1, 1024,
                "The most sources' frames in a run. Default: 16 on a GPU, else 1");
  command.images();
}

void add_compare(CLI::App& program, Arguments& to) {
  const Command command(program, to, "compare", compare_command, "Check each step against the plain reference");
  command.model();
  command.inputs("A .npy file or an image. Default: random data");
  command->add_option("--expect", to.expected, "An output's right values, in the place of the reference's")
      ->type_name("[NAME=]FILE.npy");
  command.parsed("--tolerance", "X", "Relative L2 error. Default: 1e-4 in FP32, 2e-2 in FP16, 0.1 if quantised",
                 [&to](const std::string& word) { to.tolerance = parse_real("--tolerance", word, 1e6); });
  command.check_inputs();
  command.images();
}

void add_serve(CLI::App& program, Arguments& to) {
  const Command command(program, to, "serve", serve_command, "Answer HTTP requests in KServe's v2 protocol");
  Serving& serving = to.serving;
  command.model();
  command->add_option("MORE", serving.more_models, "Other models. Any may be a Triton model repository")->type_name("");
  command.text("--host", "ADDRESS", serving.host, "Default: 127.0.0.1, this machine alone; 0.0.0.0 is for all");
  command.count("--port", serving.port, 0, 65535, "Default: 8000; 0 takes a free one");
  command.parsed("--batch", "N", "The most rows that requests are joined into. Default: 64",
                 [&to](const std::string& word) { to.batches = {parse_bounded("--batch", word, 1, largest_batch)}; });
  command.count("--queue", serving.queue, 1, 1 << 20, "The requests that may wait for each model. Default: 256");
  command.count("--max-body", serving.body_mebibytes, 1, 1 << 20, "The largest request, in MiB. Default: 64");
  command.count("--timeout", serving.timeout_seconds, 1, 86400, "The seconds that a slow client gets. Default: 60");
}

void add_cache(CLI::App& program, Arguments& to) {
  const Command command(program, to, "cache", cache_command, "Manage the compiled GPU kernels");
  command->require_subcommand(1);
  const auto add = [&](const char* name, const char* help) {
    return command->add_subcommand(name, help)->callback([&to, name] { to.cache_action = name; });
  };
  add("show", "Say where the cache is and what it holds");
  add("clear", "Empty it");
  add("export", "Write its kernels to one file")->add_option("FILE", to.file)->required();
  add("import", "Add the kernels of an exported file")->add_option("FILE", to.file)->required();
}

[[noreturn]] void refuse_line(const CLI::App& program, const CLI::ParseError& error, const char* first_word) {
  if (!program.get_subcommands().empty()) {
    refuse(error.what(), join("`ferrule ", program.get_subcommands()[0]->get_name(), " --help` lists what it takes"));
  }
  std::vector<std::string> names;
  for (const CLI::App* command : program.get_subcommands({})) names.push_back(command->get_name());
  refuse(first_word == nullptr ? "no command was given" : join(quote(first_word), " is not a command"),
         join("the commands are ", quote_all(names), "; `ferrule --help` describes them"));
}

}  // namespace

Arguments parse_arguments(int count, const char* const* words) {
  Arguments arguments;
  CLI::App program("Ferrule compiles a trained neural network and runs it on an NVIDIA GPU or a CPU.", "ferrule");
  program.set_version_flag("--version", "ferrule " FERRULE_VERSION);
  program.require_subcommand(1);
  program.get_formatter()->column_width(36);
  for (const auto add : {add_build, add_run, add_bench, add_inspect, add_compare, add_detect, add_serve, add_cache})
    add(program, arguments);
  try {
    program.parse(count, words);
  } catch (const CLI::CallForVersion& version) {
    print(version.what());
    return {};
  } catch (const CLI::Success&) {
    print(program.help());
    return {};
  } catch (const CLI::ParseError& error) {
    refuse_line(program, error, count > 1 ? words[1] : nullptr);
  }
  vision::parse_settings(arguments.preprocessing);
  if (!arguments.more_shapes.empty() && arguments.command != build_command) {
    const std::string& name = arguments.more_shapes[0].begin()->first;
    refuse(join("--shape is given twice for ", name.empty() ? "the same input" : quote(name)),
           "give it once for each input, as NAME=1x3x224x224; only build takes several sizes");
  }
  if (!arguments.ranges.empty() && arguments.command != bench_command)
    refuse("only bench takes a range in --shape", "give one usual size; the engine runs at the others too");
  if (!arguments.ranges.empty() && !arguments.batches.empty())
    refuse("--batch does not go with a range in --shape", "put the batch in the shape, as in 1..8x8..256");
  return arguments;
}

}  // namespace ferrule::cli
