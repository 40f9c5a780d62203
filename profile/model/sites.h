// Finds the site of a stack: the frame that its allocations are charged to, which is the innermost one that
// is the program's own. frame_ranks.h says whose a frame is, and wrapper_evidence.h which of the program's
// own functions only allocate for others. Sites and stacks get keys that depend on their text alone, so that
// two profiles, even of two builds, can be compared.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "profile/model/profile.h"
#include "proto/requests.pb.h"

namespace allocprof::profile {

uint64_t combine_keys(uint64_t first, uint64_t second);
uint64_t text_key(std::string_view text);

class SiteChooser;

// Works lazily, and remembers. `profile` must outlive it.
class SiteFinder {
 public:
  // Of the selection it takes what is to be skipped, and whether rows are cumulative.
  explicit SiteFinder(const Profile& profile, const wire::Selection& selection = {});
  ~SiteFinder();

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
  // The functions that evidence has shown to be wrappers, in the stacks asked about so far.
  std::vector<std::string> found_wrappers() const;
  const RuntimeTraits& traits() const { return traits_; }

 private:
  struct FunctionKeys {
    uint64_t name = 0;
    uint64_t file = 0;  // 0 if it has none.
  };

  uint64_t line_key(const Location& location, const Line& line, wire::Grouping by);
  uint64_t stack_key(uint32_t stack);
  // Calls `visit(location, wrappers)` from the leaf up, with the number of the location's lines that are
  // stepped over.
  template <class Visit>
  void for_each_location(uint32_t stack, const Visit& visit);
  // Calls `visit(location, line)` for each frame that has a cumulative row.
  template <class Visit>
  void for_each_counted_line(uint32_t stack, const Visit& visit);
  const Location& location_of(uint32_t node) const {
    return symbols_.locations[profile_.stacks[node].location];
  }
  std::string_view module_of(const Location& location) const;
  wire::Frame frame(const Location& location, const Line& line) const;

  const Profile& profile_;
  const Symbols& symbols_;
  const RuntimeTraits& traits_;
  bool is_cumulative_;
  std::unique_ptr<SiteChooser> chooser_;
  std::vector<FunctionKeys> function_keys_;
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
