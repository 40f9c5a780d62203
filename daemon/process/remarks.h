// What a profile admits about one process. A gap is a reason why its figures may be incomplete, and keeps
// them from being called exact; a note is anything else that its user should know. Both are kept as a code
// with details, so that no logic depends on their wording, which is in remarks.cpp.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace allocprof::process {

enum class Remark : uint8_t {
  // Gaps.
  kUncoveredHeap,
  kRuntimeGap,
  kUnknownEntryPoints,
  kUnseenGrowth,
  kProbesMissFile,
  kUnreadableFile,
  kNotProbed,
  kProbedLate,
  kEndedUnprobed,
  kMappingsUnseen,
  kUnsafeToProbe,
  kEventsMayStray,
  kProbesMoved,
  kForkedWhilePaused,
  kWaited,
  kCannotPause,
  kPoolPaused,
  kEndLost,
  kStartLost,
  kDescendantsHadGaps,
  kHeapReleased,
  kGateBypassed,
  kGateTableFull,
  kGateStartedLate,
  kGateAvoided,
  kGateMissedFree,
  kGateHandOverFailed,
  kObjectsLate,
  kObjectsMissed,
  // Notes.
  kRuntimeNote,
  kInheritedForgotten,
  kGrowthOutsideHeaps,
  kGateNotYet,
  kGateRefused,
  kObjectsRefused,
  kCollectionsDropped,
  kGateStays,
};

constexpr bool is_gap(Remark code) { return code < Remark::kRuntimeNote; }

class Remarks {
 public:
  // Each is kept once. The sentence for `code` says what its subject and reason are.
  void add(Remark code, std::string_view subject = {}, std::string_view reason = {});
  void remove(Remark code);
  void remove(Remark code, std::string_view subject);
  bool has(Remark code) const;
  bool has_gaps() const;
  Remarks gaps_only() const;

  std::vector<std::string> gap_sentences() const { return sentences(true); }
  std::vector<std::string> note_sentences() const { return sentences(false); }

 private:
  struct Entry {
    Remark code;
    std::string subject;
    std::string reason;
    bool has_more = false;  // Others of its code were left out.
  };
  std::vector<std::string> sentences(bool gaps) const;

  std::vector<Entry> entries_;
};

}  // namespace allocprof::process
