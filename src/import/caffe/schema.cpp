#include "import/caffe/schema.hpp"

#include <algorithm>
#include <map>
#include <sstream>

#include "base/fail.hpp"
#include "import/spelling.hpp"

namespace ferrule::caffe {
namespace {

using Names = std::vector<std::string>;

/// Each block's fields: those that the importer reads, and those that cannot change inference.
constexpr auto blocks = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"net",
     "name input input_shape input_dim force_backward state debug_info layer layers engine reduce_buckets "
     "default_forward_type default_backward_type default_forward_math default_backward_math "
     "default_conv_algos_override "
     "default_cudnn_math_override global_grad_scale global_grad_scale_adaptive eltwise_mem_sharing mem_param"},
    {"layer",
     "name type bottom top phase loss_weight param blobs propagate_down include exclude engine blobs_lr weight_decay "
     "blob_share_mode layer forward_type backward_type forward_math backward_math debug cudnn_math_override"},
    {"state", "phase level stage"},
    {"include", "phase min_level max_level stage not_stage"},
    {"param", "name share_mode lr_mult decay_mult"},
    {"blobs", "shape data diff double_data double_diff num channels height width"},
    {"shape", "dim"},
    {"filler", "type value min max mean std sparse variance_norm"},
    {"argmax_param", "out_max_val top_k axis"},
    {"batch_norm_param", "use_global_stats moving_average_fraction eps scale_filler bias_filler scale_bias engine"},
    {"bias_param", "axis num_axes filler"},
    {"bn_param", "scale_filler shift_filler slope_filler bias_filler bn_mode eps momentum frozen engine"},
    {"clip_param", "min max"},
    {"concat_param", "axis concat_dim"},
    {"convolution_param",
     "num_output bias_term pad kernel_size stride dilation pad_h pad_w kernel_h kernel_w stride_h stride_w dilation_h "
     "dilation_w group weight_filler bias_filler engine axis force_nd_im2col cudnn_convolution_algo_seeker "
     "conv_algos_override cudnn_math_override"},
    {"crop_param", "axis offset"},
    {"detection_output_param",
     "num_classes share_location background_label_id nms_param save_output_param code_type variance_encoded_in_target "
     "keep_top_k confidence_threshold visualize visualize_threshold save_file normalized_bbox clip"},
    {"dropout_param", "dropout_ratio scale_train engine random_seed"},
    {"dummy_data_param", "data_filler shape num channels height width"},
    {"eltwise_param", "operation coeff stable_prod_grad engine"},
    {"elu_param", "alpha"},
    {"embed_param", "num_output input_dim bias_term weight_filler bias_filler"},
    {"exp_param", "base scale shift"},
    {"flatten_param", "axis end_axis"},
    {"inner_product_param", "num_output bias_term weight_filler bias_filler axis transpose engine"},
    {"input_param", "shape"},
    {"interp_param", "height width zoom_factor shrink_factor pad_beg pad_end"},
    {"log_param", "base scale shift"},
    {"lrn_param", "local_size alpha beta norm_region k engine"},
    {"memory_data_param", "batch_size channels height width"},
    {"mvn_param", "normalize_variance across_channels eps"},
    {"nms_param", "nms_threshold top_k eta"},
    {"norm_param", "across_spatial scale_filler channel_shared eps"},
    {"parameter_param", "shape"},
    {"permute_param", "order"},
    {"pooling_param",
     "pool pad pad_h pad_w kernel_size kernel_h kernel_w stride stride_h stride_w engine global_pooling round_mode "
     "torch_pooling ceil_mode"},
    {"power_param", "power scale shift"},
    {"prelu_param", "filler channel_shared"},
    {"prior_box_param",
     "min_size max_size aspect_ratio flip clip variance img_size img_h img_w step step_h step_w offset"},
    {"python_param", "module layer param_str share_in_parallel"},
    {"recurrent_param", "num_output weight_filler bias_filler debug_info expose_hidden"},
    {"reduction_param", "operation axis coeff"},
    {"relu_param", "negative_slope engine"},
    {"reshape_param", "shape axis num_axes"},
    {"scale_param", "axis num_axes filler bias_term bias_filler"},
    {"shuffle_channel_param", "group"},
    {"sigmoid_param", "engine"},
    {"slice_param", "axis slice_point slice_dim"},
    {"softmax_param", "engine axis"},
    {"spp_param", "pyramid_height pool engine"},
    {"swish_param", "beta"},
    {"tanh_param", "engine"},
    {"threshold_param", "threshold"},
    {"tile_param", "axis tiles"},
    {"transform_param", "scale mirror crop_size mean_file mean_value force_color force_gray"},
    {"upsample_param", "scale scale_h scale_w pad_out_h pad_out_w upsample_h upsample_w stride"},
});

