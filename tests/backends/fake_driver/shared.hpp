// What the two files of the stand-in driver share.
#pragma once

using Handle = void*;
constexpr int invalid_value = 1;

/// The result of a call, which a test may have asked to fail.
int outcome(const char* call, bool valid = true);
int make_handle(const char* call, Handle* handle);
/// The same for a call that puts work on a stream.
int add_work(const char* call, Handle stream, bool valid = true);
/// For a call that CUDA's default mode of capture forbids. Not 0 if it has spoilt a graph.
int disturb_capture();
