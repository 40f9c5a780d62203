// The moments that `--at` can name: parses them, and turns a profile into that of its peak or finds its OOM
// kill. Past times are not here, since they come from the daemon's history.
#pragma once

#include "profile/model/scope.h"

namespace allocprof::profile {

// Takes "now", "peak", "oom", a time ago such as "10m", the latest "14:05[:30]", or "2025-03-01
// 14:05[:30][Z]".
Result<wire::Moment> parse_moment(std::string_view text, int64_t now_unix_nanos);
// Returns local time, as in "2025-03-01 14:05:30 CET".
std::string format_clock_time(int64_t unix_nanos);

// Returns the blocks that were live when `subject` held most. Allocated totals stay those of `profile`.
Result<Profile> at_peak(const Profile& profile, const wire::Selection& subject);
// Returns the latest image in `subject` that the OOM killer ended.
Result<const wire::Image*> last_oom_kill(const Profile& profile, const wire::Selection& subject);

}  // namespace allocprof::profile
