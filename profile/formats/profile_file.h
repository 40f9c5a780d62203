// Writes and reads profiles as gzipped pprof, which is allocprof's own file format; docs/formats.md describes
// it.
//
// pprof has no C++ library, only a schema. Protobuf's generated code handles each message, but the samples
// are written and parsed one at a time: as objects, a million of them would take gigabytes. The reader also
// bounds and checks everything, since a file may come from anywhere.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"
#include "profile/model/profile.h"

namespace allocprof::profile {

class Scope;

// The limit on a file, packed or unpacked. A million stacks take under half of it.
constexpr size_t kMaxProfileBytes = size_t{512} << 20;

// Writes everything, ended images included.
Result<std::string> encode_pprof(const Profile& profile);
// `default_type` is the sample type that viewers open on; empty for live bytes, if they are known. A duration
// marks the profile as a difference.
Result<std::string> encode_pprof(const Scope& scope, std::string_view default_type = {},
                                 int64_t duration_nanos = 0);

// Reads what allocprof wrote, or another tool's heap profile in pprof or in text, gzipped or not.
Result<Profile> decode_pprof(std::string_view bytes);
// "-" is stdin.
Result<Profile> read_profile(const std::string& path);
// Returns the bytes of a file that read_profile() would take.
Result<std::string> read_checked_profile(const std::string& path);

}  // namespace allocprof::profile
