#include "daemon/runtimes/ocaml/marshal.h"

#include "daemon/binary/byte_reader.h"

namespace allocprof::runtimes::ocaml {

uint64_t big_endian(std::span<const uint8_t> bytes) {
  uint64_t value = 0;
  for (const uint8_t byte : bytes) value = value << 8 | byte;
  return value;
}

class Marshalled::Parser {
 public:
  explicit Parser(Marshalled& result) : result_(result), in_(result.bytes_) {}

  bool run() {
    result_.fields_.resize(1);
    unfilled_.push_back({0, 1});
    while (!unfilled_.empty() && in_.ok()) {
      const uint32_t slot = unfilled_.back().next++;
      if (unfilled_.back().next == unfilled_.back().end) unfilled_.pop_back();
      const int64_t word = item();
      result_.fields_[slot] = word;
    }
    return in_.ok();
  }

 private:
  enum Code : uint8_t {
    kInt8 = 0x00,
    kInt16 = 0x01,
    kInt32 = 0x02,
    kInt64 = 0x03,
    kShared8 = 0x04,
    kShared16 = 0x05,
    kShared32 = 0x06,
    kDoubles32Little = 0x07,
    kBlock32 = 0x08,
    kString8 = 0x09,
    kString32 = 0x0a,
    kDoubleBig = 0x0b,
    kDoubleLittle = 0x0c,
    kDoubles8Big = 0x0d,
    kDoubles8Little = 0x0e,
    kDoubles32Big = 0x0f,
    kFixedCustom = 0x19,
    kSmallString = 0x20,
    kSmallInt = 0x40,
    kSmallBlock = 0x80,
  };
  struct Slots {
    uint32_t next, end;
  };

  uint64_t number(size_t bytes) { return big_endian(in_.take(bytes)); }
  static int64_t tagged(uint64_t value) { return static_cast<int64_t>(value << 1 | 1); }
  int64_t refuse() {
    in_.invalidate();
    return 1;
  }
  int64_t add(Object object) {
    result_.objects_.push_back(object);
    return static_cast<int64_t>(result_.objects_.size() - 1) * 2;
  }

  int64_t signed_integer(size_t bytes) {
    const size_t unused_bits = 64 - 8 * bytes;
    return tagged(static_cast<int64_t>(number(bytes) << unused_bits) >> unused_bits);
  }
  int64_t shared(uint64_t distance) {
    const size_t count = result_.objects_.size();
    return distance == 0 || distance > count ? refuse() : static_cast<int64_t>(count - distance) * 2;
  }
  int64_t block(uint64_t tag, uint64_t size) {
    if (size == 0) return tagged(0);  // An atom, which sharing does not count.
    // Each field takes a byte at least.
    const auto start = static_cast<uint32_t>(result_.fields_.size());
    if (start + size > result_.bytes_.size()) return refuse();
    result_.fields_.resize(start + size);
    unfilled_.push_back({start, static_cast<uint32_t>(start + size)});
    return add({Kind::kBlock, static_cast<uint8_t>(tag), start, static_cast<uint32_t>(size)});
  }
  int64_t bytes_of(Kind kind, uint64_t size) {
    const auto start = static_cast<uint32_t>(in_.position());
    return add({kind, 0, start, static_cast<uint32_t>(in_.take(size).size())});
  }
  int64_t boxed_integer() {
    const std::string_view name = in_.c_string();
    if (name == "_i") return bytes_of(Kind::kOther, 4);
    if (name == "_j") return bytes_of(Kind::kOther, 8);
    return name == "_n" ? bytes_of(Kind::kOther, number(1) == 1 ? 4 : 8) : refuse();
  }

  int64_t item() {
    const auto code = in_.read<uint8_t>();
    if (code >= kSmallBlock) return block(code & 0xf, code >> 4 & 7);
    if (code >= kSmallInt) return tagged(code & 0x3f);
    if (code >= kSmallString) return bytes_of(Kind::kString, code & 0x1f);
    switch (code) {
      case kInt8:
      case kInt16:
      case kInt32:
      case kInt64:
        return signed_integer(size_t{1} << code);
      case kShared8:
      case kShared16:
      case kShared32:
        return shared(number(size_t{1} << (code - kShared8)));
      case kBlock32: {
        const uint64_t header = number(4);
        return block(header & 0xff, header >> 10);
      }
      case kString8:
      case kString32:
        return bytes_of(Kind::kString, number(code == kString8 ? 1 : 4));
      case kDoubleBig:
      case kDoubleLittle:
        return bytes_of(Kind::kOther, 8);
      case kDoubles8Big:
      case kDoubles8Little:
        return bytes_of(Kind::kOther, 8 * number(1));
      case kDoubles32Big:
      case kDoubles32Little:
        return bytes_of(Kind::kOther, 8 * number(4));
      case kFixedCustom:
        return boxed_integer();
      default:
        return refuse();
    }
  }

  Marshalled& result_;
  binary::ByteReader in_;
  std::vector<Slots> unfilled_;
};

std::optional<size_t> Marshalled::length(std::span<const uint8_t> header) {
  constexpr uint64_t kMagic = 0x8495a6be;
  if (header.size() < kHeaderBytes || big_endian(header.first(4)) != kMagic) return std::nullopt;
  return kHeaderBytes + big_endian(header.subspan(4, 4));
}

std::optional<Marshalled> Marshalled::read(std::span<const uint8_t> bytes) {
  const auto total = length(bytes);
  if (!total || *total > bytes.size() || *total > kMaxBytes) return std::nullopt;
  Marshalled result;
  result.bytes_ = bytes.first(*total).subspan(kHeaderBytes);
  if (!Parser(result).run()) return std::nullopt;
  return result;
}

const Marshalled::Object* Marshalled::object(int64_t word, Kind kind) const {
  return word % 2 == 0 && objects_[word / 2].kind == kind ? &objects_[word / 2] : nullptr;
}

std::optional<int64_t> Marshalled::Value::integer() const {
  return owner_ != nullptr && word_ % 2 != 0 ? std::optional(word_ >> 1) : std::nullopt;
}

std::string_view Marshalled::Value::text() const {
  const Object* string = owner_ != nullptr ? owner_->object(word_, Kind::kString) : nullptr;
  if (string == nullptr) return {};
  return {reinterpret_cast<const char*>(owner_->bytes_.data()) + string->start, string->size};
}

bool Marshalled::Value::is_block() const {
  return owner_ != nullptr && owner_->object(word_, Kind::kBlock) != nullptr;
}

uint8_t Marshalled::Value::tag() const { return is_block() ? owner_->objects_[word_ / 2].tag : 0; }

Marshalled::Value Marshalled::Value::field(size_t index) const {
  if (!is_block()) return {};
  const Object& block = owner_->objects_[word_ / 2];
  return index < block.size ? Value(owner_, owner_->fields_[block.start + index]) : Value();
}

}  // namespace allocprof::runtimes::ocaml
