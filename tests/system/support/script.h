// What the tests of interpreters share.
#pragma once

#include <algorithm>

#include "tests/system/support/daemon.h"

namespace allocprof::test {

// The samples whose innermost frame in a file with this ending is on this line.
inline Profile on_line(const Profile& profile, const std::string& file, int64_t line) {
  return profile.where([&](const Sample& sample) {
    const auto found =
        std::ranges::find_if(sample.frames, [&](const Frame& frame) { return frame.file.ends_with(file); });
    return found != sample.frames.end() && found->line == line;
  });
}

inline double real_sum(const Profile& profile, const std::string& column) {
  return static_cast<double>(profile.sum(column));
}

// The sum of a column over the rows of `top --json` whose file has this ending.
inline int64_t sum_for_file(const Json& top, const std::string& file, const std::string& column) {
  int64_t sum = 0;
  for (const Json& site : top.at("sites")) {
    if (site.at("file").get<std::string>().ends_with(file)) sum += site.at(column).get<int64_t>();
  }
  return sum;
}

// Copies a file, with `from` replaced by `to` wherever it is.
inline void copy_replacing(const std::string& file, const std::string& copy, const std::string& from,
                           const std::string& to) {
  std::string bytes = contents(file);
  if (bytes.find(from) == std::string::npos) throw std::runtime_error(file + " lacks what is to be replaced");
  for (size_t at = 0; (at = bytes.find(from, at)) != std::string::npos;) bytes.replace(at, from.size(), to);
  write_file(copy, bytes);
}

}  // namespace allocprof::test
