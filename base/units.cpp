#include "base/units.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/text.h"

namespace allocprof {
namespace {

std::string_view take_while(std::string_view& text, std::string_view characters) {
  const std::string_view taken = text.substr(0, text.find_first_not_of(characters));
  text.remove_prefix(taken.size());
  return taken;
}

struct Quantity {
  double number = 0;
  std::string_view unit;
};

std::optional<Quantity> take_quantity(std::string_view& text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  take_while(text, kBlanks);
  const std::string_view digits = take_while(text, "0123456789.");
  Quantity quantity;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), quantity.number);
  if (error != std::errc() || end != digits.end()) return std::nullopt;
  take_while(text, kBlanks);
  quantity.unit = take_while(text, "abcdefghijklmnopqrstuvwxyz");
  take_while(text, kBlanks);
  return quantity;
}

std::optional<double> bytes_in(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view("kmgt").find(unit[0]);
  if (power == std::string_view::npos) return std::nullopt;
  unit.remove_prefix(1);
  if (unit.empty() || unit == "i" || unit == "ib") return std::pow(1024, power + 1);
  if (unit == "b") return std::pow(1000, power + 1);
  return std::nullopt;
}

std::optional<double> seconds_in(std::string_view unit) {
  if (unit == "ms") return 0.001;
  if (unit == "s" || unit == "sec") return 1;
  if (unit == "m" || unit == "min") return 60;
  if (unit == "h") return 3600;
  if (unit == "d") return 86400;
  return std::nullopt;
}

std::string three_digits(double value) {
  const double size = std::abs(value);
  return fmt::format("{:.{}f}", value, size < 9.995 ? 2 : size < 99.95 ? 1 : 0);
}

}  // namespace

Result<uint64_t> parse_size(std::string_view text) {
  const std::string lower = lowercase(text);
  std::string_view rest = lower;
  const auto quantity = take_quantity(rest);
  const auto scale = quantity ? bytes_in(quantity->unit) : std::nullopt;
  if (!scale || !rest.empty()) {
    return fail(fmt::format("'{}' is not a size; write it like 4096, 512k or 1.5MiB", printable(text)));
  }
  const double bytes = std::round(quantity->number * *scale);
  // Above 2^53 a double no longer holds every whole number.
  if (bytes > 0x1p53) return fail(fmt::format("'{}' is too large; the limit is 8192TiB", printable(text)));
  return static_cast<uint64_t>(bytes);
}

Result<double> parse_seconds(std::string_view text) {
  const std::string lower = lowercase(text);
  std::string_view rest = lower;
  double seconds = 0;
  bool first = true;
  do {
    const auto quantity = take_quantity(rest);
    const bool bare = quantity && quantity->unit.empty() && first && rest.empty();
    const auto scale = quantity ? seconds_in(bare ? "s" : quantity->unit) : std::nullopt;
    if (!scale)
      return fail(fmt::format("'{}' is not a time; write it like 30s, 5m or 1h30m", printable(text)));
    seconds += quantity->number * *scale;
    first = false;
  } while (!rest.empty());
  // Ten years is longer than any recording, and leaves nanoseconds far from overflow.
  if (seconds > 3650 * 86400.0)
    return fail(fmt::format("'{}' is too long; the limit is 3650d", printable(text)));
  return seconds;
}

std::string format_size(double bytes) {
  if (std::abs(bytes) < 1023.5) return fmt::format("{} B", std::lround(bytes));
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (bytes /= 1024; std::abs(bytes) >= 999.5 && unit + 1 < kUnits.size(); bytes /= 1024) ++unit;
  return fmt::format("{} {}", three_digits(bytes), kUnits[unit]);
}

std::string format_count(double count) {
  if (std::abs(count) < 99999.5) return std::to_string(std::lround(count));
  constexpr std::string_view kUnits = "kMGTPE";
  size_t unit = 0;
  for (count /= 1000; std::abs(count) >= 999.5 && unit + 1 < kUnits.size(); count /= 1000) ++unit;
  return three_digits(count) + kUnits[unit];
}

std::string format_seconds(double seconds) {
  if (seconds < 0.9995) return fmt::format("{:.0f}ms", std::max(seconds, 0.0) * 1000);
  if (seconds < 59.95) return fmt::format("{:.1f}s", seconds);
  const long whole = std::lround(seconds);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  if (whole < 86400) return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
  return fmt::format("{}d{:02}h", whole / 86400, whole / 3600 % 24);
}

}  // namespace allocprof
