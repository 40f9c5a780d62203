// Profiles as files. docs/formats.md describes what they hold.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"
#include "profile/model/profile.h"

namespace allocprof::profile {

class Scope;

constexpr size_t kMaxProfileBytes = size_t{512} << 20;  // Packed or unpacked.

// Gzipped pprof of everything, ended images included.
Result<std::string> encode_pprof(const Profile& profile);
// `default_type` is the sample type that viewers open on; empty for the last. A duration marks the
// profile as a difference.
Result<std::string> encode_pprof(const Scope& scope, std::string_view default_type = {},
                                 int64_t duration_nanos = 0);

// Reads what allocprof wrote, or any Go-style heap profile, gzipped or not.
Result<Profile> decode_pprof(std::string_view bytes);
// "-" is stdin.
Result<Profile> read_profile(const std::string& path);

}  // namespace allocprof::profile
