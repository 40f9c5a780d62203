// Keeps what a private daemon logs from being said twice. The daemon logs a line for each process that it
// gates or probes in windows, which on a pre-fork server is the same line for every worker, and a view's own
// notes already sum those up.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proto/requests.pb.h"

namespace allocprof::cli {

// Returns the same text for lines that differ only in the process that they are about, and in its numbers.
std::string kind_of_notice(std::string_view line);
// Whether a warning or a note of the summary says what the line does.
bool is_said_in(const wire::Summary& summary, std::string_view line);
// Adds the client's own notes before the summary's, where a small screen does not cut them off.
void put_notes_first(const std::vector<std::string>& notes, wire::Summary& summary);

}  // namespace allocprof::cli
