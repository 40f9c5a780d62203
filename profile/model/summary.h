// The summary that goes with every view and export: which processes it is of, and each reason why its figures
// may be wrong or missing, such as lost events, gaps, sampling or windows. It is made in one place so that no
// view can leave a warning out.
#pragma once

#include "profile/model/scope.h"

namespace allocprof::profile {

wire::Summary summarize(const Scope& scope);

// As JSON spells it.
constexpr std::string_view name_of(wire::Summary::LiveHeap live_heap) {
  return live_heap == wire::Summary::KNOWN            ? "known"
         : live_heap == wire::Summary::PARTLY_UNKNOWN ? "partial"
                                                      : "unknown";
}

// Says that the image's live heap is unknown, why, and what would give it; empty if it is known.
std::string unknown_live_warning(const wire::Image& image);

}  // namespace allocprof::profile
