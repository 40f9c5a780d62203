// Runs a job in a forked process that no signal meant for the daemon reaches. So a job that has begun to
// change a target finishes even if the daemon is killed, its waits never meet the daemon's children, and its
// exit lets go of any thread that it still traces.
#pragma once

#include <chrono>
#include <functional>

#include "base/channel.h"
#include "base/result.h"

namespace allocprof::inject {

// The job's way to have the daemon run `answer`. Fails with EAGAIN if the daemon is dead or misses the
// deadline.
using AskDaemon = std::function<Result<Message>(std::chrono::steady_clock::time_point deadline)>;

// Blocks until the helper has exited, and may be called on several threads at once. Only the job's result,
// which must not be empty, comes back. The job has no descriptor of the daemon's but `kept_fd`, and must take
// no lock that another thread may have held at the fork, other than malloc's. Fails with EAGAIN if it ran out
// of time.
Result<Message> run_in_helper(int kept_fd, const std::function<Message(const AskDaemon&)>& job,
                              const std::function<Message()>& answer = {});

}  // namespace allocprof::inject
