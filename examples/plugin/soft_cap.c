/* A plugin with one operator: SoftCap(x) = cap * tanh(x / cap).
 *
 *   cc -O2 -shared -fPIC -Iinclude examples/plugin/soft_cap.c -o soft_cap.so -lm
 *   ferrule run model.onnx --plugin soft_cap.so --input x.npy
 */
#include <ferrule/plugin.h>
#include <math.h>
#include <string.h>

static double number(const FerruleCall* call, const char* name, double otherwise) {
  for (size_t i = 0; i < call->attribute_count; ++i) {
    const FerruleAttribute* attribute = &call->attributes[i];
    if (strcmp(attribute->name, name) == 0 && attribute->reals && attribute->count == 1) return attribute->reals[0];
  }
  return otherwise;
}

static const char* infer(const FerruleCall* call) {
  if (call->input_count != 1 || call->inputs[0].dtype != FERRULE_FLOAT32) return "it takes one float32 input";
  if (!(number(call, "cap", 1) > 0)) return "cap must be positive";
  call->outputs[0] = call->inputs[0];
  return NULL;
}

static const char* run(const FerruleCall* call) {
  const float cap = (float)number(call, "cap", 1);
  const float* x = call->inputs[0].data;
  float* y = call->outputs[0].data;
  int64_t count = 1;
  for (int axis = 0; axis < call->inputs[0].rank; ++axis) count *= call->inputs[0].shape[axis];
  for (int64_t i = 0; i < count; ++i) y[i] = cap * tanhf(x[i] / cap);
  return NULL;
}

const FerrulePlugin* ferrule_plugin(void) {
  static const FerruleOperator operators[] = {{.name = "SoftCap", .output_count = 1, .infer = infer, .run = run}};
  static const FerrulePlugin plugin = {FERRULE_PLUGIN_VERSION, 1, operators};
  return &plugin;
}
