#include "tests/system/support/terminal.h"

#include <gmock/gmock.h>

namespace allocprof::test {

Terminal::Terminal(const Args& command)
    : server_({"tmux", "-u", "-f", "/dev/null", "-S", folder_ / "tmux", "-D"}) {
  // -N keeps a client that comes too early from starting a second server.
  if (!eventually([&] {
        return run({"tmux", "-N", "-S", folder_ / "tmux", "set", "-g", "status", "off"}).status == 0;
      })) {
    throw std::runtime_error("tmux did not start: " + server_.errors());
  }
  tmux(Args{"new-session", "-d", "-x", "80", "-y", "24", "-c", folder_.path(), "sh", "-c",
            R"(trap : INT; "$@"; echo "exit status $?"; read -r line)", "sh"} +
       command);
}

void Terminal::resize(int columns, int rows) const {
  tmux({"resize-window", "-x", std::to_string(columns), "-y", std::to_string(rows)});
}

std::string Terminal::await(const std::string& pattern) const {
  std::string shown;
  if (!eventually([&] { return testing::Value(shown = screen(), testing::ContainsRegex(pattern)); })) {
    throw std::runtime_error("the screen never showed '" + pattern + "':\n" + shown);
  }
  return shown;
}

}  // namespace allocprof::test
