// Every layer, its properties and the calls that add it. The C++ classes, the Python classes and the defaults with
// which layers are lowered all follow from these tables.
#pragma once

// LAYER(class, base class, kind, LayerType, properties)
// P(name in C++, type, name in Python, default)    A `_nd` at the end of a name is the same property.
// T(name in C++, name in Python, position)         An optional input.
//
// A default is a number, an enumerator or one of these:
//   none             there is none
//   ones, zeros      for each axis of the window
//   in_order         the permutation that moves nothing
//   channels         the third axis from the end, or else 0; `channels_bit` is that as a mask
//   scale_channels   the same, but never an explicit batch
//   of_activation    as in the ONNX operator of that name, since TensorRT states none
// clang-format off
#define FERRULE_WINDOW_PROPERTIES(P)                                                                                   \
  P(Stride, DimsHW, stride, ones)                          P(StrideNd, Dims, stride_nd, ones)                          \
  P(Padding, DimsHW, padding, zeros)                       P(PaddingNd, Dims, padding_nd, zeros)                       \
  P(PrePadding, Dims, pre_padding, zeros)                  P(PostPadding, Dims, post_padding, zeros)                   \
  P(PaddingMode, PaddingMode, padding_mode, kEXPLICIT_ROUND_DOWN)

#define FERRULE_FILTER_PROPERTIES(P)                                                                                   \
  FERRULE_WINDOW_PROPERTIES(P)                                                                                         \
  P(KernelSize, DimsHW, kernel_size, none)                 P(KernelSizeNd, Dims, kernel_size_nd, none)                 \
  P(Dilation, DimsHW, dilation, ones)                      P(DilationNd, Dims, dilation_nd, ones)                      \
  P(NbOutputMaps, Extent, num_output_maps, none)           P(NbGroups, Extent, num_groups, 1)                          \
  P(KernelWeights, Weights, kernel, none)                  P(BiasWeights, Weights, bias, none)

