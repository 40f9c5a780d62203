// Whole-file reads and writes.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/result.h"

namespace allocprof {

// Opens with O_CLOEXEC added.
Result<Fd> open_file(const std::string& path, int flags);
// Fails with EFBIG past `max_bytes`.
Result<std::string> read_file(const std::string& path, size_t max_bytes = size_t{64} << 20);
Result<std::string> read_all(int fd, size_t max_bytes);
Result<> write_all(int fd, std::string_view bytes);

}  // namespace allocprof
