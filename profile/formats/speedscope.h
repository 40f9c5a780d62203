// The file format of the speedscope viewer.
#pragma once

#include "profile/views/tally.h"

namespace allocprof::profile {

// One figure of every stack, under the name `title`.
Result<std::string> encode_speedscope(const Scope& scope, std::string_view title, Amount Group::* amount,
                                      double Amount::* figure);

}  // namespace allocprof::profile
