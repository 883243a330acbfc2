// Moving a program's tensors between the host and the GPU, where there is no engine yet.
#pragma once

#include <functional>
#include <span>

#include "ferrule/engine.hpp"

namespace ferrule::tensorrt {

/// An engine that is good only for allocating and copying.
Engine copier_on(const std::string& device);

using DeviceWork = std::function<void(std::span<const Tensor> inputs, std::span<const Tensor> outputs)>;
/// Gives host tensors to work on the default stream, as copies if programs expect GPU memory. Calibration and constant
/// folding run on the host, whatever the engine's device.
void run_staged(std::span<const Tensor> inputs, std::span<const Tensor> outputs, const DeviceWork& work);

}  // namespace ferrule::tensorrt
