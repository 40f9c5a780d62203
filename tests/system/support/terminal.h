// A full-screen program in a private tmux server.
#pragma once

#include "tests/system/support/child.h"

namespace allocprof::test {

class Terminal {
 public:
  // 80 by 24. The screen shows "exit status N" once the command has ended.
  explicit Terminal(const Args& command);

  // Keys by their tmux names: "q", "Enter", "Down".
  void press(const Args& keys) const { tmux(Args{"send-keys"} + keys); }
  void resize(int columns, int rows) const;
  std::string screen() const { return tmux({"capture-pane", "-p"}); }
  // Waits until the screen matches the regular expression, and returns it.
  std::string await(const std::string& pattern) const;
  // The terminal's working directory.
  const TempDir& folder() const { return folder_; }

 private:
  std::string tmux(const Args& args) const { return output_of(Args{"tmux", "-S", folder_ / "tmux"} + args); }

  TempDir folder_;
  Child server_;
};

}  // namespace allocprof::test
