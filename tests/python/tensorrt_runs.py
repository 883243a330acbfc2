"""Building and running small networks with ferrule.tensorrt, on host buffers."""

import ferrule.tensorrt as trt
import numpy as np

TYPES = {
    np.dtype(trt.nptype(each)): each for each in (trt.float32, trt.float16, trt.int8, trt.int32, trt.int64, trt.bool)
}


class Log(trt.ILogger):
    def __init__(self):
        self.text = ""

    def log(self, severity, msg):
        self.text += msg + "\n"


class Sink(trt.IOutputAllocator):
    def reallocate_output(self, tensor_name, memory, size, alignment):
        self.bytes = np.zeros(size, np.uint8)
        return self.bytes.ctypes.data

    def notify_shape(self, tensor_name, shape):
        self.shape = tuple(shape)


class Net:
    """A network whose `add_` methods, without that prefix, give the layer's first output and take its properties."""

    def __init__(self, flags=1):
        self.log = Log()
        self.builder = trt.Builder(self.log)
        self.network = self.builder.create_network(flags)
        self.config = self.builder.create_builder_config()
        self.config.builder_optimization_level = 0
        self.feed = {}

    def input(self, array, shape=None):
        name = f"x{len(self.feed)}"
        self.feed[name] = array = np.asarray(array, order="C")
        return self.network.add_input(name, TYPES[array.dtype], array.shape if shape is None else shape)

    def constant(self, values, dtype=None):
        array = np.asarray(values, dtype)
        return self.network.add_constant(array.shape, array).get_output(0)

    def __getattr__(self, kind):
        def add(*arguments, inputs=(), **properties):
            self.last = getattr(self.network, f"add_{kind}")(*arguments)
            for position, tensor in dict(inputs).items():
                self.last.set_input(position, tensor)
            for name, value in properties.items():
                setattr(self.last, name, value)
            return self.last.get_output(0)

        return add

    def build(self, *outputs):
        for index, output in enumerate(outputs):
            output.name = f"y{index}"
            self.network.mark_output(output)
        return trt.Runtime(self.log).deserialize_cuda_engine(
            self.builder.build_serialized_network(self.network, self.config)
        )

    def run(self, *outputs):
        engine = self.build(*outputs)
        assert engine is not None, self.log.text
        results = run(engine.create_execution_context(), self.feed)
        return results[0] if len(outputs) == 1 else results


def run(context, feed):
    engine, sinks = context.engine, {}
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        if name in feed:
            assert context.set_input_shape(name, feed[name].shape)
            context.set_tensor_address(name, feed[name].ctypes.data)
        else:
            context.set_output_allocator(name, sinks.setdefault(name, Sink()))
    context.execute_async_v3(0)
    dtypes = [np.dtype(trt.nptype(engine.get_tensor_dtype(name))) for name in sinks]
    return [
        sink.bytes[: trt.volume(sink.shape) * dtype.itemsize].view(dtype).reshape(sink.shape)
        for sink, dtype in zip(sinks.values(), dtypes)
    ]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)
