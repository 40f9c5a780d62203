// The lines, functions and files that the page's table lists, and the texts that name them. An entry is one
// row of `top`, or beside a baseline one row of `diff`, which matches the two sides by name.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>

#include "profile/model/sites.h"

namespace allocprof::profile {

// Numbers each distinct text. The empty one is 0.
class TextTable {
 public:
  TextTable() { number_of(""); }

  uint32_t number_of(std::string_view text);
  const std::deque<std::string>& texts() const { return texts_; }

 private:
  std::deque<std::string> texts_;  // A deque never moves them, so the keys below stay valid.
  absl::flat_hash_map<std::string_view, uint32_t> numbers_;
};

class TableEntries {
 public:
  struct Entry {
    uint32_t name = 0;
    uint32_t place = 0;
    uint32_t remark = 0;
  };

  TableEntries(TextTable& texts, bool is_comparison) : texts_(texts), is_comparison_(is_comparison) {}

  // Replaces `numbers` with the entries that `stack` counts under. As in `top`, a row is named by its largest
  // stack, so this takes the stack's live and allocated bytes.
  void list(SiteFinder& sites, uint32_t stack, wire::Grouping by, std::pair<double, double> size,
            std::vector<uint32_t>& numbers);
  // Call it after the last stack of each profile. An entry keeps the names of the first profile that has it.
  void finish_profile(SiteFinder& sites);
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  using RowKey = std::pair<wire::Grouping, uint64_t>;
  // A row of `top` for the profile that is being listed.
  struct TopRow {
    uint32_t entry = 0;
    uint32_t stack = 0;
    std::pair<double, double> size;
  };

  uint32_t entry_for(SiteFinder& sites, uint32_t stack, RowKey key);
  Entry describe(const wire::Frame& frame, wire::Grouping by);

  TextTable& texts_;
  bool is_comparison_;
  std::vector<Entry> entries_;
  size_t named_ = 0;  // The entries before this one have their names.
  absl::flat_hash_map<RowKey, TopRow> rows_;
  absl::flat_hash_map<RowKey, uint32_t> matches_;  // In a comparison: entries by the key of their name.
};

}  // namespace allocprof::profile
