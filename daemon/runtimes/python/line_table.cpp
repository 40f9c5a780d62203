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

uint32_t clamped(int64_t line) { return static_cast<uint32_t>(std::max<int64_t>(line, 0)); }

// Each pair of bytes is a step in the code, and then one in the line.
uint32_t line_in_3_9(std::string_view table, int64_t line, uint64_t offset) {
  uint64_t start = 0;
  for (size_t at = 0; at + 1 < table.size(); at += 2) {
    start += static_cast<uint8_t>(table[at]);
    if (start > offset) break;
    line += static_cast<int8_t>(table[at + 1]);
  }
  return clamped(line);
}

// Each pair of bytes is the length of a range of code, and the step to its line.
uint32_t line_in_3_10(std::string_view table, int64_t line, uint64_t offset) {
  constexpr int8_t kNoLine = -128;
  uint64_t end = 0;
  for (size_t at = 0; at + 1 < table.size(); at += 2) {
    const auto step = static_cast<int8_t>(table[at + 1]);
    if (step != kNoLine) line += step;
    end += static_cast<uint8_t>(table[at]);
    if (offset < end) return step == kNoLine ? 0 : clamped(line);
  }
  return 0;
}

// Only an entry's first byte has its top bit set. Below that are its form, and how many units it covers.
uint32_t line_from_3_11(std::string_view table, int64_t line, uint32_t position) {
  constexpr unsigned kSameLine = 10, kTwoLinesOn = 12, kNoLocation = 15;
  uint64_t end = 0;
  for (size_t at = 0; at < table.size(); at++) {
    const auto byte = static_cast<uint8_t>(table[at]);
    if (byte < 128) continue;
    const unsigned form = byte >> 3 & 15;
    if (form >= kSameLine && form <= kTwoLinesOn) line += form - kSameLine;
    if (form > kTwoLinesOn && form < kNoLocation) line += signed_number(table.substr(at + 1));
    end += (byte & 7) + 1;
    if (position < end) return form == kNoLocation ? 0 : clamped(line);
  }
  return 0;
}

}  // namespace

uint32_t line_at(uint32_t minor, std::string_view table, uint32_t first_line, uint32_t position) {
  if (minor >= 11) return line_from_3_11(table, first_line, position);
  const uint64_t offset = uint64_t{position} * 2;
  return minor == 10 ? line_in_3_10(table, first_line, offset) : line_in_3_9(table, first_line, offset);
}

}  // namespace allocprof::runtimes::python
