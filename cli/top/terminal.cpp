#include "cli/top/terminal.h"

#include <langinfo.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/text.h"

#define NCURSES_NOMACROS
#define NCURSES_WIDECHAR 1
#include <curses.h>

namespace allocprof::cli {
namespace {

constexpr char32_t kSuspendKey = 26;
constexpr char32_t kRedrawKey = 12;

attr_t attributes_for(Style style, bool colour) {
  if (style == Style::kPlain) return A_NORMAL;
  if (style == Style::kDim) return A_DIM;
  if (style == Style::kBold) return A_BOLD;
  if (!colour) return style == Style::kGood ? A_NORMAL : A_BOLD;
  return COLOR_PAIR(static_cast<int>(style)) | (style == Style::kBad ? A_BOLD : A_NORMAL);
}

std::wstring widened(std::string_view text, bool unicode) {
  std::wstring wide;
  while (!text.empty()) {
    const char32_t c = take_character(text);
    const bool drawable = (c < 0x80 || unicode) && ::wcwidth(static_cast<wchar_t>(c)) >= 0;
    wide += drawable ? static_cast<wchar_t>(c) : L'?';
  }
  return wide;
}

char32_t translate_key(wint_t code) {
  constexpr std::array<std::pair<wint_t, Key>, 10> kKeys{{{KEY_UP, kKeyUp},
                                                          {KEY_DOWN, kKeyDown},
                                                          {KEY_LEFT, kKeyLeft},
                                                          {KEY_RIGHT, kKeyRight},
                                                          {KEY_PPAGE, kKeyPageUp},
                                                          {KEY_NPAGE, kKeyPageDown},
                                                          {KEY_HOME, kKeyHome},
                                                          {KEY_END, kKeyEnd},
                                                          {KEY_ENTER, kKeyEnter},
                                                          {KEY_BACKSPACE, kKeyBackspace}}};
  for (const auto& [known, key] : kKeys) {
    if (known == code) return key;
  }
  return 0;
}

}  // namespace

std::unique_ptr<Terminal> Terminal::open() {
  if (!::isatty(STDIN_FILENO) || !::isatty(STDOUT_FILENO)) return nullptr;
  SCREEN* handle = newterm(nullptr, stdout, stdin);
  // A new terminal's name is often unknown to an older machine.
  if (!handle && colour_is_wanted()) handle = newterm("xterm", stdout, stdin);
  if (!handle) return nullptr;
  std::unique_ptr<Terminal> terminal(new Terminal(handle));
  return tigetstr("cup") ? std::move(terminal) : nullptr;
}

Terminal::Terminal(screen* handle)
    : screen_(handle),
      unicode_(std::string_view(nl_langinfo(CODESET)) == "UTF-8"),
      colour_(colour_is_wanted() && has_colors()) {
  raw();
  noecho();
  keypad(stdscr, true);
  nodelay(stdscr, true);
  set_escdelay(25);
  if (!colour_) return;
  start_color();
  const short background = use_default_colors() == OK ? -1 : COLOR_BLACK;
  for (const auto& [style, colour] : {std::pair{Style::kAccent, COLOR_CYAN},
                                      {Style::kGood, COLOR_GREEN},
                                      {Style::kWarning, COLOR_YELLOW},
                                      {Style::kBad, COLOR_RED}}) {
    init_pair(static_cast<short>(style), static_cast<short>(colour), background);
  }
}

Terminal::~Terminal() {
  endwin();
  delscreen(screen_);
}

ScreenSize Terminal::size() const { return {getmaxx(stdscr), getmaxy(stdscr), unicode_}; }

void Terminal::show(const TextLines& lines, bool prompting) {
  werase(stdscr);
  int row = 0;
  for (TextLine line : lines) {
    if (line.highlighted) line.pad(size().width);
    wmove(stdscr, row++, 0);
    for (const Span& span : line.spans) {
      wattrset(stdscr, static_cast<int>(line.highlighted ? A_REVERSE : attributes_for(span.style, colour_)));
      waddwstr(stdscr, widened(span.text, unicode_).c_str());
    }
  }
  curs_set(prompting ? 1 : 0);
  wrefresh(stdscr);
}

std::optional<char32_t> Terminal::read_key(std::chrono::milliseconds patience) {
  wint_t code = 0;
  int kind = wget_wch(stdscr, &code);
  if (kind == ERR) {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    ::poll(&input, 1, static_cast<int>(patience.count()));
    if (input.revents & (POLLHUP | POLLERR | POLLNVAL)) return kKeyInterrupt;
    kind = wget_wch(stdscr, &code);
  }
  if (kind == ERR) return std::nullopt;
  if (kind == KEY_CODE_YES) return translate_key(code);
  if (code == kSuspendKey) ::kill(0, SIGTSTP);
  if (code == kRedrawKey) clearok(stdscr, true);
  if (code == kSuspendKey || code == kRedrawKey) return 0;
  return code == '\r' ? kKeyEnter : code == '\b' ? kKeyBackspace : static_cast<char32_t>(code);
}

}  // namespace allocprof::cli
