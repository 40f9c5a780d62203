// Reads and writes of whole files. They retry short and interrupted calls, and every read has a size limit,
// because a target or a user chooses the file.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/result.h"

namespace allocprof {

// O_CLOEXEC is always added to `flags`.
Result<Fd> open_file(const std::string& path, int flags);
// Both fail with EFBIG past `max_bytes`. The default is far above any text file that is read whole.
Result<std::string> read_file(const std::string& path, size_t max_bytes = size_t{64} << 20);
Result<std::string> read_all(int fd, size_t max_bytes);
Result<> write_all(int fd, std::string_view bytes);

}  // namespace allocprof
