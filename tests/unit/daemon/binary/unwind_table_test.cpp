#include "daemon/binary/unwind_table.h"

#include <dwarf.h>
#include <elf.h>
#include <fmt/format.h>

#include <random>
#include <sstream>

#include "daemon/binary/code_rules.h"
#include "daemon/binary/debug_files.h"
#include "daemon/binary/probe_site.h"
#include "tests/unit/daemon/binary/fixtures.h"

namespace allocprof::binary {
namespace {

using namespace fixtures;

constexpr const char* kLibcPath = "/lib/x86_64-linux-gnu/libc.so.6";

// As readelf writes it.
std::string cfa_text(const UnwindRule& rule) {
  static constexpr std::array kNames = {"rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp",
                                        "r8",  "r9",  "r10", "r11", "r12", "r13", "r14", "r15"};
  return rule.cfa_expression.empty() ? fmt::format("{}+{}", kNames.at(rule.cfa_register), rule.cfa_offset)
                                     : "exp";
}

TEST(UnwindTable, AgreesWithReadelfOnLibc) {
  const auto libc = open_elf(kLibcPath).value();
  const UnwindTable table(*libc, UnwindTable::Format::kEhFrame);
  // The last row for each address, within functions; then the CFA and the return address's column.
  std::istringstream rows(
      output_of(fmt::format("readelf --debug-dump=frames-interp,no-follow-links {} | awk '"
                            "/ CIE/ {{ end = \"\" }} / FDE / {{ end = \"x\" substr($NF, 22) }} "
                            "length($1) == 16 && \"x\" $1 < end {{ row[$1] = $2 \" \" $NF }} END {{ for (at "
                            "in row) print at, row[at] }}'",
                            kLibcPath)));
  size_t count = 0;
  uint64_t address = 0;
  for (std::string cfa, return_address; rows >> std::hex >> address >> cfa >> return_address; ++count) {
    const auto rule = table.find(address);
    ASSERT_TRUE(rule) << std::hex << address;
    ASSERT_EQ(cfa_text(*rule), cfa) << std::hex << address;
    ASSERT_EQ(rule->is_outermost(), return_address == "u") << std::hex << address;
  }
  EXPECT_GT(count, 10000);
  EXPECT_FALSE(table.find(libc->code_range().end + 1));
}

TEST(EpilogueRules, AgreeWithTheCompilersTablesOnLibc) {
  const auto libc = open_elf(kLibcPath).value();
  const UnwindTable table(*libc, UnwindTable::Format::kEhFrame);
  const uint64_t start = libc->find_symbols({"fopen"}).at(0).address;
  std::istringstream return_addresses(
      output_of(fmt::format("objdump -d --no-show-raw-insn --start-address={} --stop-address={} {} | "
                            "awk -F'[:\t ]+' 'after && /^ / {{ print $2 }} {{ after = $3 == \"call\" && "
                            "!/fail|abort|fatal|printerr|Resume|exit/ }}'",
                            start, start + 0x10000, kLibcPath)));
  size_t calls = 0;
  size_t found = 0;
  for (uint64_t address = 0; return_addresses >> std::hex >> address; ++calls) {
    EXPECT_TRUE(follows_call(*libc, address));
    const auto inferred = rule_from_epilogue(*libc, address, true);
    const auto stated = table.find(address - 1);
    if (!inferred || !stated || inferred->cfa_register != stated->cfa_register) continue;
    ++found;
    EXPECT_EQ(cfa_text(*inferred), cfa_text(*stated)) << std::hex << address;
  }
  EXPECT_GT(calls, 500);
  EXPECT_GT(found, calls * 8 / 10);
}

TEST(UnwindExpression, FindsTheFrameInEitherHalfOfAPltEntry) {
  const std::vector<uint8_t> plt = {DW_OP_breg7, 8,        DW_OP_breg16, 0,         DW_OP_lit15, DW_OP_and,
                                    DW_OP_lit11, DW_OP_ge, DW_OP_lit3,   DW_OP_shl, DW_OP_plus};
  Registers registers;
  registers.set(kRsp, 1000);
  EXPECT_EQ(evaluate(plt, {}, registers, {}), std::nullopt);
  registers.set(kRip, 0x1026);
  EXPECT_EQ(evaluate(plt, {}, registers, {}), 1008);
  registers.set(kRip, 0x102b);
  EXPECT_EQ(evaluate(plt, {}, registers, {}), 1016);
}

TEST(UnwindExpression, RefusesWhatIsMalformed) {
  const std::vector<std::vector<uint8_t>> malformed = {{},
                                                       {DW_OP_plus},
                                                       {DW_OP_const4u, 1},
                                                       {DW_OP_skip, 0xfd, 0xff},
                                                       {DW_OP_lit0, DW_OP_deref},
                                                       std::vector<uint8_t>(100, DW_OP_lit0)};
  for (const auto& expression : malformed) {
    EXPECT_EQ(evaluate(expression, {}, {}, [](uint64_t) { return std::nullopt; }), std::nullopt);
  }
}

// Everything that the daemon itself does with a file. Returns how many rules it found.
size_t read_everything(const ElfFile& file, const std::vector<Symbol>& functions) {
  file.soname();
  file.needed_libraries();
  file.interpreter();
  file.usdt_probes();
  file.find_symbols_by_prefix("");
  file.find_relocations({"free"});
  supplement_link(file);
  size_t rules = 0;
  for (const auto format : {UnwindTable::Format::kEhFrame, UnwindTable::Format::kDebugFrame}) {
    const UnwindTable table(file, format);
    for (const Symbol& function : functions) {
      (void)choose_probe_site(file, function, {.arguments = 1, .may_miss_null = true});
      rule_from_epilogue(file, function.address, false);
      const auto rule = table.find(function.address + function.size / 2);
      if (rule) apply(*rule, {{}, Registers::kAll}, [](uint64_t at) { return at; });
      rules += rule ? 1 : 0;
    }
  }
  return rules;
}

TEST(DamagedFiles, AreReadWithoutHarm) {
  const ScratchFolder folder;
  std::mt19937 random(1);
  for (const char* name : {"features.so", "dwz.so", "no-search-table.so", "debug-frame.so"}) {
    const auto intact = elf(name);
    const std::string good = bytes_of(name);
    const auto functions = intact->find_symbols({"chain", "realigned_frame", "feature_release"});
    auto targets = intact->sections();
    std::erase_if(targets, [](const Section& s) { return s.size == 0 || s.type == SHT_NOBITS; });
    targets.push_back({.offset = 0, .size = 600});
    targets.push_back({.offset = good.size() - 2000, .size = 2000});

    std::set<size_t> outcomes;
    for (int round = 0; round < 300; ++round) {
      std::string bytes = good;
      const Section& target = targets[random() % targets.size()];
      for (int i = 0; i < 8; ++i)
        bytes[target.offset + random() % target.size] = static_cast<char>(i % 2 ? random() : 0xff);
      if (round % 10 == 0) bytes.resize(random() % bytes.size());
      const auto file = open_elf(folder.write("damaged", bytes));
      if (file) {
        outcomes.insert(read_everything(**file, functions));
      } else {
        EXPECT_THAT(file.error().code, ::testing::AnyOf(ENOEXEC, ELIBBAD));
      }
    }
    // Some damage cost rules, and some did not.
    EXPECT_THAT(outcomes, ::testing::IsSupersetOf({size_t{0}, functions.size()})) << name;
  }
}

}  // namespace
}  // namespace allocprof::binary
