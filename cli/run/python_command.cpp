#include "cli/run/python_command.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "base/files.h"

namespace allocprof::cli {
namespace {

bool mentions_python(std::string_view text) {
  return text.find("python") != std::string_view::npos || text.ends_with(".py");
}

// As execvp would find it; empty if it would not.
std::string path_of_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  const char* variable = std::getenv("PATH");
  const std::string_view folders = variable != nullptr ? variable : "/bin:/usr/bin";
  for (size_t start = 0; start <= folders.size();) {
    const size_t end = std::min(folders.find(':', start), folders.size());
    std::string path = std::string(end == start ? "." : folders.substr(start, end - start)) + "/" + name;
    if (access(path.c_str(), X_OK) == 0) return path;
    start = end + 1;
  }
  return {};
}

// pip starts a script through the shell, on its second line, if the interpreter's path is long.
bool is_python_script(const std::string& path) {
  const auto file = open_file(path, O_RDONLY | O_NONBLOCK);
  std::array<char, 512> bytes{};
  const ssize_t count = file ? pread(file->get(), bytes.data(), bytes.size(), 0) : 0;
  const std::string_view start(bytes.data(), static_cast<size_t>(std::max<ssize_t>(count, 0)));
  return start.starts_with("#!") && mentions_python(start.substr(0, start.find('\n', start.find('\n') + 1)));
}

}  // namespace

bool names_python(const std::vector<std::string>& command) {
  return std::ranges::any_of(command, mentions_python) ||
         (!command.empty() && is_python_script(path_of_program(command.front())));
}

}  // namespace allocprof::cli