/// Null for a block whose fields do not matter.
const Names* fields_of(std::string_view block) {
  static const auto table = [] {
    std::map<std::string_view, Names> all;
    for (const auto& [name, fields] : blocks) {
      std::istringstream words{std::string(fields)};
      for (std::string word; words >> word;) all[name].push_back(word);
    }
    return all;
  }();
  if (block == "layers") block = "layer";
  if (block == "exclude") block = "include";
  if (block == "input_shape") block = "shape";
  if (block.ends_with("_filler")) block = "filler";
  const auto found = table.find(block);
  return found != table.end() ? &found->second : nullptr;
}

bool is_among(const TextField& field, const Names& known) {
  return std::ranges::find(known, field.name) != known.end();
}

[[noreturn]] void refuse_field(const TextField& field, std::string_view owner,
                               const std::optional<std::string>& meant) {
  field.refuse(join(owner, " has no field ", quote(field.name)),
               meant ? join("did you mean ", quote(*meant), "?")
                     : "it may be a fork's, and change the results; delete it if it serves only for training");
}

void check_parameters(const TextField& block) {  // NOLINT(misc-no-recursion): the parser bounds the depth.
  const Names* known = fields_of(block.name);
  if (known == nullptr) return;
  for (const TextField& field : block.fields) {
    if (!is_among(field, *known)) refuse_field(field, quote(block.name), resembling(field.name, *known));
    check_parameters(field);
  }
}

bool is_block(const TextField& field) { return field.name.ends_with("_param"); }

}  // namespace

FieldChecker::FieldChecker(const TextField& net) {
  const Names& of_layers = *fields_of("layer");
  for (const TextField& field : net.fields) {
    if (!is_among(field, *fields_of("net"))) check_foreign(field, "a network", *fields_of("net"));
    if (field.name == "state" || field.name == "input_shape") check_parameters(field);
    if (field.name != "layer" && field.name != "layers") continue;
    for (const TextField& inner : field.fields) {
      const bool is_known = is_among(inner, of_layers);
      if (!is_known && !is_block(inner)) check_foreign(inner, "a layer", of_layers);
      if (is_known && inner.name != "layer") check_parameters(inner);
    }
  }
}

void FieldChecker::check_layer(const TextField& layer, std::string_view own) {
  const Names* parameters = fields_of(own);
  const auto is_parameter = [&](const TextField& field) {
    return parameters != nullptr && is_among(field, *parameters);
  };
  for (const TextField& field : layer.fields) {
    if (field.name == own) check_parameters(field);
    if (is_among(field, *fields_of("layer")) || (is_block(field) && fields_of(field.name) != nullptr)) continue;
    // Such as a `stride` that has slipped out of its block, or `conv_param` for `convolution_param`.
    if (is_parameter(field)) field.refuse(join("a layer has no field ", quote(field.name)), join("move it into ", own));
    const bool stands_in =
        !own.empty() && !layer.has(own) &&
        (std::ranges::any_of(field.fields, is_parameter) || resembling(field.name, Names{std::string(own)}));
    if (stands_in) refuse_field(field, "a layer", std::string(own));
    check_foreign(field, "a layer", {});
  }
}

void FieldChecker::check_foreign(const TextField& field, std::string_view owner, const Names& known) {
  // Comparing names is slow, so a file full of strange ones has only the first few looked at.
  constexpr std::size_t most_foreign = 64;
  if (foreign_.size() == most_foreign || !foreign_.insert(field.name).second) return;
  if (const auto meant = resembling(field.name, known)) refuse_field(field, owner, meant);
}

void FieldChecker::warn(const Log& log) const {
  if (!log || foreign_.empty()) return;
  const Names names(foreign_.begin(), foreign_.end());
  log(Severity::warning, join("skipped fields that Caffe does not have: ", quote_all(names)));
}

}  // namespace ferrule::caffe
