// A profile in the format that a request names.
#pragma once

#include "base/result.h"
#include "profile/model/profile.h"
#include "proto/requests.pb.h"

namespace allocprof::profile {

class Scope;

// By the extension, in any case; pprof if it names no other.
wire::ExportRequest::Format format_for(std::string_view path);

// A page shows the change since `base`, if there is one.
Result<wire::ExportReply> export_profile(const Profile& profile, const wire::ExportRequest& request,
                                         const Scope* base = nullptr);

// Rounds up with the probability of the fraction, decided by `key`. Sums are then unbiased, whole numbers
// stay as they are, and a counter that only grows never falls between two exports.
int64_t round_unbiased(double value, uint64_t key);

}  // namespace allocprof::profile
