#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <random>
#include <set>

#include "base/files.h"
#include "daemon/runtimes/ocaml/bytecode_file.h"
#include "daemon/runtimes/ocaml/limit_checks.h"
#include "daemon/runtimes/ocaml/marshal.h"
#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes::ocaml {
namespace {

using Bytes = std::vector<uint8_t>;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

Bytes with_header(const Bytes& body) {
  Bytes bytes = {0x84, 0x95, 0xa6, 0xbe};
  for (const int shift : {24, 16, 8, 0}) bytes.push_back(static_cast<uint8_t>(body.size() >> shift));
  bytes.resize(Marshalled::kHeaderBytes);
  bytes.insert(bytes.end(), body.begin(), body.end());
  return bytes;
}

Fd file_holding(const std::string& bytes) {
  Fd file(memfd_create("sample", 0));
  EXPECT_TRUE(write_all(file.get(), bytes));
  return file;
}

// What OCaml's Marshal gives for `let s = "ab" in (s, -300, [s], 1.5, 7L)`.
const Bytes kTuple = {0xd0, 0x22, 'a',  'b',  0x01, 0xfe, 0xd4, 0xa0, 0x04, 0x02, 0x40, 0x0c, 0, 0, 0, 0,
                      0,    0,    0xf8, 0x3f, 0x19, '_',  'j',  0,    0,    0,    0,    0,    0, 0, 0, 7};

TEST(Marshal, ReadsIntegersStringsAndSharing) {
  const Bytes bytes = with_header(kTuple);
  const auto value = Marshalled::read(bytes);
  ASSERT_TRUE(value);
  EXPECT_EQ(value->root().field(0).text(), "ab");
  EXPECT_EQ(value->root().field(1).integer(), -300);
  EXPECT_EQ(value->root().field(2).field(0).text(), "ab");
  EXPECT_EQ(value->root().field(5).field(0).integer(), std::nullopt);
  EXPECT_EQ(value->object_count(), 5U);
}

TEST(Marshal, RefusesWhatIsCutShortOrClaimsTooMuch) {
  for (auto end = kTuple.begin(); end != kTuple.end(); ++end)
    EXPECT_FALSE(Marshalled::read(with_header({kTuple.begin(), end})));
  EXPECT_FALSE(Marshalled::read(with_header({0x08, 0xff, 0xff, 0xfc, 0x00})));  // Four million fields.
  EXPECT_FALSE(Marshalled::read(with_header({0x90, 0x04, 0x02})));              // Shares what never was.
}

TEST(Marshal, NestingNeedsNoStack) {
  Bytes body(1'000'000, 0x90);
  body.push_back(0x40);
  EXPECT_TRUE(Marshalled::read(with_header(body)));
}

TEST(OcamlNames, AreAsInTheSource) {
  EXPECT_EQ(source_name("Stdlib__Hashtbl.add"), "Stdlib.Hashtbl.add");
  EXPECT_EQ(source_name("Main.a__b"), "Main.a__b");
  EXPECT_EQ(name_of_symbol("camlStdlib__List__rev_map_123"), "Stdlib.List.rev_map");
  EXPECT_EQ(name_of_symbol("camlMain__entry"), "Main");
  EXPECT_EQ(name_of_symbol("caml_curry2_1"), "caml_curry2_1");
}

std::set<std::string> allocation_places(BytecodeFile& file) {
  std::set<std::string> places;
  for (uint64_t offset = 0; offset < file.code_bytes(); offset += 4) {
    const SourcePosition place = file.place_of_allocation(offset);
    places.insert(place.function + " " + place.file + ":" + std::to_string(place.line));
  }
  return places;
}

TEST(BytecodeFile, GivesTheLinesOfAllocations) {
  auto file = BytecodeFile::open(open_file(OCAML_SAMPLE ".byte", O_RDONLY).value());
  ASSERT_TRUE(file);
  const auto places = allocation_places(*file);
  EXPECT_THAT(places, Contains("Sample.nest sample.ml:2"));
  EXPECT_THAT(places, Contains("Sample.nest sample.ml:3"));
  EXPECT_FALSE(file->is_damaged());
}

TEST(BytecodeFile, SurvivesDamageAnywhere) {
  const std::string whole = read_file(OCAML_SAMPLE ".byte").value();
  std::mt19937 random(1);
  int noticed = 0;
  for (int round = 0; round < 40; round++) {
    std::string bytes = whole;
    for (int hit = 0; hit < 50; hit++) bytes[random() % bytes.size()] = static_cast<char>(random());
    bytes[bytes.size() - 1 - random() % 80] = static_cast<char>(round % 2 == 0 ? random() : 0);
    auto file = BytecodeFile::open(file_holding(bytes));
    if (file) allocation_places(*file);
    noticed += !file || file->is_damaged() ? 1 : 0;
  }
  EXPECT_GT(noticed, 20);
  EXPECT_FALSE(BytecodeFile::open(file_holding("short")));
}

std::shared_ptr<binary::ElfFile> native_sample(const std::function<void(std::string&)>& change = nullptr) {
  std::string bytes = read_file(OCAML_SAMPLE ".opt").value();
  if (change) change(bytes);
  return binary::ElfFile::open(file_holding(bytes), "sample").value();
}

TEST(OcamlFrameTable, SplitsACombinedAllocation) {
  const auto file = native_sample();
  const auto table = DescriptorTable::read(*file, file->find_symbols({"caml_frametable"}).at(0).address);
  ASSERT_TRUE(table);
  std::vector<std::pair<uint32_t, uint32_t>> words_and_lines;
  for (const auto& [address, descriptor] : table->descriptors()) {
    for (size_t block = 0; block < descriptor.block_count; block++) {
      const auto places = table->places_of(descriptor, block);
      if (!places.empty() && places[0].function == "Sample.nest")
        words_and_lines.emplace_back(table->words_of(descriptor, block), places[0].line);
    }
  }
  EXPECT_THAT(words_and_lines, ElementsAre(std::pair(3, 3), std::pair(4, 2)));
}

TEST(OcamlRecogniser, DeclinesAProgramWithAnUnknownLimitCheck) {
  Findings intact, changed;
  ocaml_runtime().recognise(*native_sample(), intact);
  EXPECT_EQ(intact.collectors.size(), 1U);
  // `cmp (%r14), %r15; jb` becomes `jbe`.
  ocaml_runtime().recognise(
      *native_sample([](std::string& bytes) { bytes[bytes.find("\x4d\x3b\x3e\x72") + 3] = 0x76; }), changed);
  EXPECT_TRUE(changed.collectors.empty());
  EXPECT_THAT(changed.gaps, ElementsAre(HasSubstr("not that of a standard OCaml 4.13 build")));
}

}  // namespace
}  // namespace allocprof::runtimes::ocaml
