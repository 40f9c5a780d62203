// Some blocks are counted rightly, but may all belong to another line: an interpreter's free list hands
// memory on unseen. That doubt widens the error bar of a site or a stack, and not that of a total or a type.
//
// In Profile::labels the type of such blocks has a suffix, so that peaks, scrapes and differences keep them
// apart from others of the type.
#pragma once

#include <string>
#include <string_view>

namespace allocprof::profile {

inline constexpr std::string_view kDoubtedLineSuffix = " (line in doubt)";

inline std::string type_label(std::string_view name, bool is_line_doubted) {
  return std::string(name).append(is_line_doubted ? kDoubtedLineSuffix : "");
}

inline bool is_line_doubted(std::string_view label) { return label.ends_with(kDoubtedLineSuffix); }

// What is shown of a type's label.
inline std::string type_name(std::string_view label) {
  if (is_line_doubted(label)) label.remove_suffix(kDoubtedLineSuffix.size());
  return std::string(label);
}

}  // namespace allocprof::profile
