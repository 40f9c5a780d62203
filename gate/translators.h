// Recognises programs that run another program's code by translating it. They read that code as data, and
// so copy a uprobe's breakpoint into what they run, where it kills. Both the gate and the daemon ask.
#pragma once

#include <string_view>

namespace allocprof::gate {

// `name` is that of a program or library, without its folder.
constexpr bool is_translator(std::string_view name) {
  // Valgrind's tools, such as callgrind-amd64-linux, are what its launcher execs.
  if (name.ends_with("-amd64-linux") || name.ends_with("-x86-linux")) return true;
  // Of QEMU's programs, only these run x86-64 code from our files.
  if (name.starts_with("qemu-x86_64") || name.starts_with("x86_64-binfmt")) return true;
  return name.starts_with("libdynamorio.so") || name == "pinbin";
}

}  // namespace allocprof::gate
