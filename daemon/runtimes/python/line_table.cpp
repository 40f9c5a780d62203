#include "daemon/runtimes/python/line_table.h"

#include <algorithm>

namespace allocprof::runtimes::python {
namespace {

// A number has six bits in each byte, lowest first, and the lowest bit of all is the sign.
int64_t signed_number(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t at = 0; at < std::min<size_t>(bytes.size(), 6); at++) {
    value |= (bytes[at] & uint64_t{63}) << (6 * at);
    if ((bytes[at] & 64) == 0) break;
  }
  const auto size = static_cast<int64_t>(value >> 1);
  return (value & 1) != 0 ? -size : size;
}

}  // namespace

// Only an entry's first byte has its top bit set. Below that are its form, and how many units it covers.
uint32_t line_at(std::string_view table, uint32_t first_line, uint32_t position) {
  constexpr unsigned kSameLine = 10, kTwoLinesOn = 12, kNoLocation = 15;
  int64_t line = first_line;
  uint64_t end = 0;
  for (size_t at = 0; at < table.size(); at++) {
    const auto byte = static_cast<uint8_t>(table[at]);
    if (byte < 128) continue;
    const unsigned form = byte >> 3 & 15;
    if (form >= kSameLine && form <= kTwoLinesOn) line += form - kSameLine;
    if (form > kTwoLinesOn && form < kNoLocation) line += signed_number(table.substr(at + 1));
    end += (byte & 7) + 1;
    if (position < end) return form == kNoLocation ? 0 : static_cast<uint32_t>(std::max<int64_t>(line, 0));
  }
  return 0;
}

}  // namespace allocprof::runtimes::python
