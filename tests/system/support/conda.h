// Programs from conda-forge, for tests of versions that Debian does not have.
#pragma once

#include <optional>
#include <string>

#include "tests/system/support/environment.h"

namespace allocprof::test {

// What a test says when it skips because conda_prefix() gave nothing.
constexpr const char* kNoMicromamba =
    "this needs packages from conda-forge; put micromamba (https://mamba.readthedocs.io) on the PATH";

// The folder of an environment with these packages, such as {"python=3.13", "flask"}; its programs are in
// bin/. It is made on first use and kept, in ALLOCPROF_CONDA or else under the build folder. Gives nothing if
// it would have to be made and micromamba is not on the PATH.
std::optional<std::string> conda_prefix(const Args& packages);

// The interpreter of such an environment, which also has Flask and gunicorn. `version` is like "3.9", or
// "3.14t" for a free-threaded build, for which conda-forge has no gunicorn.
std::optional<std::string> conda_python(const std::string& version);

}  // namespace allocprof::test
