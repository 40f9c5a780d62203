#include "profile/formats/fields.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <array>

namespace allocprof::profile {

bool for_each_field(std::string_view message, const std::function<bool(const RawField&)>& visit) {
  using Format = google::protobuf::internal::WireFormatLite;
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(message.data()),
                                               static_cast<int>(message.size()));
  for (size_t start = 0; start < message.size(); start = input.CurrentPosition()) {
    const uint32_t tag = input.ReadTag();
    RawField field{.number = tag >> 3};
    if (field.number == 0) return false;
    if (Format::GetTagWireType(tag) == Format::WIRETYPE_LENGTH_DELIMITED) {
      int size = 0;
      if (!input.ReadVarintSizeAsInt(&size) || !input.Skip(size)) return false;
      field.payload = message.substr(input.CurrentPosition() - size, size);
    } else if (!Format::SkipField(&input, tag)) {
      return false;
    }
    field.whole = message.substr(start, input.CurrentPosition() - start);
    if (!visit(field)) return false;
  }
  return true;
}

std::string field_header(uint32_t number, size_t size) {
  using google::protobuf::io::CodedOutputStream;
  constexpr uint32_t kLengthDelimited = 2;
  std::array<uint8_t, 16> header{};
  uint8_t* end = CodedOutputStream::WriteTagToArray(number << 3 | kLengthDelimited, header.data());
  return {header.data(), CodedOutputStream::WriteVarint64ToArray(size, end)};
}

}  // namespace allocprof::profile
