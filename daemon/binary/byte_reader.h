// Reads little-endian values from bytes that a target controls. A read past the end gives zeros and makes
// ok() false for good, so a parser can read a whole record and check once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace allocprof::binary {

class ByteReader {
 public:
  explicit ByteReader(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  bool ok() const { return ok_; }
  size_t position() const { return position_; }
  size_t remaining() const { return bytes_.size() - position_; }
  void invalidate() {
    ok_ = false;
    position_ = bytes_.size();
  }
  void seek(uint64_t position) {
    if (!ok_ || position > bytes_.size()) return invalidate();
    position_ = position;
  }

  std::span<const uint8_t> take(uint64_t size) {
    if (size > remaining()) {
      invalidate();
      return {};
    }
    position_ += size;
    return bytes_.subspan(position_ - size, size);
  }
  void align(size_t alignment) { take(std::min(-position_ % alignment, remaining())); }

  template <class T>
  T read() {
    T value{};
    if (const auto bytes = take(sizeof value); !bytes.empty())
      std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }
  uint64_t uleb() { return leb(false); }
  int64_t sleb() { return static_cast<int64_t>(leb(true)); }

  std::string_view c_string() {
    const std::string_view rest(reinterpret_cast<const char*>(bytes_.data()) + position_, remaining());
    const size_t size = rest.find('\0');
    if (size == std::string_view::npos) {
      invalidate();
      return {};
    }
    position_ += size + 1;
    return rest.substr(0, size);
  }

 private:
  uint64_t leb(bool is_signed) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const auto byte = read<uint8_t>();
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte & 0x80) continue;
      if (is_signed && (byte & 0x40) && shift + 7 < 64) value |= ~uint64_t{0} << (shift + 7);
      return value;
    }
    invalidate();
    return 0;
  }

  std::span<const uint8_t> bytes_;
  size_t position_ = 0;
  bool ok_ = true;
};

// Returns the string at `offset` of a string table, or an empty one if it is out of bounds or longer than
// `max_size`.
inline std::string_view string_at(std::span<const uint8_t> table, uint64_t offset, size_t max_size = 4096) {
  if (offset >= table.size()) return {};
  return ByteReader(table.subspan(offset, std::min(table.size() - offset, max_size + 1))).c_string();
}

}  // namespace allocprof::binary
