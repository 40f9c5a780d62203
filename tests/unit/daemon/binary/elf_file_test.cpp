#include <elf.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include "tests/unit/daemon/binary/fixtures.h"

namespace allocprof::binary {
namespace {

using namespace fixtures;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<std::string> names_of(const std::vector<Symbol>& symbols) {
  std::vector<std::string> names(symbols.size());
  std::ranges::transform(symbols, names.begin(), &Symbol::name);
  return names;
}

TEST(ElfFile, AgreesWithReadelf) {
  const auto file = elf("features.so");
  const std::string listing =
      output_of("readelf -W --notes --syms --relocs " + file->path() + " | tr -s ' '");
  ASSERT_EQ(file->build_id().size(), 40);
  EXPECT_THAT(listing, HasSubstr("Build ID: " + file->build_id()));

  const Symbol release = file->find_symbols({"feature_release"}).at(0);
  EXPECT_THAT(listing, HasSubstr(fmt::format("{:016x} {} FUNC GLOBAL", release.address, release.size)));
  EXPECT_THAT(listing,
              ::testing::ContainsRegex(fmt::format("{:016x} [A-Z0-9 ]* versioned@@V2",
                                                   file->find_symbols({"versioned"}).at(0).address)));

  const std::map<std::string, std::pair<Relocation::Kind, std::string>> kinds = {
      {"malloc", {Relocation::Kind::kAbsolute, "64"}},
      {"free", {Relocation::Kind::kJumpSlot, "JUMP_SLOT"}},
      {"realloc", {Relocation::Kind::kGlobalData, "GLOB_DAT"}}};
  const auto relocations = file->find_relocations({"malloc", "free", "realloc", "calloc"});
  ASSERT_EQ(relocations.size(), 3);
  for (const Relocation& found : relocations) {
    const auto& [kind, label] = kinds.at(found.name);
    EXPECT_EQ(found.kind, kind);
    EXPECT_THAT(listing, ::testing::ContainsRegex(fmt::format("{:016x} [0-9a-f]+ R_X86_64_{} 0+ {}@",
                                                              found.address, label, found.name)));
  }

  const UsdtProbe probe = file->usdt_probes().at(0);
  EXPECT_EQ(probe.provider + ":" + probe.name + " " + probe.arguments, "shop:released -4@$7");
  EXPECT_THAT(listing, HasSubstr(fmt::format("Location: {:#018x}", probe.address)));
}

TEST(ElfFile, ReadsDynamicSectionAndData) {
  const auto file = elf("features.so");
  EXPECT_EQ(file->soname(), "libfeatures.so.1");
  EXPECT_THAT(file->needed_libraries(), ElementsAre("libc.so.6"));
  EXPECT_EQ(file->interpreter(), "");
  EXPECT_EQ(open_elf("/proc/self/exe").value()->interpreter(), "/lib64/ld-linux-x86-64.so.2");

  const Symbol text = file->find_symbols({"feature_text"}).at(0);
  EXPECT_THAT(file->read(text.address, text.size).value(), ::testing::ElementsAreArray("some text"));
  EXPECT_FALSE(file->read(text.address, 1 << 20));
  EXPECT_FALSE(file->address_of_code_offset(*file->offset_of_address(text.address)));
}

TEST(ElfFile, TellsKindsOfSymbolApart) {
  const auto symbols = elf("features.so")->find_symbols_by_prefix("feature_");
  ASSERT_THAT(names_of(symbols), ElementsAre("feature_counter", "feature_private", "feature_reallocator",
                                             "feature_release", "feature_text"));
  EXPECT_TRUE(symbols[0].is_thread_local);
  EXPECT_TRUE(symbols[1].is_function && !symbols[1].is_exported);
  EXPECT_TRUE(symbols[2].is_function && symbols[2].is_exported);
  EXPECT_FALSE(symbols[4].is_function);
}

TEST(ElfFile, FindsExportsWithoutSectionTable) {
  const ScratchFolder folder;
  for (const char* name : {"features.so", "features-sysv.so"}) {
    std::string bytes = bytes_of(name);
    bytes.replace(offsetof(Elf64_Ehdr, e_shoff), 8, 8, '\xff');
    const auto file = open_elf(folder.write(name, bytes)).value();
    EXPECT_THAT(names_of(file->find_symbols_by_prefix("feature_")),
                ElementsAre("feature_counter", "feature_reallocator", "feature_release", "feature_text"));
    EXPECT_EQ(file->build_id(), elf(name)->build_id());
  }
}

TEST(ElfFile, SaysWhyItRefusesAFile) {
  const ScratchFolder folder;
  const std::string good = bytes_of("features.so");
  const auto error = [&](const std::string& bytes) {
    const auto file = open_elf(folder.write("file", bytes));
    return file ? Error{} : file.error();
  };
  EXPECT_EQ(error("").code, ENOEXEC);
  EXPECT_EQ(error("#!/bin/sh\necho this is a script\n").code, ENOEXEC);
  EXPECT_EQ(error(good.substr(0, 40)).code, ELIBBAD);
  EXPECT_EQ(error(good.substr(0, 100)).code, ELIBBAD);
  EXPECT_THAT(error(std::string(good).replace(EI_CLASS, 1, 1, ELFCLASS32)).message, HasSubstr("32-bit"));
  EXPECT_THAT(error(std::string(good).replace(offsetof(Elf64_Ehdr, e_machine), 1, 1, EM_ARM)).message,
              HasSubstr("another machine"));
}

TEST(ElfFile, TellsOverwritingFromTouchingAndDeleting) {
  const ScratchFolder folder;
  std::string bytes = bytes_of("dwarf5.so");
  const std::string path = folder.write("file", bytes);
  const auto file = open_elf(path).value();
  const auto time = std::filesystem::last_write_time(path);
  std::filesystem::last_write_time(path, time - std::chrono::hours(1));
  std::filesystem::create_hard_link(path, folder.place("link"));
  std::filesystem::remove(path);
  EXPECT_FALSE(file->was_overwritten());

  bytes[file->find_section(".note.gnu.build-id")->offset + 20] ^= 1;
  std::filesystem::last_write_time(folder.write("link", bytes), time);
  EXPECT_TRUE(file->was_overwritten());

  const auto anonymous = open_elf(folder.write("anonymous", bytes_of("no-build-id.so"))).value();
  EXPECT_FALSE(anonymous->was_overwritten());
  std::filesystem::last_write_time(anonymous->path(), time + std::chrono::hours(1));
  EXPECT_TRUE(anonymous->was_overwritten());
}

}  // namespace
}  // namespace allocprof::binary
