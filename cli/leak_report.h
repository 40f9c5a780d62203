// What `allocprof leaks` prints for people: a table of verdicts, and for the first rows the grounds for each,
// so that the reader can check them. `top` shares its histograms of sizes and ages.
#pragma once

#include "cli/wording.h"

namespace allocprof::cli {

constexpr std::array<std::string_view, wire::Finding::Verdict_ARRAYSIZE> kVerdictNames{"leak", "undecided",
                                                                                       "turnover", "steady"};

TextLines leak_report(const wire::View& view, wire::Query::Question question, int width);
// A line for each histogram that is not empty: its largest buckets, with their shares of the objects.
TextLines shape_lines(const wire::Shape& shape, int width);
// What the rows of a LEAKS view leave unsaid: how small a leak could have been missed, or why any could.
std::string leak_conclusion(const wire::View& view);

}  // namespace allocprof::cli
