// The one way that anything in allocprof fails: a function returns a Result, which holds a value or an Error.
// The daemon must outlive whatever its targets do, so failures are values that callers handle, not exceptions
// or aborts. C++20 has no std::expected, so this is tl::expected.
#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <tl/expected.hpp>

namespace allocprof {

struct Error {
  std::string message;  // One line for a person: the cause, then the cure.
  int code = 0;         // The errno behind it, where callers need to tell causes apart.
};

template <class T = void>
using Result = tl::expected<T, Error>;
using Failure = tl::unexpected<Error>;

[[nodiscard]] Failure fail(std::string message, int code = 0);
[[nodiscard]] Failure fail(Error error);
// The message is "ACTION: strerror(code)".
[[nodiscard]] Failure fail_errno(std::string_view action, int code = errno);

}  // namespace allocprof
