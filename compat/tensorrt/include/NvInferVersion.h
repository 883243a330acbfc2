// Ferrule's implementation of TensorRT's interface. It is not NVIDIA's. docs/tensorrt.md is its manual.
#pragma once

/// The TensorRT release that the program was written for, from 3 to 11. Every era's calls exist whatever it says;
/// it decides only where they conflict.
#ifndef FERRULE_TENSORRT_VERSION
#define FERRULE_TENSORRT_VERSION 8
#endif
#if FERRULE_TENSORRT_VERSION < 3 || FERRULE_TENSORRT_VERSION > 11
#error "FERRULE_TENSORRT_VERSION is a major release of TensorRT, from 3 to 11"
#endif

#define NV_TENSORRT_MAJOR FERRULE_TENSORRT_VERSION
#if NV_TENSORRT_MAJOR == 10
#define NV_TENSORRT_MINOR 16
#elif NV_TENSORRT_MAJOR == 8 || NV_TENSORRT_MAJOR == 9
#define NV_TENSORRT_MINOR 6
#elif NV_TENSORRT_MAJOR == 7
#define NV_TENSORRT_MINOR 2
#elif NV_TENSORRT_MAJOR == 5 || NV_TENSORRT_MAJOR == 11
#define NV_TENSORRT_MINOR 1
#else
#define NV_TENSORRT_MINOR 0
#endif
#define NV_TENSORRT_PATCH 1
#define NV_TENSORRT_BUILD 0
#define NV_TENSORRT_SONAME_MAJOR NV_TENSORRT_MAJOR
#define NV_TENSORRT_SONAME_MINOR NV_TENSORRT_MINOR
#define NV_TENSORRT_SONAME_PATCH NV_TENSORRT_PATCH
#define NV_TENSORRT_VERSION_INT(major, minor, patch) ((major) * 10000L + (minor) * 100L + (patch))
#define NV_TENSORRT_VERSION \
  ((NV_TENSORRT_MAJOR >= 10 ? 10000 : 1000) * NV_TENSORRT_MAJOR + 100 * NV_TENSORRT_MINOR + NV_TENSORRT_PATCH)
