// --calibrate, and the report of a quantised build.
#pragma once

#include "json.hpp"
#include "model.hpp"

namespace ferrule::cli {

/// Adds the samples to `options`, and for a detector the measure of its detections. A detector's images are prepared
/// as `detect` would prepare them, and the metadata then says how.
void add_calibration(BuildOptions& options, const Model& model, const Arguments& arguments);

/// Rows of a table, if the build quantised the engine.
void add_quantisation_rows(std::vector<std::vector<std::string>>& rows, const EngineInfo& info);
Json json_of(const QuantisationReport& report);

}  // namespace ferrule::cli
