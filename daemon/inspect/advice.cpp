#include "daemon/inspect/advice.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/units.h"
#include "profile/model/wrappers.h"

namespace allocprof::inspect {
namespace {

using Part = wire::Explanation::Part;

std::string size_of(uint64_t bytes) { return format_size(static_cast<double>(bytes)); }

Part::Kind largest_part(const wire::Explanation& explanation) {
  // An allocator's tables follow the size of its heap, so they are never what is to be cured.
  const auto weight = [](const Part& part) {
    return part.kind() == Part::ALLOCATOR_TABLES ? 0 : part.bytes();
  };
  const Part& largest = *std::ranges::max_element(explanation.parts(), {}, weight);
  // Pinned space is harder to cure than returnable pages, and its sentence mentions both, so it wins even at
  // half their size.
  return largest.kind() == Part::RETURNABLE && explanation.parts(Part::PINNED).bytes() * 2 > largest.bytes()
             ? Part::PINNED
             : largest.kind();
}

const char* purge_call(Allocator allocator) {
  return allocator == Allocator::kGlibc ? "malloc_trim(0)" : "mallctl(\"arena.4096.purge\")";
}

std::string advise_on_fragments(const wire::Explanation& explanation, const Circumstances& facts) {
  const uint64_t pinned = explanation.parts(Part::PINNED).bytes();
  return fmt::format(
      "The heap is fragmented: keep {} apart from short-lived ones, as in a pool, to free {}{}.",
      explanation.pinning().empty()
          ? "long-lived blocks"
          : fmt::format("the blocks of {}", profile::qualified_name(explanation.pinning(0).function())),
      size_of(pinned),
      facts.returnable_in && facts.returnable_bytes * 10 > pinned
          ? fmt::format("; {} would give back {} now", purge_call(*facts.returnable_in),
                        size_of(facts.returnable_bytes))
          : "");
}

std::string advise_on_kept(const Circumstances& facts) {
  if (facts.thread_top_bytes >= facts.cached_bytes) {
    return fmt::format(
        "glibc keeps {} free at the ends of its threads' arenas, where malloc_trim does not reach; "
        "start the program with MALLOC_TRIM_THRESHOLD_=131072 to have it given back.",
        size_of(facts.thread_top_bytes));
  }
  return fmt::format(
      "Threads' caches hold {} of freed blocks; start the program with {} to do without them, at "
      "some cost in speed.",
      size_of(facts.cached_bytes),
      facts.caches_of == Allocator::kGlibc ? "GLIBC_TUNABLES=glibc.malloc.tcache_count=0"
                                           : "MALLOC_CONF=tcache:false");
}

std::string advise_on_stacks(const Circumstances& facts) {
  constexpr size_t kCachedStacks = 8;  // glibc keeps a few for its next threads.
  if (facts.stacks > 2 * facts.threads + kCachedStacks) {
    return fmt::format(
        "Stacks are the largest part, and {} of the {} have no thread. Unless they are "
        "coroutines', join or detach the threads that end.",
        facts.stacks - facts.threads, facts.stacks);
  }
  if (facts.threads <= 1)
    return "The stack is the largest part, and never shrinks; keep less on it at its deepest.";
  return fmt::format(
      "The stacks of {} threads are the largest part; use fewer threads, or keep less on their stacks.",
      facts.threads);
}

}  // namespace

std::string advice_for(const wire::Explanation& explanation, const Circumstances& circumstances) {
  const auto command = [&](const char* name, const char* flags = "") {
    return fmt::format("'allocprof {} --pid {}{}'", name, explanation.pid(), flags);
  };
  const Part::Kind largest = largest_part(explanation);
  const std::string size = size_of(explanation.parts(largest).bytes());
  switch (largest) {
    case Part::LIVE:
      return fmt::format("Live blocks are the largest part; {} shows what they are and who holds them{}.",
                         command("inspect"),
                         circumstances.is_profiled ? ", and " + command("top") + " who allocated them" : "");
    case Part::BEFORE_ATTACH:
      return fmt::format(
          "The largest part was allocated before the attach; {} shows what it is and who holds it.",
          command("inspect"));
    case Part::ROUNDING:
      return fmt::format("The allocator gives much more than is asked for; {} shows where.",
                         command("top", " --size real"));
    case Part::RETURNABLE:
      if (!circumstances.returnable_in)
        return fmt::format("The heap holds {} of whole free pages, which its allocator has not given back.",
                           size);
      return fmt::format("The heap holds {} of whole free pages, which {} would give back.",
                         size_of(circumstances.returnable_bytes), purge_call(*circumstances.returnable_in));
    case Part::PINNED:
      return advise_on_fragments(explanation, circumstances);
    case Part::KEPT:
      return advise_on_kept(circumstances);
    case Part::LAZILY_FREED:
      return fmt::format("{} was given up with MADV_FREE, and the kernel takes it back when it needs memory.",
                         size);
    case Part::COLLECTOR:
      return "A garbage collector's heap is the largest part; its own settings decide how much it keeps.";
    case Part::MAPPINGS:
      return fmt::format("Memory mapped past the allocator is the largest part; {} shows who maps more.",
                         command("top", " --profile mapped"));
    case Part::SHARED:
      return fmt::format(
          "Shared memory is the largest part, and cannot be reclaimed without swap; {} shows who maps "
          "more.",
          command("top", " --profile mapped"));
    case Part::STACKS:
      return advise_on_stacks(circumstances);
    case Part::STATIC_DATA:
      return "Global variables and relocated library data are the largest part; the heap is not the cause.";
    case Part::FILES:
      return "Pages of files are the largest part; the kernel takes them back when it needs memory.";
    default:
      return fmt::format("The largest part is unexplained; {} shows who touches new pages.",
                         command("top", " --profile resident"));
  }
}

}  // namespace allocprof::inspect
