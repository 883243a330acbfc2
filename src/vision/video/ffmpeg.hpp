// What reading and writing video share about the ffmpeg program, from version 4 on.
#pragma once

#include <string>
#include <vector>

namespace ferrule::vision {

using Words = std::vector<std::string>;

inline void add(Words& words, const Words& more) { words.insert(words.end(), more.begin(), more.end()); }

/// A source or a target as FFmpeg must be given it.
std::string address_of(const std::string& name);

/// The output option that chooses how frames are timed. FFmpeg 5.1 renamed it, and 9 dropped the old name.
const std::string& frame_timing_option();

}  // namespace ferrule::vision
