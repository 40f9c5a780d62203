// Chooses the site of one stack, and the two frames that may be shown beside it. sites.h turns these into the
// keys and names of rows.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "profile/model/frame_ranks.h"
#include "profile/model/wrapper_evidence.h"

namespace allocprof::profile {

// One line of one node of a stack.
struct ChosenFrame {
  uint32_t node = 0;
  uint32_t line = 0;
  FrameRank rank = FrameRank::kWrapper;
};

class SiteChooser {
 public:
  SiteChooser(const Profile& profile, const wire::Selection& selection);

  // The innermost frame of the highest rank. The stack must not be empty.
  ChosenFrame site(uint32_t stack);
  // Returns nothing if the site has a name itself, or if only the C library is above it.
  std::optional<ChosenFrame> named_caller(const ChosenFrame& site);
  // The function of a library that the site called, such as "json.loads"; empty if it called none.
  std::string library_function(uint32_t stack, const ChosenFrame& site);
  FrameRanks& ranks() { return ranks_; }
  // For each function, whether evidence has made it a wrapper in some stack so far.
  const std::vector<bool>& found_wrappers() const { return found_wrappers_; }

 private:
  const FrameRanks::OfLocation& rank_of(uint32_t node) { return ranks_.of(profile_.stacks[node].location); }
  ChosenFrame interpreted_site(uint32_t stack);
  ChosenFrame native_site(uint32_t stack);
  void note_wrappers(uint32_t node, size_t lines);

  const Profile& profile_;
  FrameRanks ranks_;
  WrapperEvidence evidence_;
  std::vector<bool> found_wrappers_;
};

}  // namespace allocprof::profile
