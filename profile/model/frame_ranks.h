// Ranks frames by whose code they are, as far as names, files and modules can tell: a wrapper's, a library's
// or the user's. A site is the innermost frame of the highest rank in its stack, so library code is stepped
// over only when better is beneath it.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/runtime_traits.h"
#include "profile/model/profile.h"
#include "proto/requests.pb.h"

namespace allocprof::profile {

enum class FrameRank : uint8_t {
  kWrapper,  // It is in the lists of wrappers.h, or the user has asked to skip it.
  kLikelyWrapper,
  kHeader,     // Code from a system or third-party header, compiled into the program.
  kInstalled,  // A library or program of the distribution.
  kOwn,
  // An interpreted line pays for what the interpreter and its extensions do for it, so these come higher.
  kStandardLibrary,
  kLauncher,  // The script in bin/ that starts an installed program, and is beneath every stack of it.
  kPackage,
  kOwnScript,
};

// Works lazily, and remembers. `symbols` must outlive it.
class FrameRanks {
 public:
  struct OfLocation {
    bool is_known = false;
    FrameRank rank = FrameRank::kWrapper;
    bool is_unnamed = false;
    bool is_allocator = false;       // Whatever it calls is the inside of an allocator, as with operator new.
    bool is_malloc_wrapper = false;  // It is listed, and does nothing but allocate.
    uint32_t line = 0;               // Index of its first line of that rank.
  };

  FrameRanks(const Symbols& symbols, const wire::Selection& selection);

  const OfLocation& of(uint32_t location) {
    return locations_[location].is_known ? locations_[location] : rank_location(location);
  }
  FrameRank of_line(const Location& location, size_t line);
  bool has_interpreted_frames() const { return has_interpreted_frames_; }
  // No native frame ranks higher than this, so a search can end at one that has it.
  FrameRank highest_native() const { return highest_native_; }

 private:
  struct OfFunction {
    bool is_known = false;
    bool is_allocator = false;
    FrameRank rank = FrameRank::kOwn;
  };

  const OfLocation& rank_location(uint32_t location);
  const OfFunction& of_function(uint32_t function);
  bool is_skipped(std::string_view name) const;
  FrameRank rank_of_script(const Function& function) const;

  const Symbols& symbols_;
  const RuntimeTraits& traits_;
  std::vector<std::string> skipped_;
  absl::flat_hash_set<std::string> agreed_wrappers_;
  std::vector<FrameRank> modules_;
  std::vector<OfFunction> functions_;
  std::vector<OfLocation> locations_;
  FrameRank highest_native_ = FrameRank::kWrapper;
  bool has_interpreted_frames_ = false;
};

}  // namespace allocprof::profile
