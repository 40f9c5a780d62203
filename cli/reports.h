// What `top --once`, `run`, `tree`, `status` and `doctor` print for people. Each function turns a reply into
// lines and does no I/O, so it can be tested on a fixed profile.
#pragma once

#include "cli/wording.h"

namespace allocprof::cli {

TextLines view_report(const wire::View& view, wire::Order order, int width);
// The summary of `run`: the sites that allocated most, those that held most at the end, and the processes
// that allocated most.
TextLines run_report(const wire::View& allocated, const wire::View& live, const wire::View& processes,
                     int width, const TextLines& peak = {});
// The peak's size, and the first of the sites and of the processes that held it.
TextLines peak_lines(const wire::View& sites, const wire::View& processes, int width);
TextLines lineage_report(const wire::Lineage& lineage, int width);
TextLines status_report(const wire::Status& status, int64_t now_unix_nanos, int width);
TextLines diagnosis_report(const wire::Diagnosis& diagnosis, int width);

}  // namespace allocprof::cli
