/* The C interface of a plugin: a shared library with custom operators. It links nothing of Ferrule's. */
#ifndef FERRULE_PLUGIN_H
#define FERRULE_PLUGIN_H

/* NOLINTBEGIN: this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FERRULE_PLUGIN_VERSION 1
#define FERRULE_MAX_RANK 8

enum {
  FERRULE_FLOAT32,
  FERRULE_FLOAT16,
  FERRULE_BFLOAT16,
  FERRULE_FLOAT64,
  FERRULE_INT8,
  FERRULE_INT16,
  FERRULE_INT32,
  FERRULE_INT64,
  FERRULE_UINT8,
  FERRULE_UINT16,
  FERRULE_UINT32,
  FERRULE_UINT64,
  FERRULE_BOOL
};

/* Row-major with no gaps. An input that is left out has the rank -1. In `infer`, `data` is null. */
typedef struct FerruleTensor {
  int32_t dtype;
  int32_t rank;
  int64_t shape[FERRULE_MAX_RANK];
  void* data;
} FerruleTensor;

/* A text, or `count` numbers; a single number is a list of one. Integers are given as reals too. */
typedef struct FerruleAttribute {
  const char* name;
  size_t count;
  const int64_t* integers;
  const double* reals;
  const char* text;
} FerruleAttribute;

/* It and all that it points to last only for the call. */
typedef struct FerruleCall {
  void* user_data;
  size_t attribute_count;
  const FerruleAttribute* attributes;
  size_t input_count;
  const FerruleTensor* inputs;
  size_t output_count;
  FerruleTensor* outputs;
} FerruleCall;

/* Any thread may call the functions. Each returns null, or a message that stays valid until the thread's next call. */
typedef struct FerruleOperator {
  const char* name;
  size_t output_count;
  void* user_data;
  /* Sets each output's dtype, rank and shape. Every extent of the inputs is known. */
  const char* (*infer)(const FerruleCall* call);
  /* Computes in host memory. */
  const char* (*run)(const FerruleCall* call);
  /* May be null. Starts the work in GPU memory on `stream`, a cudaStream_t that may be capturing a CUDA graph. */
  const char* (*launch)(const FerruleCall* call, void* stream);
} FerruleOperator;

typedef struct FerrulePlugin {
  /* FERRULE_PLUGIN_VERSION. Every release loads the plugins of earlier versions. */
  uint32_t version;
  size_t operator_count;
  const FerruleOperator* operators;
} FerrulePlugin;

/* The one function that a plugin defines. What it returns must last as long as the process. */
__attribute__((visibility("default"))) const FerrulePlugin* ferrule_plugin(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif
