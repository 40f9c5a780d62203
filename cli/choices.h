// The words for groupings and orders. Flags, screens and JSON all spell them from these lists, and
// scripts depend on them.
#pragma once

#include <array>
#include <string_view>

#include "proto/requests.pb.h"

namespace allocprof::cli {

// Each is indexed by its enum.
constexpr std::array<std::string_view, wire::Grouping_ARRAYSIZE> kGroupingNames{
    "site", "function", "file", "stack", "type", "process"};
constexpr std::array<std::string_view, wire::Order_ARRAYSIZE> kOrderNames{"live",  "live-count",  "growth",
                                                                          "alloc", "alloc-count", "rate"};

// The value is checked, since a newer daemon or a damaged file may supply one that is not in the list.
template <size_t N>
constexpr std::string_view name_of(const std::array<std::string_view, N>& names, int value) {
  return static_cast<size_t>(value) < N ? names[value] : "unknown";
}

}  // namespace allocprof::cli
