#include "base/result.h"

#include <system_error>

namespace allocprof {

Failure fail(std::string message, int code) { return Failure(Error{std::move(message), code}); }

Failure fail(Error error) { return Failure(std::move(error)); }

Failure fail_errno(std::string_view action, int code) {
  return fail(std::string(action) + ": " + std::generic_category().message(code), code);
}

}  // namespace allocprof