#define FERRULE_TENSORRT_LAYERS(LAYER, P, T)                                                                           \
  LAYER(IActivationLayer, ILayer, activation, kACTIVATION, P(ActivationType, ActivationType, type, none)               \
        P(Alpha, float, alpha, of_activation) P(Beta, float, beta, of_activation))                                     \
  LAYER(IAssertionLayer, ILayer, assertion, kASSERTION, P(Message, Text, message, none))                               \
  LAYER(IAttention, IAttentionOutputLayer, attention, kATTENTION_OUTPUT,                                               \
        P(NormalizationOperation, AttentionNormalizationOp, norm_op, kSOFTMAX) P(Causal, bool, causal, 0)              \
        P(CausalKind, CausalMaskKind, causal_kind, kNONE) P(Decomposable, bool, decomposable, 0)                       \
        P(QueryForm, AttentionIOForm, query_form, kPADDED_BHND)                                                        \
        P(KeyValueForm, AttentionIOForm, key_value_form, kPADDED_BHND)                                                 \
        P(NormalizationQuantizeToType, DataType, normalization_quantize_to_type, kFP8)                                 \
        T(Mask, mask, 3) T(NormalizationQuantizeScale, normalization_quantize_scale, 4)                                \
        T(QueryLengths, query_lengths, 5) T(KeyValueLengths, key_value_lengths, 6))                                    \
  LAYER(ICastLayer, ILayer, cast, kCAST, P(ToType, DataType, to_type, none))                                           \
  LAYER(IConcatenationLayer, ILayer, concatenation, kCONCATENATION, P(Axis, int32_t, axis, channels))                  \
  LAYER(IConditionLayer, IIfConditionalBoundaryLayer, condition, kCONDITION, )                                         \
  LAYER(IConstantLayer, ILayer, constant, kCONSTANT, P(Dimensions, Dims, shape, none)                                  \
        P(Weights, Weights, weights, none))                                                                            \
  LAYER(IConvolutionLayer, ILayer, convolution, kCONVOLUTION, FERRULE_FILTER_PROPERTIES(P))                            \
  LAYER(ICumulativeLayer, ILayer, cumulative, kCUMULATIVE, P(Operation, CumulativeOperation, op, kSUM)                 \
        P(Exclusive, bool, exclusive, 0) P(Reverse, bool, reverse, 0))                                                 \
  LAYER(IDeconvolutionLayer, ILayer, deconvolution, kDECONVOLUTION, FERRULE_FILTER_PROPERTIES(P))                      \
  LAYER(IDequantizeLayer, ILayer, dequantize, kDEQUANTIZE, P(Axis, int32_t, axis, -1)                                  \
        P(BlockShape, Dims, block_shape, none) P(ToType, DataType, to_type, kFLOAT))                                   \
  LAYER(IDistCollectiveLayer, ILayer, dist_collective, kDIST_COLLECTIVE, )                                             \
  LAYER(IDynamicQuantizeLayer, ILayer, dynamic_quantize, kDYNAMIC_QUANTIZE, P(Axis, int32_t, axis, -1)                 \
        P(BlockSize, int32_t, block_size, none) P(BlockShape, Dims, block_shape, none)                                 \
        P(ToType, DataType, to_type, kFP4) P(ScaleType, DataType, scale_type, kFP8))                                   \
  LAYER(IEinsumLayer, ILayer, einsum, kEINSUM, P(Equation, Text, equation, none))                                      \
  LAYER(IElementWiseLayer, ILayer, elementwise, kELEMENTWISE, P(Operation, ElementWiseOperation, op, none))            \
  LAYER(IFillLayer, detail::FillLayer, fill, kFILL, P(Dimensions, Dims, shape, none)                                   \
        P(Operation, FillOperation, operation, none) P(Alpha, double, alpha, 0) P(Beta, double, beta, 1)               \
        P(ToType, DataType, to_type, kFLOAT))                                                                          \
  LAYER(IFullyConnectedLayer, ILayer, fully_connected, kFULLY_CONNECTED,                                               \
        P(NbOutputChannels, int32_t, num_output_channels, none) P(KernelWeights, Weights, kernel, none)                \
        P(BiasWeights, Weights, bias, none))                                                                           \
  LAYER(IGatherLayer, ILayer, gather, kGATHER, P(GatherAxis, int32_t, axis, 0) P(Mode, GatherMode, mode, kDEFAULT)     \
        P(NbElementWiseDims, int32_t, num_elementwise_dims, 0))                                                        \
  LAYER(IGridSampleLayer, ILayer, grid_sample, kGRID_SAMPLE, P(AlignCorners, bool, align_corners, 0)                   \
        P(InterpolationMode, InterpolationMode, interpolation_mode, kLINEAR)                                           \
        P(SampleMode, SampleMode, sample_mode, kFILL))                                                                 \
  LAYER(IIdentityLayer, ILayer, identity, kIDENTITY, )                                                                 \
  LAYER(IIfConditionalInputLayer, IIfConditionalBoundaryLayer, conditional_input, kCONDITIONAL_INPUT, )                \
  LAYER(IIfConditionalOutputLayer, IIfConditionalBoundaryLayer, conditional_output, kCONDITIONAL_OUTPUT, )             \
  LAYER(IIteratorLayer, ILoopBoundaryLayer, iterator, kITERATOR, P(Axis, int32_t, axis, 0)                             \
        P(Reverse, bool, reverse, 0))                                                                                  \
  LAYER(IKVCacheUpdateLayer, ILayer, kv_cache_update, kKVCACHE_UPDATE, P(CacheMode, KVCacheMode, cache_mode, kLINEAR)  \
        P(UpdateForm, AttentionIOForm, update_form, kPADDED_BHND) T(UpdateLengths, update_lengths, 3))                 \
  LAYER(ILoopOutputLayer, ILoopBoundaryLayer, loop_output, kLOOP_OUTPUT, P(LoopOutput, LoopOutput, kind, none)         \
        P(Axis, int32_t, axis, 0))                                                                                     \
  LAYER(ILRNLayer, ILayer, lrn, kLRN, P(WindowSize, Extent, window_size, none) P(Alpha, float, alpha, none)            \
        P(Beta, float, beta, none) P(K, float, k, none))                                                               \
  LAYER(IMatrixMultiplyLayer, detail::MatrixLayer, matrix_multiply, kMATRIX_MULTIPLY,                                  \
        P(FirstOperation, MatrixOperation, op0, kNONE) P(SecondOperation, MatrixOperation, op1, kNONE))                \
  LAYER(IMoELayer, detail::ExpertsLayer, moe, kMOE, P(ActivationType, MoEActType, activation_type, kNONE)              \
        P(SwigluParamLimit, float, swiglu_param_limit, inf) P(SwigluParamAlpha, float, swiglu_param_alpha, 1)          \
        P(SwigluParamBeta, float, swiglu_param_beta, 0))                                                               \
  LAYER(INMSLayer, ILayer, nms, kNMS, P(BoundingBoxFormat, BoundingBoxFormat, bounding_box_format, kCORNER_PAIRS)      \
        P(TopKBoxLimit, int32_t, topk_box_limit, 5000) P(IndicesType, DataType, indices_type, kINT32))                 \
  LAYER(INonZeroLayer, ILayer, non_zero, kNON_ZERO, P(IndicesType, DataType, indices_type, kINT32))                    \
  LAYER(INormalizationLayer, detail::NormalizationLayer, normalization, kNORMALIZATION, P(Axes, uint32_t, axes, none)  \
        P(Epsilon, float, epsilon, 1e-5) P(NbGroups, Extent, num_groups, 1) P(V2, bool, is_v2, 0)                      \
        P(ComputePrecision, DataType, compute_precision, kFLOAT))                                                      \
  LAYER(IOneHotLayer, ILayer, one_hot, kONE_HOT, P(Axis, int32_t, axis, none))                                         \
  LAYER(IPaddingLayer, ILayer, padding, kPADDING, P(PrePadding, DimsHW, pre_padding, none)                             \
        P(PrePaddingNd, Dims, pre_padding_nd, none) P(PostPadding, DimsHW, post_padding, none)                         \
        P(PostPaddingNd, Dims, post_padding_nd, none))                                                                 \
  LAYER(IParametricReLULayer, ILayer, parametric_relu, kPARAMETRIC_RELU, )                                             \
  LAYER(IPluginLayer, detail::PluginLayer<IPlugin>, plugin, kPLUGIN, )                                                 \
  LAYER(IPluginV2Layer, detail::PluginLayer<IPluginV2>, plugin_v2, kPLUGIN_V2, )                                       \
  LAYER(IPluginV3Layer, detail::PluginLayer<IPluginV3>, plugin_v3, kPLUGIN_V3, )                                       \
  LAYER(IPoolingLayer, ILayer, pooling, kPOOLING, FERRULE_WINDOW_PROPERTIES(P) P(PoolingType, PoolingType, type, none) \
        P(WindowSize, DimsHW, window_size, none) P(WindowSizeNd, Dims, window_size_nd, none)                           \
        P(BlendFactor, float, blend_factor, 0) P(AverageCountExcludesPadding, bool, average_count_excludes_padding, 1))\
  LAYER(IQuantizeLayer, ILayer, quantize, kQUANTIZE, P(Axis, int32_t, axis, -1) P(BlockShape, Dims, block_shape, none) \
        P(ToType, DataType, to_type, kINT8))                                                                           \
  LAYER(IRaggedSoftMaxLayer, ILayer, ragged_softmax, kRAGGED_SOFTMAX, )                                                \
  LAYER(IRecurrenceLayer, ILoopBoundaryLayer, recurrence, kRECURRENCE, )                                               \
  LAYER(IReduceLayer, ILayer, reduce, kREDUCE, P(Operation, ReduceOperation, op, none)                                 \
        P(ReduceAxes, uint32_t, axes, none) P(KeepDimensions, bool, keep_dims, none))                                  \
  LAYER(IResizeLayer, detail::ResizeLayer, resize, kRESIZE, P(OutputDimensions, Dims, shape, none)                     \
        P(ScaleList, Scales, scales, none) P(ResizeMode, InterpolationMode, resize_mode, kNEAREST)                     \
        P(CoordinateTransformation, ResizeCoordinateTransformation, coordinate_transformation, kASYMMETRIC)            \
        P(AlignCorners, bool, align_corners, 0) P(NearestRounding, ResizeRoundMode, nearest_rounding, kFLOOR)          \
        P(SelectorForSinglePixel, ResizeSelector, selector_for_single_pixel, kFORMULA)                                 \
        P(CubicCoeff, float, cubic_coeff, -0.75) P(ExcludeOutside, bool, exclude_outside, 0))                          \
  LAYER(IReverseSequenceLayer, ILayer, reverse_sequence, kREVERSE_SEQUENCE, P(BatchAxis, int32_t, batch_axis, 1)       \
        P(SequenceAxis, int32_t, sequence_axis, 0))                                                                    \
  LAYER(IRNNv2Layer, detail::GatedLayer, rnn_v2, kRNN_V2, P(LayerCount, int32_t, num_layers, none)                     \
        P(HiddenSize, int32_t, hidden_size, none) P(MaxSeqLength, int32_t, max_seq_length, none)                       \
        P(Operation, RNNOperation, op, none) P(InputMode, RNNInputMode, input_mode, kLINEAR)                           \
        P(Direction, RNNDirection, direction, kUNIDIRECTION) T(HiddenState, hidden_state, 1)                           \
        T(CellState, cell_state, 2) T(SequenceLengths, seq_lengths, 3))                                                \
  LAYER(IRotaryEmbeddingLayer, ILayer, rotary_embedding, kROTARY_EMBEDDING, P(Interleaved, bool, interleaved, 0)       \
        P(RotaryEmbeddingDim, int32_t, rotary_embedding_dim, 0))                                                       \
  LAYER(IScaleLayer, ILayer, scale, kSCALE, P(Mode, ScaleMode, mode, none) P(Shift, Weights, shift, none)              \
        P(Scale, Weights, scale, none) P(Power, Weights, power, none)                                                  \
        P(ChannelAxis, int32_t, channel_axis, scale_channels))                                                         \
  LAYER(IScatterLayer, ILayer, scatter, kSCATTER, P(Mode, ScatterMode, mode, none) P(Axis, int32_t, axis, 0))          \
  LAYER(ISelectLayer, ILayer, select, kSELECT, )                                                                       \
  LAYER(IShapeLayer, ILayer, shape, kSHAPE, )                                                                          \
  LAYER(IShuffleLayer, ILayer, shuffle, kSHUFFLE, P(FirstTranspose, Permutation, first_transpose, in_order)            \
        P(ReshapeDimensions, Dims, reshape_dims, none) P(SecondTranspose, Permutation, second_transpose, in_order)     \
        P(ZeroIsPlaceholder, bool, zero_is_placeholder, 1))                                                            \
  LAYER(ISliceLayer, ILayer, slice, kSLICE, P(Start, Dims, start, none) P(Size, Dims, shape, none)                     \
        P(Stride, Dims, stride, none) P(Mode, SampleMode, mode, kSTRICT_BOUNDS) P(Axes, Dims, axes, none))             \
  LAYER(ISoftMaxLayer, ILayer, softmax, kSOFTMAX, P(Axes, uint32_t, axes, channels_bit))                               \
  LAYER(ISqueezeLayer, ILayer, squeeze, kSQUEEZE, )                                                                    \
  LAYER(ITopKLayer, ILayer, topk, kTOPK, P(Operation, TopKOperation, op, none) P(K, int32_t, k, none)                  \
        P(ReduceAxes, uint32_t, axes, none) P(IndicesType, DataType, indices_type, kINT32))                            \
  LAYER(ITripLimitLayer, ILoopBoundaryLayer, trip_limit, kTRIP_LIMIT, P(TripLimit, TripLimit, kind, none))             \
  LAYER(IUnaryLayer, ILayer, unary, kUNARY, P(Operation, UnaryOperation, op, none))                                    \
  LAYER(IUnsqueezeLayer, ILayer, unsqueeze, kUNSQUEEZE, )

