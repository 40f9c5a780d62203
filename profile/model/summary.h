// What every view and export admits: losses, gaps, sampling and what was never seen.
#pragma once

#include "profile/model/scope.h"

namespace allocprof::profile {

wire::Summary summarize(const Scope& scope);

// An amount with its 95% error bar.
wire::Figure to_figure(const Amount& amount, bool windowed);

}  // namespace allocprof::profile
