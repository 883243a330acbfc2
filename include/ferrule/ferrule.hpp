// Ferrule's whole core API. docs/cpp-api.md is its manual.
#pragma once

#include "ferrule/batching.hpp"
#include "ferrule/companions.hpp"
#include "ferrule/compare.hpp"
#include "ferrule/custom.hpp"
#include "ferrule/engine.hpp"
#include "ferrule/error.hpp"
#include "ferrule/kernel_cache.hpp"
#include "ferrule/network.hpp"
#include "ferrule/tensor.hpp"
