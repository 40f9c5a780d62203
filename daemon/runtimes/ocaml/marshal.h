// Reads OCaml's Marshal format, in which bytecode keeps its debug information. The bytes are untrusted, so
// time and memory stay proportional to their number. OCaml's own reader makes no such promise, and needs its
// runtime.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace allocprof::runtimes::ocaml {

// Refers to the bytes that it was read from.
class Marshalled {
 public:
  static constexpr size_t kHeaderBytes = 20;
  static constexpr size_t kMaxBytes = size_t{64} << 20;

  // Asking for what a value does not have gives nothing, so paths need checking only at their end.
  class Value {
   public:
    Value() = default;
    std::optional<int64_t> integer() const;
    std::string_view text() const;
    bool is_block() const;
    uint8_t tag() const;
    Value field(size_t index) const;

   private:
    friend class Marshalled;
    Value(const Marshalled* owner, int64_t word) : owner_(owner), word_(word) {}

    const Marshalled* owner_ = nullptr;
    int64_t word_ = 0;  // Odd for an integer, as in OCaml; otherwise twice an object's index.
  };

  // The length of the value that starts with this header, header included.
  static std::optional<size_t> length(std::span<const uint8_t> header);
  static std::optional<Marshalled> read(std::span<const uint8_t> bytes);

  Value root() const { return {this, fields_[0]}; }
  // Sharing can make cycles, so a walk must stop after this many blocks.
  size_t object_count() const { return objects_.size(); }

 private:
  class Parser;
  enum class Kind : uint8_t { kBlock, kString, kOther };
  struct Object {
    Kind kind = Kind::kOther;
    uint8_t tag = 0;
    uint32_t start = 0;  // In `fields_`, or for a string in `bytes_`.
    uint32_t size = 0;
  };

  const Object* object(int64_t word, Kind kind) const;

  std::span<const uint8_t> bytes_;
  std::vector<Object> objects_;
  std::vector<int64_t> fields_;
};

uint64_t big_endian(std::span<const uint8_t> bytes);

}  // namespace allocprof::runtimes::ocaml
