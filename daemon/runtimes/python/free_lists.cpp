#include "daemon/runtimes/python/free_lists.h"

#include <fmt/format.h>

#include <algorithm>

namespace allocprof::runtimes::python {

bool is_reused_unseen(const Build& build, std::string_view type, uint64_t size, bool sees_reuse) {
  // A table of eight slots, a tuple of 20 items and an int of one digit, each in the build where it is
  // largest.
  constexpr uint64_t kLargestTable = 168, kLargestTuple = 208, kLargestInt = 48;
  constexpr std::string_view kAlways[] = {
      "float", "list", "dict", "slice", "frame", "_contextvars.Context", "Context", "async_generator_asend"};
  constexpr std::string_view kFrom314[] = {
      "method", "builtin_function_or_method", "range", "range_iterator", "list_iterator", "tuple_iterator"};
  if (type == "(table of dict)") return size <= kLargestTable;
  if (sees_reuse) return false;
  if (type == "tuple") return size <= kLargestTuple;
  if (type == "int") return build.minor >= 14 && size <= kLargestInt;
  return std::ranges::count(kAlways, type) != 0 ||
         (build.minor >= 14 && std::ranges::count(kFrom314, type) != 0);
}

std::string unseen_reuse_note(const Build& build, bool sees_reuse) {
  const std::string_view what = sees_reuse          ? "the tables of small dicts"
                                : build.minor >= 14 ? "tuples, lists, dicts, floats and ints"
                                                    : "tuples, lists, dicts and floats";
  const std::string_view cure = sees_reuse ? ""
                                : build.minor < 13
                                    ? " From Python 3.13 the gate sees such reuse."
                                    : " The gate sees such reuse while tracemalloc is off, but in a busy "
                                      "process only once new objects hold about 1 MB.";
  return fmt::format(
      "Python reuses the memory of {} unseen, so one may be shown at the line that had its memory first; "
      "the error bars of those rows take in all such objects.{}",
      what, cure);
}

}  // namespace allocprof::runtimes::python
