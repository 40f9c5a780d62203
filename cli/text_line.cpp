#include "cli/text_line.h"

#include <fmt/core.h>
#include <sys/ioctl.h>

#include <array>
#include <cstdlib>
#include <cwchar>

#include "base/files.h"
#include "base/text.h"

namespace allocprof::cli {
namespace {

int take_width(std::string_view& text) {
  const char32_t c = take_character(text);
  const int width = c < 0x80 ? 1 : ::wcwidth(static_cast<wchar_t>(c));
  return width < 0 ? 1 : width;
}

std::string to_bytes(const TextLines& lines, int fd) {
  constexpr std::array kCodes{"", "2", "1", "36", "32", "33", "31"};
  const bool styled = ::isatty(fd) && colour_is_wanted();
  std::string bytes;
  for (const TextLine& line : lines) {
    for (const auto& [text, style] : line.spans) {
      bytes += styled && style != Style::kPlain
                   ? fmt::format("\x1b[{}m{}\x1b[0m", kCodes[static_cast<int>(style)], text)
                   : text;
    }
    while (bytes.ends_with(' ')) bytes.pop_back();
    bytes += '\n';
  }
  return bytes;
}

}  // namespace

int text_width(std::string_view text) {
  int width = 0;
  while (!text.empty()) width += take_width(text);
  return width;
}

TextLine& TextLine::add(std::string text, Style style) {
  if (!text.empty()) spans.push_back({std::move(text), style});
  return *this;
}

TextLine& TextLine::add(const TextLine& other) {
  spans.insert(spans.end(), other.spans.begin(), other.spans.end());
  return *this;
}

TextLine& TextLine::clip(int columns) {
  if (width() <= columns) return *this;
  const int mark = columns > 4 ? 2 : 0;
  int room = columns - mark;
  for (size_t i = 0; i < spans.size(); ++i) {
    for (std::string_view rest = spans[i].text; !rest.empty();) {
      const size_t kept = spans[i].text.size() - rest.size();
      room -= take_width(rest);
      if (room >= 0) continue;
      spans[i].text.resize(kept);
      spans[i].text.append(mark, '.');
      spans.resize(i + 1);
      return *this;
    }
  }
  return *this;
}

TextLine& TextLine::pad(int columns) { return add(std::string(std::max(columns - width(), 0), ' ')); }

int TextLine::width() const {
  int total = 0;
  for (const Span& span : spans) total += text_width(span.text);
  return total;
}

std::string TextLine::text() const {
  std::string whole;
  for (const Span& span : spans) whole += span.text;
  return whole;
}

TextLines wrap(const std::string& prefix, std::string_view text, Style style, int width) {
  const int indent = text_width(prefix);
  TextLines lines;
  std::string lead = prefix;
  do {
    std::string_view rest = text;
    size_t end = 0;
    for (int room = width - indent; !rest.empty() && ((room -= take_width(rest)) >= 0 || end == 0);) {
      end = text.size() - rest.size();
    }
    const size_t blank = end == text.size() ? std::string_view::npos : text.rfind(' ', end);
    const bool at_blank = blank != std::string_view::npos && blank > 0;
    lines.emplace_back(lead + std::string(text.substr(0, at_blank ? blank : end)), style);
    text.remove_prefix(at_blank ? blank + 1 : end);
    lead.assign(indent, ' ');
  } while (!text.empty());
  return lines;
}

void append(TextLines& lines, const TextLines& more) { lines.insert(lines.end(), more.begin(), more.end()); }

int output_width(int fd) {
  winsize size{};
  if (::ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) return size.ws_col;
  const char* wanted = std::getenv("COLUMNS");
  const long columns = wanted ? std::strtol(wanted, nullptr, 10) : 0;
  return columns > 0 && columns < kUnlimitedWidth ? static_cast<int>(columns) : kUnlimitedWidth;
}

bool colour_is_wanted() {
  const char* refusal = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return !(refusal && *refusal) && terminal && std::string_view(terminal) != "dumb";
}

Result<> print(std::string_view bytes) {
  const auto written = write_all(STDOUT_FILENO, bytes);
  if (!written) return fail_errno("cannot write to stdout", written.error().code);
  return {};
}

Result<> print(const TextLines& lines) { return print(to_bytes(lines, STDOUT_FILENO)); }

void print_quietly(const TextLines& lines) {
  std::ignore = write_all(STDERR_FILENO, to_bytes(lines, STDERR_FILENO));
}

}  // namespace allocprof::cli