// ADD(class, name in C++, name in Python, parameters, their names)
// A parameter is the layer's next input if it is a tensor, and else the property of its name, which is also Python's
// keyword. `In` is ITensor&.
#define FERRULE_FILTER_CALL(ADD, Class, name, python_name, Size)                                                       \
  ADD(Class, name, python_name, (In input, Extent num_output_maps, Size kernel_shape, Weights kernel,                  \
      Weights bias = Weights()), input, num_output_maps, kernel_shape, kernel, bias)

#define FERRULE_TENSORRT_NETWORK_CALLS(ADD)                                                                            \
  ADD(IActivationLayer, addActivation, add_activation, (In input, ActivationType type), input, type)                   \
  ADD(IAssertionLayer, addAssertion, add_assertion, (In condition, Text message), condition, message)                  \
  ADD(IAttention, addAttention, add_attention, (In query, In key, In value, AttentionNormalizationOp norm_op,          \
      bool causal), query, key, value, norm_op, causal)                                                                \
  ADD(IAttention, addAttentionV2, add_attention_v2, (In query, In key, In value, AttentionNormalizationOp norm_op,     \
      CausalMaskKind causal_kind), query, key, value, norm_op, causal_kind)                                            \
  ADD(ICastLayer, addCast, add_cast, (In input, DataType to_type), input, to_type)                                     \
  ADD(IConstantLayer, addConstant, add_constant, (Dims shape, Weights weights), shape, weights)                        \
  FERRULE_FILTER_CALL(ADD, IConvolutionLayer, addConvolution, add_convolution, DimsHW)                                 \
  FERRULE_FILTER_CALL(ADD, IConvolutionLayer, addConvolutionNd, add_convolution_nd, Dims)                              \
  ADD(ICumulativeLayer, addCumulative, add_cumulative, (In input, In axis, CumulativeOperation op, bool exclusive,     \
      bool reverse), input, axis, op, exclusive, reverse)                                                              \
  FERRULE_FILTER_CALL(ADD, IDeconvolutionLayer, addDeconvolution, add_deconvolution, DimsHW)                           \
  FERRULE_FILTER_CALL(ADD, IDeconvolutionLayer, addDeconvolutionNd, add_deconvolution_nd, Dims)                        \
  ADD(IDequantizeLayer, addDequantize, add_dequantize, (In input, In scale, DataType output_type = DataType::kFLOAT),  \
      input, scale, output_type)                                                                                       \
  ADD(IDynamicQuantizeLayer, addDynamicQuantize, add_dynamic_quantize, (In input, int32_t axis, int32_t block_size,    \
      DataType output_type, DataType scale_type), input, axis, block_size, output_type, scale_type)                    \
  ADD(IDynamicQuantizeLayer, addDynamicQuantizeV2, add_dynamic_quantize_v2, (In input, Dims block_shape,               \
      DataType output_type, DataType scale_type), input, block_shape, output_type, scale_type)                         \
  ADD(IElementWiseLayer, addElementWise, add_elementwise, (In input1, In input2, ElementWiseOperation op),             \
      input1, input2, op)                                                                                              \
  ADD(IFillLayer, addFill, add_fill, (Dims shape, FillOperation op, DataType output_type = DataType::kFLOAT),          \
      shape, op, output_type)                                                                                          \
  ADD(IFullyConnectedLayer, addFullyConnected, add_fully_connected, (In input, int32_t num_outputs, Weights kernel,    \
      Weights bias = Weights()), input, num_outputs, kernel, bias)                                                     \
  ADD(IGatherLayer, addGather, add_gather, (In input, In indices, int32_t axis), input, indices, axis)                 \
  ADD(IGatherLayer, addGatherV2, add_gather_v2, (In input, In indices, GatherMode mode), input, indices, mode)         \
  ADD(IGridSampleLayer, addGridSample, add_grid_sample, (In input, In grid), input, grid)                              \
  ADD(IIdentityLayer, addIdentity, add_identity, (In input), input)                                                    \
  ADD(IKVCacheUpdateLayer, addKVCacheUpdate, add_kv_cache_update, (In cache, In update, In write_indices,              \
      KVCacheMode cache_mode), cache, update, write_indices, cache_mode)                                               \
  ADD(ILRNLayer, addLRN, add_lrn, (In input, Extent window, float alpha, float beta, float k),                         \
      input, window, alpha, beta, k)                                                                                   \
  ADD(IMatrixMultiplyLayer, addMatrixMultiply, add_matrix_multiply, (In input0, MatrixOperation op0, In input1,        \
      MatrixOperation op1), input0, op0, input1, op1)                                                                  \
  ADD(IMoELayer, addMoE, add_moe, (In hidden_states, In selected_experts_for_tokens, In scores_for_selected_experts),  \
      hidden_states, selected_experts_for_tokens, scores_for_selected_experts)                                         \
  ADD(INMSLayer, addNMS, add_nms, (In boxes, In scores, In max_output_boxes_per_class,                                 \
      DataType indices_type = DataType::kINT32), boxes, scores, max_output_boxes_per_class, indices_type)              \
  ADD(INonZeroLayer, addNonZero, add_non_zero, (In input, DataType indices_type = DataType::kINT32),                   \
      input, indices_type)                                                                                             \
  ADD(INormalizationLayer, addNormalization, add_normalization, (In input, In scale, In bias, uint32_t axesMask),      \
      input, scale, bias, axesMask)                                                                                    \
  ADD(INormalizationLayer, addNormalizationV2, add_normalization_v2, (In input, In scale, In bias, uint32_t axesMask,  \
      bool is_v2 = true), input, scale, bias, axesMask, is_v2)                                                         \
  ADD(IOneHotLayer, addOneHot, add_one_hot, (In indices, In values, In depth, int32_t axis),                           \
      indices, values, depth, axis)                                                                                    \
  ADD(IPaddingLayer, addPadding, add_padding, (In input, DimsHW pre_padding, DimsHW post_padding),                     \
      input, pre_padding, post_padding)                                                                                \
  ADD(IPaddingLayer, addPaddingNd, add_padding_nd, (In input, Dims pre_padding, Dims post_padding),                    \
      input, pre_padding, post_padding)                                                                                \
  ADD(IParametricReLULayer, addParametricReLU, add_parametric_relu, (In input, In slopes), input, slopes)              \
  ADD(IPoolingLayer, addPooling, add_pooling, (In input, PoolingType type, DimsHW window_size),                        \
      input, type, window_size)                                                                                        \
  ADD(IPoolingLayer, addPoolingNd, add_pooling_nd, (In input, PoolingType type, Dims window_size),                     \
      input, type, window_size)                                                                                        \
  ADD(IQuantizeLayer, addQuantize, add_quantize, (In input, In scale, DataType output_type = DataType::kINT8),         \
      input, scale, output_type)                                                                                       \
  ADD(IRaggedSoftMaxLayer, addRaggedSoftMax, add_ragged_softmax, (In input, In bounds), input, bounds)                 \
  ADD(IReduceLayer, addReduce, add_reduce, (In input, ReduceOperation op, uint32_t axes, bool keep_dims),              \
      input, op, axes, keep_dims)                                                                                      \
  ADD(IResizeLayer, addResize, add_resize, (In input), input)                                                          \
  ADD(IReverseSequenceLayer, addReverseSequence, add_reverse_sequence, (In input, In sequence_lens),                   \
      input, sequence_lens)                                                                                            \
  ADD(IRNNv2Layer, addRNNv2, add_rnn_v2, (In input, int32_t layer_count, int32_t hidden_size, int32_t max_seq_length,  \
      RNNOperation op), input, layer_count, hidden_size, max_seq_length, op)                                           \
  ADD(IRotaryEmbeddingLayer, addRotaryEmbedding, add_rotary_embedding, (In input, In cos_cache, In sin_cache,          \
      bool interleaved = false, int32_t rotary_embedding_dim = 0),                                                     \
      input, cos_cache, sin_cache, interleaved, rotary_embedding_dim)                                                  \
  ADD(IScaleLayer, addScale, add_scale, (In input, ScaleMode mode, Weights shift = Weights(),                          \
      Weights scale = Weights(), Weights power = Weights()), input, mode, shift, scale, power)                         \
  ADD(IScaleLayer, addScaleNd, add_scale_nd, (In input, ScaleMode mode, Weights shift = Weights(),                     \
      Weights scale = Weights(), Weights power = Weights(), int32_t channel_axis = 0),                                 \
      input, mode, shift, scale, power, channel_axis)                                                                  \
  ADD(IScatterLayer, addScatter, add_scatter, (In data, In indices, In updates, ScatterMode mode),                     \
      data, indices, updates, mode)                                                                                    \
  ADD(ISelectLayer, addSelect, add_select, (In condition, In then_input, In else_input),                               \
      condition, then_input, else_input)                                                                               \
  ADD(IShapeLayer, addShape, add_shape, (In input), input)                                                             \
  ADD(IShuffleLayer, addShuffle, add_shuffle, (In input), input)                                                       \
  ADD(ISliceLayer, addSlice, add_slice, (In input, Dims start, Dims shape, Dims stride), input, start, shape, stride)  \
  ADD(ISoftMaxLayer, addSoftMax, add_softmax, (In input), input)                                                       \
  ADD(ISqueezeLayer, addSqueeze, add_squeeze, (In input, In axes), input, axes)                                        \
  ADD(ITopKLayer, addTopK, add_topk, (In input, TopKOperation op, int32_t k, uint32_t axes,                            \
      DataType indices_type = DataType::kINT32), input, op, k, axes, indices_type)                                     \
  ADD(IUnaryLayer, addUnary, add_unary, (In input, UnaryOperation op), input, op)                                      \
  ADD(IUnsqueezeLayer, addUnsqueeze, add_unsqueeze, (In input, In axes), input, axes)

#define FERRULE_TENSORRT_LOOP_CALLS(ADD)                                                                               \
  ADD(IIteratorLayer, addIterator, add_iterator, (In tensor, int32_t axis = 0, bool reverse = false),                  \
      tensor, axis, reverse)                                                                                           \
  ADD(ILoopOutputLayer, addLoopOutput, add_loop_output, (In tensor, LoopOutput kind, int32_t axis = 0),                \
      tensor, kind, axis)                                                                                              \
  ADD(IRecurrenceLayer, addRecurrence, add_recurrence, (In initial_value), initial_value)                              \
  ADD(ITripLimitLayer, addTripLimit, add_trip_limit, (In tensor, TripLimit kind), tensor, kind)

#define FERRULE_TENSORRT_CONDITIONAL_CALLS(ADD)                                                                        \
  ADD(IConditionLayer, setCondition, set_condition, (In condition), condition)                                         \
  ADD(IIfConditionalInputLayer, addInput, add_input, (In input), input)                                                \
  ADD(IIfConditionalOutputLayer, addOutput, add_output, (In true_subgraph_output, In false_subgraph_output),           \
      true_subgraph_output, false_subgraph_output)
// clang-format on
