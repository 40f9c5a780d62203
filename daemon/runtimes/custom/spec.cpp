#include "daemon/runtimes/custom/spec.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "base/units.h"

namespace allocprof::runtimes {
namespace {

// These two bound what a client can make the daemon search for. Real pools have a handful of functions.
constexpr size_t kMaxSpecBytes = 8192;
constexpr size_t kMaxPoolFunctions = 64;
constexpr uint8_t kRegisterArguments = 6;

std::string_view without_blanks(std::string_view text, std::string_view blanks = " \t\r\n") {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

Result<> read_argument(std::string_view text, unsigned number, ap_probe& signature) {
  const std::string word = lowercase(without_blanks(text));
  if (word == "_" || word == "this") return {};
  if (word.starts_with("bytes=")) {
    const auto size = parse_size(word.substr(word.find('=') + 1));
    if (!size || *size == 0 || *size > UINT32_MAX)
      return fail(fmt::format("'{}' is not from 1 byte to 4 GB", word));
    signature.fixed_size = static_cast<uint32_t>(*size);
    return {};
  }
  uint8_t* argument = word == "size"      ? &signature.size_argument
                      : word == "count"   ? &signature.count_argument
                      : word == "address" ? &signature.address_argument
                      : word == "out"     ? &signature.result_argument
                                          : nullptr;
  if (argument == nullptr)
    return fail(fmt::format("'{}' is not one of size, count, address, out, bytes=N and _", word));
  if (*argument != 0) return fail(fmt::format("'{}' stands twice", word));
  if (number > kRegisterArguments)
    return fail(fmt::format("'{}' must be among the first six arguments", word));
  *argument = static_cast<uint8_t>(number);
  return {};
}

Result<ap_probe> read_arguments(std::string_view text) {
  ap_probe signature{.flags = AP_POOL};
  for (unsigned number = 1; !without_blanks(text).empty(); number++) {
    const size_t comma = std::min(text.find(','), text.size());
    if (auto read = read_argument(text.substr(0, comma), number, signature); !read) return fail(read.error());
    text.remove_prefix(std::min(comma + 1, text.size()));
  }
  if (signature.size_argument != 0 && signature.fixed_size != 0) return fail("it has both size and bytes=");
  if (signature.size_argument != 0 || signature.fixed_size != 0) {
    signature.role = signature.address_argument != 0 ? AP_ROLE_RESIZE : AP_ROLE_ALLOCATE;
  } else if (signature.count_argument != 0 || signature.result_argument != 0) {
    return fail("count and out need a size");
  } else {
    signature.role = signature.address_argument != 0 ? AP_ROLE_FREE : AP_ROLE_BACK_POOL;
  }
  // Nothing is known of the code, so none of it gets a return probe.
  if (signature.role != AP_ROLE_FREE) signature.flags |= AP_RETURNS_PROBED;
  return signature;
}

Result<std::vector<PoolFunction>> read_functions(std::string_view text) {
  constexpr std::string_view kSeparators = " \t\r\n,;";
  std::vector<PoolFunction> functions;
  while (!(text = without_blanks(text, kSeparators)).empty()) {
    const size_t open = text.find('('), close = text.find(')');
    const std::string_view name = without_blanks(text.substr(0, open));
    if (close == text.npos || close < open || name.empty())
      return fail(fmt::format("'{}' is not a function with its arguments", text));
    const auto signature = read_arguments(text.substr(open + 1, close - open - 1));
    if (!signature) return fail(fmt::format("in {}, {}", name, signature.error().message));
    functions.push_back({std::string(name), *signature});
    if (functions.size() > kMaxPoolFunctions) return fail("it has more than 64 functions");
    text.remove_prefix(close + 1);
  }
  return functions;
}

Result<PoolSpec> read_spec(std::string_view text) {
  if (text.size() > kMaxSpecBytes) return fail("it is over 8 KiB");
  const size_t colon = text.find(':');
  std::string_view file = text.substr(0, colon);
  PoolSpec spec;
  if (const size_t equals = file.find('='); equals < file.find('/')) {
    spec.name = printable(without_blanks(file.substr(0, equals)));
    file.remove_prefix(equals + 1);
  }
  spec.file = without_blanks(file);
  if (colon == text.npos || colon > text.find('(') || text.substr(colon).starts_with("::") ||
      spec.file.empty())
    return fail("it names no file");
  auto functions = read_functions(text.substr(colon + 1));
  if (!functions) return fail(functions.error());
  spec.functions = std::move(*functions);
  const auto allocates = std::ranges::find_if(spec.functions, [](const PoolFunction& function) {
    return function.signature.role == AP_ROLE_ALLOCATE || function.signature.role == AP_ROLE_RESIZE;
  });
  if (allocates == spec.functions.end()) return fail("none of its functions has a size");
  if (spec.name.empty()) spec.name = printable(allocates->name);
  return spec;
}

}  // namespace

Result<PoolSpec> parse_pool_spec(std::string_view text) {
  auto spec = read_spec(text);
  if (spec) return spec;
  return fail(fmt::format("cannot read --probe: {:.200}; write it like './server: pool_alloc(_, size), "
                          "pool_free(_, address)'",
                          printable(spec.error().message)),
              EINVAL);
}

}  // namespace allocprof::runtimes
