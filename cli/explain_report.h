// Lays out an explanation of a process's resident memory, as the report of `allocprof explain` and
// as a pane of `top`.
#pragma once

#include <array>
#include <optional>

#include "cli/text_line.h"
#include "proto/explain.pb.h"

namespace allocprof::cli {

// These are indexed by a part's kind. JSON uses them too, so they must not change.
constexpr std::array<std::string_view, wire::Explanation::Part::Kind_ARRAYSIZE> kPartNames{
    "live heap",
    "heap from before the attach",
    "rounding",
    "free pages that could be returned",
    "free space pinned by live blocks",
    "collector heaps",
    "direct mappings",
    "stacks",
    "static data",
    "files",
    "unexplained",
    "shared memory",
    "free space that the allocator keeps",
    "pages given up with MADV_FREE",
    "the allocator's own tables"};

TextLines explanation_report(const wire::Explanation& explanation, int width);
// The largest parts and the advice, in at most `height` lines.
TextLines explanation_pane(const std::optional<Result<wire::Explanation>>& explanation, int width,
                           int height);

}  // namespace allocprof::cli
