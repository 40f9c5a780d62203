#include "daemon/process/remarks.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace allocprof::process {
namespace {

// {0} is the subject and {1} the reason.
std::string_view wording_of(Remark code) {
  switch (code) {
    case Remark::kUncoveredHeap:
    case Remark::kRuntimeGap:
    case Remark::kRuntimeNote:
      return "{0}";  // A runtime words its own.
    case Remark::kUnknownEntryPoints:
      return "{0} exports functions that allocprof does not know, so what they allocate or free is missed: "
             "{1}.";
    case Remark::kUnseenGrowth:
    case Remark::kGrowthOutsideHeaps:
      return "It grew by {0} that no recorded block accounts for, in {1}; --profile resident shows what "
             "touched that memory.";
    case Remark::kProbesMissFile:
      return "The allocator in {0} is not probed, since the overlay has copied the file up after it was "
             "loaded; restart the process.";
    case Remark::kUnreadableFile:
      return "{0} cannot be read, so an allocator in it would be missed: {1}.";
    case Remark::kNotProbed:
      return "The allocator in {0} is not probed: {1}.";
    case Remark::kProbedLate:
      return "{0} ran for a moment before it was probed, so its first allocations may be missing.";
    case Remark::kEndedUnprobed:
      return "It ended before it could be probed.";
    case Remark::kMappingsUnseen:
      return "Libraries that it loads are not seen: {0}.";
    case Remark::kUnsafeToProbe:
      return "It is not probed, because {0}.";
    case Remark::kEventsMayStray:
      return "Before Linux 6.12, probes can miss a moment after a fork by a new process or thread.";
    case Remark::kProbesMoved:
      return "Its probes were moved when its main thread exited, and may have missed some calls.";
    case Remark::kForkedWhilePaused:
      return "It was forked by a process whose probes were paused, so its first allocations may be missing.";
    case Remark::kWaited:
      return "It began among more new processes than the budget allows, so its first second was not probed; "
             "`allocprof run` or --max-overhead off sees it.";
    case Remark::kCannotPause:
      return "It went over its budget and {0} is no longer profiled, since its probes cannot be paused: {1}.";
    case Remark::kPoolPaused:
      return "While a pool's probes are paused, the memory that it takes from malloc counts as malloc's.";
    case Remark::kEndLost:
      return "The event for its end was lost, so the time and manner of it are unknown.";
    case Remark::kStartLost:
      return "The event for its fork or exec was lost, so it was taken up from /proc, without its earlier "
             "blocks.";
    case Remark::kDescendantsHadGaps:
      return "Some of its ended descendants had gaps.";
    case Remark::kHeapReleased:
      return "mi_heap_destroy freed blocks without naming them, so they count as live until their addresses "
             "are reused.";
    case Remark::kGateBypassed:
      return "Pointers saved before the attach go around the gate ({0}); --no-fast sees those calls.";
    case Remark::kGateTableFull:
      return "{0} older blocks did not fit in the gate, so their frees are not seen.";
    case Remark::kGateStartedLate:
      return "One of its libraries insists on starting before the gate, so what libraries allocated as they "
             "started is missing; --no-fast sees it.";
    case Remark::kGateAvoided:
      return "Some calls may go around the gate, because {0}; --no-fast sees them.";
    case Remark::kGateMissedFree:
      return "A block was freed without passing the gate, so live figures may be too high; --no-fast sees "
             "every call.";
    case Remark::kGateHandOverFailed:
      return "Some calls were missed while it went back from the gate to uprobes.";
    case Remark::kObjectsLate:
      return "Python ran for a moment before the gate was in its allocator, so its first objects are "
             "missing; "
             "`allocprof run --fast` sees them.";
    case Remark::kObjectsMissed:
      return "The gate was taken out of Python's allocator, so the objects from before then are no longer "
             "known.";
    case Remark::kObjectsRefused:
      return "The gate does not sample Python's objects, because {0}.";
    case Remark::kCollectionsDropped:
      return "Python's collections are no longer counted, since probing them cost too much; --max-overhead "
             "off "
             "counts them all.";
    case Remark::kInheritedForgotten:
      return "The blocks that it inherited are no longer listed.";
    case Remark::kGateNotYet:
      return "It is under uprobes, since the gate was not preloaded into it; the gate is tried once it is "
             "busy.";
    case Remark::kGateRefused:
      return "It is under uprobes and not the gate, because {0}.";
    case Remark::kGateStays:
      break;
  }
  return "The gate stays in it, where it does no harm, because {0}.";
}

}  // namespace

void Remarks::add(Remark code, std::string_view subject, std::string_view reason) {
  // A target chooses how many files it maps, so each code has a bound. No code can crowd out another.
  constexpr ptrdiff_t kMostOfOneCode = 16;
  Entry entry{code, printable(subject), printable(reason)};
  const auto is_same = [&](const Entry& old) {
    return old.code == code && old.subject == entry.subject && old.reason == entry.reason;
  };
  if (std::ranges::any_of(entries_, is_same)) return;
  if (std::ranges::count(entries_, code, &Entry::code) < kMostOfOneCode)
    return entries_.push_back(std::move(entry));
  std::ranges::find(entries_.rbegin(), entries_.rend(), code, &Entry::code)->has_more = true;
}

void Remarks::remove(Remark code) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.code == code; });
}

void Remarks::remove(Remark code, std::string_view subject) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.code == code && entry.subject == subject; });
}

bool Remarks::has(Remark code) const { return std::ranges::count(entries_, code, &Entry::code) != 0; }

bool Remarks::has_gaps() const { return std::ranges::any_of(entries_, is_gap, &Entry::code); }

Remarks Remarks::gaps_only() const {
  Remarks gaps = *this;
  std::erase_if(gaps.entries_, [](const Entry& entry) { return !is_gap(entry.code); });
  return gaps;
}

std::vector<std::string> Remarks::sentences(bool gaps) const {
  std::vector<std::string> sentences;
  for (const Entry& entry : entries_) {
    if (is_gap(entry.code) != gaps) continue;
    sentences.push_back(fmt::format(fmt::runtime(wording_of(entry.code)), entry.subject, entry.reason));
    if (entry.has_more) sentences.back() += " There are more like this, which are not listed.";
  }
  return sentences;
}

}  // namespace allocprof::process
