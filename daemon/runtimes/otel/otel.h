// Programs that sample their own allocations, and report them through OpenTelemetry's USDT pair
// otel_memory:alloc(block, size, weighted_bytes) and otel_memory:free(block).
#pragma once

#include <optional>
#include <string_view>

#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {

// Reads one argument of a USDT note: "8@%rdi", "-4@$100" or "8@-24(%rbp)". Gives nothing for any other form.
std::optional<ap_operand> parse_usdt_operand(std::string_view text);

}  // namespace allocprof::runtimes
