// Lines of styled text, measured in terminal columns rather than bytes. Printed reports and the full screen
// are both made of these, so they share their layout code, and tests can compare them as text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace allocprof::cli {

enum class Style { kPlain, kDim, kBold, kAccent, kGood, kWarning, kBad };

struct Span {
  std::string text;
  Style style = Style::kPlain;
};

struct TextLine {
  TextLine() = default;
  explicit TextLine(std::string text, Style style = Style::kPlain) { add(std::move(text), style); }

  TextLine& add(std::string text, Style style = Style::kPlain);
  TextLine& add(const TextLine& other);
  // Cuts the line to `columns`, ending it in ".." if anything is lost.
  TextLine& clip(int columns);
  TextLine& pad(int columns);
  int width() const;
  std::string text() const;

  std::vector<Span> spans;
  bool highlighted = false;
};

using TextLines = std::vector<TextLine>;

constexpr int kUnlimitedWidth = 1 << 20;

int text_width(std::string_view text);
// Breaks at blanks; lines after the first are indented as far as `prefix` reaches.
TextLines wrap(const std::string& prefix, std::string_view text, Style style, int width);
void append(TextLines& lines, const TextLines& more);

// Returns the width of the terminal on `fd`. For a pipe or a file it is $COLUMNS, or else kUnlimitedWidth.
int output_width(int fd);
// This is false under NO_COLOR or on a dumb terminal.
bool colour_is_wanted();
// These write to stdout, in colour only on a terminal.
Result<> print(const TextLines& lines);
Result<> print(std::string_view bytes);
// Writes to stderr, and ignores a failure, which has nowhere to be reported.
void print_quietly(const TextLines& lines);

}  // namespace allocprof::cli
