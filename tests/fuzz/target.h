// A fuzz target, and what the targets share.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/binary/byte_reader.h"
#include "daemon/process/address_space.h"
#include "profile/model/profile.h"

namespace allocprof::fuzz {

using Bytes = std::span<const uint8_t>;
using Seeds = std::vector<std::string>;

struct FuzzTarget {
  std::string_view name;
  Seeds (*seeds)();
  // True if the input was accepted and got to the parser's depths, as every seed must.
  bool (*run)(Bytes input);
};

extern const FuzzTarget kElf, kCode, kNames, kRuntimes, kOcaml, kInterpreters, kRing, kProtocol, kProfile,
    kText, kHeaps;

// A broken promise is a finding, like a crash.
void require(bool condition, std::string_view promise);

inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
inline Bytes bytes_of(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

// The values' bytes, end to end.
template <class... Values>
std::string packed(const Values&... values) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  return bytes;
}
// After its length in 16 bits.
inline std::string framed(const std::string& bytes) {
  return packed(static_cast<uint16_t>(bytes.size())) + bytes;
}
// The next such piece. It is a copy, so that it is aligned and ASan guards its end.
std::vector<std::byte> take_framed(binary::ByteReader& input);

// A target of several parsers gives each a number, which is an input's first byte.
struct Part {
  Seeds (*seeds)();
  bool (*run)(Bytes input);
};
Seeds seeds_of(std::span<const Part> parts);
bool run_one_of(std::span<const Part> parts, Bytes input);

// Of what tests/fuzz/build-samples made.
std::string sample_path(const std::string& name);
std::string sample(const std::string& name);

Fd file_holding(Bytes bytes);
// Null if it is refused.
std::shared_ptr<binary::ElfFile> elf_from(Bytes bytes);
// A file whose one segment holds these bytes, at kSegmentAddress.
constexpr uint64_t kSegmentAddress = 0x10000;
std::shared_ptr<binary::ElfFile> elf_around(Bytes segment);
// Maps the file's code, so that its addresses are `bias` higher in the process.
std::shared_ptr<const process::Module> load_module(const std::string& path, uint64_t bias,
                                                   process::AddressSpace& space);

// What the recorder makes of the ring's first seed: forks, peaks, lifetimes and estimates.
profile::Profile recorded_profile();

}  // namespace allocprof::fuzz
