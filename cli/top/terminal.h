// The terminal in full-screen mode: it shows lines and reads keys. This is the only code that knows ncurses,
// so the rest of the view can be tested without a terminal.
#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "cli/top/top_screen.h"

struct screen;

namespace allocprof::cli {

class Terminal {
 public:
  // Null unless stdin and stdout are a terminal that can move its cursor.
  static std::unique_ptr<Terminal> open();
  ~Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;

  ScreenSize size() const;
  // With `prompting`, the cursor shows at the end of the last line.
  void show(const TextLines& lines, bool prompting);
  // Empty if no key comes in time. A resize is key 0, and a hang-up is kKeyInterrupt.
  std::optional<char32_t> read_key(std::chrono::milliseconds patience);

 private:
  explicit Terminal(screen* handle);

  screen* screen_;
  bool unicode_ = false;
  bool colour_ = false;
};

}  // namespace allocprof::cli
