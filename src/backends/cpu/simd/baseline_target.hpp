// The instruction set that every processor of the architecture is taken to have. It comes before Highway.
#pragma once

#if defined(__x86_64__)
#define HWY_BASELINE_TARGETS HWY_SSSE3
#elif defined(__aarch64__)
#define HWY_BASELINE_TARGETS HWY_NEON
#else
#error "The CPU back end is written for x86-64 and AArch64"
#endif
