// Recognises programs that run another program's code by translating it. They read that code as data, and
// so copy a uprobe's breakpoint into what they run, where it kills. Both the gate and the daemon ask.
#pragma once

#include <cstddef>

namespace allocprof::gate {

// Written out, since the gate has no C library.
constexpr bool contains_text(const char* text, const char* part) {
  for (; *text != 0; ++text) {
    size_t same = 0;
    while (part[same] != 0 && part[same] == text[same]) ++same;
    if (part[same] == 0) return true;
  }
  return false;
}

constexpr bool is_translator(const char* path) {
  const char* const start = path;
  const char* name = path;
  for (; *path != 0; ++path) name = *path == '/' ? path + 1 : name;
  // Valgrind's tools, such as callgrind-amd64-linux, are what its launcher execs.
  const bool is_valgrind = contains_text(start, "valgrind/") && contains_text(name, "-amd64-linux");
  // Of QEMU's programs, only these run x86-64 code from this machine's files.
  const bool is_qemu = contains_text(name, "qemu-x86_64") || contains_text(name, "x86_64-binfmt");
  return is_valgrind || is_qemu || contains_text(name, "libdynamorio.so") || contains_text(name, "pinbin");
}

}  // namespace allocprof::gate
