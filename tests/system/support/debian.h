// Packages from Debian's other suites, unpacked beside the machine's own, for tests of versions that it
// lacks.
#pragma once

#include <optional>
#include <string>

#include "tests/system/support/environment.h"

namespace allocprof::test {

// What a test says when it skips because debian_root() gave nothing.
constexpr const char* kNoDebianSuite =
    "this needs packages of another Debian suite; give apt a Debian mirror that serves it, and run apt-get "
    "update";

// A folder into which these packages of `suite`, such as "trixie" or "sid", are unpacked, without what they
// depend on. It is made on first use from the mirror that the machine's apt has, and kept, in
// ALLOCPROF_DEBIAN or else under the build folder. Gives nothing if there is no mirror, or it does not serve
// them.
std::optional<std::string> debian_root(const std::string& suite, const Args& packages);

// `argv` under the dynamic linker and libraries of such a folder, which must have libc6. `preload` names one
// of its libraries, or is empty.
Args with_libraries_of(const std::string& root, const std::string& preload, const Args& argv);

// Compiles a C file of tests/programs into a program that starts with the dynamic linker and libraries of
// such a folder. Unlike a command of with_libraries_of(), it can have the gate preloaded.
void compile_against(const std::string& root, const std::string& source, const std::string& output);

}  // namespace allocprof::test
