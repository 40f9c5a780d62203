// Runs a job in a forked process that no signal meant for the daemon reaches. So a job that has begun to
// change a target finishes even if the daemon is killed, its waits never meet the daemon's children, and its
// exit lets go of any thread that it still traces.
#pragma once

#include <functional>
#include <string>

#include "base/result.h"

namespace allocprof::inject {

// The job's way to have the daemon run `answer`. Fails if the daemon is dead or takes too long.
using AskDaemon = std::function<Result<std::string>()>;

// Blocks until the helper has exited. The job's changes to memory are lost: only its result comes back.
Result<std::string> run_in_helper(const std::function<Result<std::string>(const AskDaemon&)>& job,
                                  const std::function<std::string()>& answer = {});

}  // namespace allocprof::inject
