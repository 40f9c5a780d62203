#include "daemon/inspect/advice.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/units.h"
#include "profile/model/wrappers.h"

namespace allocprof::inspect {

std::string advice_for(const wire::Explanation& explanation, bool heap_is_glibcs) {
  using Part = wire::Explanation::Part;
  const auto bytes = [&](Part::Kind kind) { return explanation.parts(kind).bytes(); };
  const auto size = [&](Part::Kind kind) { return format_size(static_cast<double>(bytes(kind))); };
  const auto command = [&](const char* words) {
    return fmt::format("'allocprof top --pid {}{}'", explanation.pid(), words);
  };
  const char* purge = heap_is_glibcs ? "malloc_trim(0)" : "the allocator's purge or decay settings";

  Part::Kind largest = std::ranges::max_element(explanation.parts(), {}, &Part::bytes)->kind();
  // Pinned space is harder to cure than returnable pages, and its sentence mentions both, so it wins even at
  // half their size.
  if (largest == Part::RETURNABLE && bytes(Part::PINNED) * 2 > bytes(largest)) largest = Part::PINNED;
  switch (largest) {
    case Part::LIVE:
      return fmt::format("Live blocks are the largest part; {} shows who holds them.", command(""));
    case Part::BEFORE_ATTACH:
      return "The largest part was allocated before the attach; start the program with 'allocprof run' to "
             "see "
             "by whom.";
    case Part::ROUNDING:
      return fmt::format("The allocator gives much more than is asked for; {} shows where.",
                         command(" --size real"));
    case Part::RETURNABLE:
      return fmt::format("The heap holds {} of whole free pages, which {} would give back.", size(largest),
                         purge);
    case Part::PINNED:
      return fmt::format(
          "The heap is fragmented: keep {} apart from short-lived ones, as in a pool, to free {}{}.",
          explanation.pinning().empty()
              ? "long-lived blocks"
              : fmt::format("the blocks of {}", profile::qualified_name(explanation.pinning(0).function())),
          size(largest),
          bytes(Part::RETURNABLE) * 10 > bytes(largest)
              ? fmt::format("; {} would give back {} now", purge, size(Part::RETURNABLE))
              : "");
    case Part::COLLECTOR:
      return "A garbage collector's heap is the largest part; its own settings decide how much it keeps.";
    case Part::MAPPINGS:
      return fmt::format("Memory mapped past the allocator is the largest part; {} shows who maps more.",
                         command(" --profile mapped"));
    case Part::STACKS:
      return "Stacks are the largest part; use fewer threads, or keep less on their stacks.";
    case Part::STATIC_DATA:
      return "Global variables and relocated library data are the largest part; the heap is not the cause.";
    case Part::FILES:
      return "Files and shared memory are the largest part; other processes may share them, and clean pages "
             "can be reclaimed.";
    default:
      return fmt::format("The largest part is unexplained; {} shows who touches new pages.",
                         command(" --profile resident"));
  }
}

}  // namespace allocprof::inspect
