// Finds the site of a stack: the frame that its allocations are charged to, which is the innermost one that
// is the program's own. Sites and stacks get keys that depend on their text alone, so that two profiles, even
// of two builds, can be compared.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "profile/model/profile.h"
#include "proto/requests.pb.h"

namespace allocprof::profile {

uint64_t combine_keys(uint64_t first, uint64_t second);
uint64_t text_key(std::string_view text);

// Works lazily, and remembers. `profile` must outlive it.
class SiteFinder {
 public:
  explicit SiteFinder(const Profile& profile, const wire::Selection& selection = {});

  // The innermost interpreted frame, or else the innermost that is no wrapper, or else the leaf.
  wire::Frame site(uint32_t stack);
  void append_frames(uint32_t stack, google::protobuf::RepeatedPtrField<wire::Frame>& frames);
  // Appends the frames as numbers into `table`, which grows as needed. It must be empty, or that of the last
  // call.
  void append_frame_numbers(uint32_t stack, google::protobuf::RepeatedField<uint32_t>& numbers,
                            google::protobuf::RepeatedPtrField<wire::Frame>& table);

  // For the groupings that depend on the stack alone.
  uint64_t key(uint32_t stack, wire::Grouping by);
  // The rows that the stack counts in: one, unless the selection is cumulative. It lasts until the next call.
  std::span<const uint64_t> keys(uint32_t stack, wire::Grouping by);
  // The frame of the stack that the row with one of those keys is named by.
  wire::Frame row_frame(uint32_t stack, wire::Grouping by, uint64_t row_key);
  const RuntimeTraits& traits() const { return traits_; }

 private:
  static constexpr uint32_t kAllWrappers = UINT32_MAX;
  struct FunctionFacts {
    bool known = false;
    bool wrapper = false;
    uint64_t name_key = 0;
    uint64_t file_key = 0;
  };
  struct LocationFacts {
    bool known = false;
    bool unnamed = false;
    bool allocates = false;  // A wrapper that does nothing else.
    bool is_interpreted = false;
    uint32_t own_line = kAllWrappers;  // Index of its first line that is no wrapper.
    // Of that line, or else the first.
    uint64_t site_key = 0;
    uint64_t function_key = 0;
    uint64_t file_key = 0;
    uint64_t lines_key = 0;  // Of all its lines.
  };

  const FunctionFacts& function_facts(uint32_t function);
  const LocationFacts& location_facts(uint32_t location);
  bool is_inside_wrapper(uint32_t node);
  bool is_interpreted(const Location& location) const;
  uint32_t site_location(uint32_t stack);
  uint64_t stack_key(uint32_t stack);
  // Calls `visit(location, wrappers)` from the leaf up, with the number of the location's lines that are
  // stepped over, or kAllWrappers.
  template <class Visit>
  void for_each_location(uint32_t stack, const Visit& visit);
  std::string_view module_of(const Location& location) const;
  wire::Frame frame(const Location& location, const Line& line) const;

  const Profile& profile_;
  const Symbols& symbols_;
  const RuntimeTraits& traits_;
  std::vector<FunctionFacts> functions_;
  std::vector<LocationFacts> locations_;
  bool has_interpreted_frames_;
  std::vector<uint64_t> stack_keys_;
  std::vector<uint64_t> keys_;
  // Two for each location: where its lines are in the table as they are, and as wrappers.
  struct TableEntry {
    uint32_t first = 0;
    uint32_t lines = 0;
  };
  std::vector<TableEntry> table_entries_;
};

}  // namespace allocprof::profile
