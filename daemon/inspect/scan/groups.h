// Sorts blocks into groups by what they are: a C++ class, a Python type, or else a size and a look.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>
#include <string>
#include <vector>

#include "daemon/inspect/walkers/block_table.h"

namespace allocprof::inspect {

using GroupNumber = uint16_t;

struct Group {
  enum class Kind : uint8_t { kClass, kPythonType, kText, kPointers, kZeros, kData };
  static constexpr std::array<std::string_view, 6> kKindNames{"class",    "python", "text",
                                                              "pointers", "zeros",  "data"};

  Kind kind = Kind::kData;
  std::string type;  // For the first two kinds.
  uint64_t blocks = 0;
  uint64_t bytes = 0;
  uint64_t smallest = UINT64_MAX;
  uint64_t largest = 0;

  // "Session", or "text of 48 B to 64 B".
  std::string name() const;
};

// What reading a whole block has shown.
struct BlockLook {
  std::span<const uint64_t> head;
  uint64_t words_set = 0;
  uint64_t pointers = 0;

  Group::Kind kind() const;
};

class Groups {
 public:
  Groups();

  GroupNumber of_type(Group::Kind kind, const std::string& type);
  GroupNumber of_look(Group::Kind kind, uint64_t bytes);
  void count(GroupNumber number, const Block& block);

  size_t size() const { return groups_.size(); }
  const Group& operator[](GroupNumber number) const { return groups_[number]; }

 private:
  GroupNumber add(Group::Kind kind, const std::string& type);

  std::vector<Group> groups_;
  absl::flat_hash_map<std::string, GroupNumber> by_type_;
  absl::flat_hash_map<uint64_t, GroupNumber> by_look_;
};

}  // namespace allocprof::inspect
