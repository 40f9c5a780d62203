#include "daemon/binary/symbolizer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <sstream>

#include "daemon/binary/demangle.h"
#include "tests/unit/daemon/binary/fixtures.h"

namespace allocprof::binary {
namespace {

using namespace fixtures;

Symbolizer symbolizer_for(const std::shared_ptr<ElfFile>& file, bool may_map = false) {
  const Fd root(open("/", O_PATH));
  return {file, find_debug_files(*file, &root), {.may_map = may_map}};
}

// Each address's frames as "path:line ...".
std::vector<std::string> places_by_llvm(const std::string& path, const std::vector<uint64_t>& addresses) {
  std::istringstream output(
      output_of(fmt::format("llvm-symbolizer-19 --no-debuginfod --functions=none --obj={} {:#x}", path,
                            fmt::join(addresses, " "))));
  std::vector<std::string> places(1);
  for (std::string line; std::getline(output, line);) {
    if (line.empty()) {
      places.emplace_back();
    } else {
      places.back() +=
          std::filesystem::path(line.substr(0, line.rfind(':'))).lexically_normal().string() + " ";
    }
  }
  places.pop_back();
  return places;
}

void expect_places_like_llvm(const std::shared_ptr<ElfFile>& file, const std::string& reference,
                             const std::vector<uint64_t>& addresses, bool may_map) {
  const auto expected = places_by_llvm(reference, addresses);
  ASSERT_EQ(expected.size(), addresses.size());
  Symbolizer symbolizer = symbolizer_for(file, may_map);
  EXPECT_EQ(symbolizer.problem(), "");
  for (size_t i = 0; i < addresses.size(); ++i) {
    std::string places;
    for (const SourceLine& line : symbolizer.find(*file->offset_of_address(addresses[i]))) {
      places += fmt::format("{}:{} ", line.file, line.line);
    }
    ASSERT_EQ(places, expected[i]) << std::hex << addresses[i];
  }
}

class EachDebugForm : public ::testing::TestWithParam<const char*> {};

TEST_P(EachDebugForm, GivesTheLinesThatLlvmGives) {
  const std::string name = GetParam();
  const std::map<std::string, std::string> made_from = {
      {"zlib-gnu.so", "dwarf5.so"},      {"zstd.so", "dwarf5.so"}, {"debuglink.so", "dwarf5.so"},
      {"checksum.so", "no-build-id.so"}, {"dwz.so", "dwarf4.so"},  {"debug-sup.so", "dwarf5.so"}};
  const auto reference = elf(made_from.contains(name) ? made_from.at(name) : name);
  std::vector<uint64_t> addresses;
  for (const Symbol& symbol :
       reference->find_symbols({"chain", "realigned_frame", "_ZN4shop15saves_registersEPFvPvES0_"})) {
    for (uint64_t i = 0; i < symbol.size; ++i) addresses.push_back(symbol.address + i);
  }
  ASSERT_GT(addresses.size(), 100);
  for (const bool may_map : {false, true})
    expect_places_like_llvm(elf(name), reference->path(), addresses, may_map);
}

INSTANTIATE_TEST_SUITE_P(Symbolizer, EachDebugForm,
                         ::testing::Values("dwarf5.so", "dwarf4.so", "gold.so", "mold.so", "clang-lld.so",
                                           "zlib.so", "zlib-gnu.so", "zstd.so", "debuglink.so", "checksum.so",
                                           "dwz.so", "debug-sup.so"),
                         test_name);

TEST(Symbolizer, GivesTheLinesThatLlvmGivesForLibc) {
  const auto libc = open_elf("/lib/x86_64-linux-gnu/libc.so.6").value();
  ASSERT_TRUE(find_debug_files(*libc, nullptr).separate) << "install libc6-dbg";
  std::vector<uint64_t> addresses;
  for (const Symbol& symbol : libc->find_symbols({"malloc", "qsort_r", "getaddrinfo"})) {
    for (uint64_t i = 0; i < symbol.size; i += 13) addresses.push_back(symbol.address + i);
  }
  expect_places_like_llvm(libc, libc->path(), addresses, false);

  Symbolizer symbolizer = symbolizer_for(libc);
  for (const char* name : {"free", "strdup", "fopen", "__libc_start_main"}) {
    const uint64_t address = libc->find_symbols({name}).at(0).address;
    EXPECT_EQ(symbolizer.find(*libc->offset_of_address(address)).back().function, name);
  }
}

TEST(Symbolizer, NeverBorrowsTheNameOfANeighbour) {
  const auto function = [](const char* file, const char* name) {
    return symbolizer_for(elf(file)).find(offset_in(name)).back().function;
  };
  EXPECT_EQ(function("stripped.so", "chain"), "chain");
  EXPECT_EQ(function("stripped.so", "private_link"), "");
  EXPECT_EQ(function("minidebuginfo.so", "private_link"), "private_link");
}

TEST(Symbolizer, SaysWhenASupplementIsMissing) {
  const ScratchFolder folder;
  for (const char* name : {"dwz.so", "debug-sup.so"}) {
    EXPECT_THAT(symbolizer_for(open_elf(folder.write(name, bytes_of(name))).value()).problem(),
                ::testing::HasSubstr("supplement is missing"));
  }
}

// dwz moves the declarations of inlined functions into the supplement, and their names with them.
TEST(Symbolizer, GivesTheSameNamesFromADwarf5Supplement) {
  const auto original = elf("dwarf5.so");
  Symbolizer whole = symbolizer_for(original), shared = symbolizer_for(elf("debug-sup.so"));
  const auto names = [](Symbolizer& symbolizer, uint64_t address) {
    std::vector<std::string> functions;
    for (const SourceLine& line : symbolizer.find_address(address)) functions.push_back(line.function);
    return functions;
  };
  size_t deepest = 0;
  for (uint64_t address = original->code_range().start; address < original->code_range().end; ++address) {
    ASSERT_EQ(names(shared, address), names(whole, address)) << std::hex << address;
    deepest = std::max(deepest, names(whole, address).size());
  }
  EXPECT_GT(deepest, 1);
}

TEST(CodeSegments, AreWorkedOutFromADebugFile) {
  const ScratchFolder folder;
  for (const std::string name : {"dwarf5.so", "gold.so", "mold.so", "clang-lld.so"}) {
    output_of(fmt::format("objcopy --only-keep-debug {} {}", path_of(name), folder.place(name)));
    EXPECT_TRUE(open_elf(folder.place(name)).value()->code_segments() == elf(name)->code_segments()) << name;
  }
}

TEST(Demangle, KnowsThreeLanguagesAndCompilerSuffixes) {
  const std::map<std::string, std::string> names = {
      {"_ZN4shop6BasketIiE3payEv", "shop::Basket<int>::pay"},
      {"_Z3maxIiET_S0_S0_.isra.0.cold", "max<int>"},
      {"_Znwm", "operator new"},
      {"_ZN5alloc7raw_vec11finish_grow17h0123456789abcdefE.llvm.42", "alloc::raw_vec::finish_grow"},
      {"_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example"},
      {"_D3app4growFiZv", "app.grow(int)"},
      {"_Dmain", "D main"},
      {"parse.constprop.0.part.1", "parse"},
      {"main.partition", "main.partition"},
      {"_Zbroken", "_Zbroken"}};
  for (const auto& [symbol, shown] : names) EXPECT_EQ(display_name(symbol), shown);
}

// The target's root is a scratch folder, in which the file is /opt/app.so.
class DebugFileSearch : public ::testing::Test {
 protected:
  bool finds_for(const std::string& fixture) const {
    const auto file = ElfFile::open(open_file(path_of(fixture), O_RDONLY).value(), "/opt/app.so").value();
    const Fd root_fd(open(root_.path().c_str(), O_PATH));
    return find_debug_files(*file, &root_fd).separate != nullptr;
  }
  ScratchFolder root_;
};

TEST_F(DebugFileSearch, ChecksTheBuildId) {
  const std::string id = elf("stripped.so")->build_id();
  const std::string path = fmt::format("usr/lib/debug/.build-id/{}/{}.debug", id.substr(0, 2), id.substr(2));
  root_.write(path, bytes_of("dwarf4.so"));
  root_.write("opt/debuglink.so.debug", bytes_of("dwarf4.so"));
  EXPECT_FALSE(finds_for("debuglink.so"));
  root_.write(path, bytes_of("debuglink.so.debug"));
  EXPECT_TRUE(finds_for("stripped.so"));
}

TEST_F(DebugFileSearch, ChecksTheChecksumInEachPlace) {
  for (const std::string folder : {"opt/", "opt/.debug/", "usr/lib/debug/opt/"}) {
    root_.write(folder + "checksum.so.debug", bytes_of("checksum.so.debug"));
    EXPECT_TRUE(finds_for("checksum.so")) << folder;
    root_.write(folder + "checksum.so.debug", bytes_of("checksum.so.debug") + "x");
    EXPECT_FALSE(finds_for("checksum.so")) << folder;
  }
}

TEST_F(DebugFileSearch, StaysInsideTheRoot) {
  const std::string real = path_of("debuglink.so.debug");
  std::filesystem::create_symlink(real, root_.place("opt/debuglink.so.debug"));
  std::filesystem::create_symlink("../../../../../../../.." + real,
                                  root_.place("opt/.debug/debuglink.so.debug"));
  EXPECT_FALSE(finds_for("debuglink.so"));
  root_.write(real, bytes_of("debuglink.so.debug"));
  EXPECT_TRUE(finds_for("debuglink.so"));
}

TEST_F(DebugFileSearch, DoesNotWaitOnAFifo) {
  ASSERT_EQ(mkfifo(root_.place("opt/debuglink.so.debug").c_str(), 0600), 0);
  EXPECT_FALSE(finds_for("debuglink.so"));
}

}  // namespace
}  // namespace allocprof::binary
