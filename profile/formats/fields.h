// Walks the top-level fields of a serialized protobuf message without parsing them. A small hostile file can
// parse into gigabytes of empty entries, so the reader counts them first.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace allocprof::profile {

struct RawField {
  uint32_t number = 0;
  std::string_view whole;    // With its tag.
  std::string_view payload;  // Of a length-delimited field.
};

// False if `message` is not whole fields, or once `visit` returns false.
bool for_each_field(std::string_view message, const std::function<bool(const RawField&)>& visit);

// Returns the tag and length that come before a field of `size` bytes.
std::string field_header(uint32_t number, size_t size);

}  // namespace allocprof::profile
