// Turns the capture settings that a user gave into a policy, with the defaults filled in.
#pragma once

#include "daemon/observe/policy.h"
#include "proto/control.pb.h"

namespace allocprof::select {

// `own`, and each of `defaults` that it neither names nor contradicts. The pools of both are kept.
wire::CaptureSettings with_defaults(const wire::CaptureSettings& own, wire::CaptureSettings defaults);

std::vector<std::string> pools_of(const wire::AttachRequest& request);
// `is_named` is for processes that the user singled out, which alone get the gate without asking for it.
observe::Policy policy_of(const wire::AttachRequest& request, bool is_named, uint64_t now);

}  // namespace allocprof::select
