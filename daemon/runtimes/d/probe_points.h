// Finds where to probe D's collector. The kernel programs read its pools directly, so its code must first
// show that it has the layout of bpf/runtimes/d/d_runtime.h.
#pragma once

#include <span>
#include <string_view>

#include "daemon/runtimes/collector.h"

namespace allocprof::runtimes::d {

constexpr std::string_view kCollectorPrefix = "_D4core8internal2gc4impl12conservativeQw";

// Both take the symbols that have that prefix.
bool has_collector(std::span<const binary::Symbol> symbols);
// Gives the collector's name, points and parameters.
Result<Collector> describe_collector(const binary::ElfFile& file, std::span<const binary::Symbol> symbols);

}  // namespace allocprof::runtimes::d
