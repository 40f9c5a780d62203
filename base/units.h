// Sizes, counts and times as people write and read them. Flags, the configuration file and every report use
// these, so a unit means the same everywhere.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"

namespace allocprof {

// "4096", "512k", "512KiB", "1.5 MB", in any case. As in coreutils, k and KiB are 1024 and kB is 1000.
Result<uint64_t> parse_size(std::string_view text);
// "30", "30s", "250ms", "5m", "1h30m", "2d".
Result<double> parse_seconds(std::string_view text);

// "312 B", "1.50 KiB", "-23.4 MiB".
std::string format_size(double bytes);
// "312", "99999", "123k", "4.56M".
std::string format_count(double count);
// "12ms", "3.4s", "5m07s", "2h05m", "3d04h".
std::string format_seconds(double seconds);

}  // namespace allocprof
