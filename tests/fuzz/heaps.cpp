// The walkers of `inspect`, and the scan on top of them. Random bytes would never pass for a heap, so an
// input names the copy of a real process, and lists damage to do to it.
#include "daemon/inspect/scan/inspection.h"
#include "tests/fuzz/target.h"
#include "tests/unit/daemon/inspect/process_copy.h"

namespace allocprof::fuzz {
namespace {

using inspect::ProcessCopy;

struct Original {
  explicit Original(const test::Args& command, const test::Args& environment = {})
      : copy(command, environment) {
    // The filling of the blocks is left out, so that most damage hits a size, a count or a link.
    for (const auto& [address, page] : copy.pages) {
      for (size_t at = 0; at < page.size(); at++) {
        if (page[at] != 0 && page[at] != 0x0101010101010101)
          words.push_back(address + at * inspect::kWordBytes);
      }
    }
  }

  ProcessCopy copy;
  std::vector<uint64_t> words;
};

const Original& original_number(size_t number) {
  static const Original kOriginals[] = {
      Original({sample_path("heaps"), "mixed", "300"}),
      Original({sample_path("heaps"), "mixed", "300"}, {test::kPreloadJemalloc}),
      Original({"/usr/bin/python3.11", "-SIuc", "print(); input()"})};
  return kOriginals[number % std::size(kOriginals)];
}

void do_damage(binary::ByteReader& input, const Original& original, ProcessCopy& copy) {
  const auto kind = input.read<uint8_t>() % 6;
  const uint64_t address = original.words[input.read<uint32_t>() % original.words.size()];
  const auto value = input.read<uint64_t>();
  if (!copy.pages.contains(inspect::page_of(address))) return;
  uint64_t& word = copy.word(address);
  if (kind == 0) word = value;
  if (kind == 1) word ^= uint64_t{1} << value % 64;
  if (kind == 2) word += static_cast<uint64_t>(static_cast<int8_t>(value) * 16);
  if (kind == 3) word = original.words[value % original.words.size()];
  if (kind == 4) copy.pages.erase(inspect::page_of(address));
  if (kind != 5) return;
  // The word keeps changing while the process is read.
  copy.before_read = [&copy, address, value](uint64_t) {
    if (copy.pages.contains(inspect::page_of(address))) copy.word(address) += value;
  };
}

bool run_heaps(Bytes bytes) {
  binary::ByteReader input(bytes);
  const Original& original = original_number(input.read<uint8_t>());
  ProcessCopy copy = original.copy;
  constexpr size_t kDamageBytes = 13;
  for (size_t count = bytes.size() / kDamageBytes; count > 0; count--) do_damage(input, original, copy);

  const auto answer = inspect::inspect(copy, {.with_contents = true});
  require(answer.has_value(), "a damaged heap gets an answer");
  require(!copy.has_read_absent_page, "no absent page is read");
  require(answer->blocks == answer->table.size(), "each block is in one group");
  require(answer->unreachable_bytes + answer->undecided_bytes <= answer->bytes, "no block is counted twice");
  require(answer->doubt.empty() || answer->unreachable_bytes == 0, "nothing is lost while in doubt");
  for (inspect::BlockTable::Index at = 0; at < answer->table.size(); at++)
    require(answer->table.find(answer->table[at].end() - 1) == at, "blocks do not overlap");
  return answer->blocks >= 100;
}

// Each has damage that adds nothing, for mutations to start from.
Seeds heap_seeds() {
  Seeds seeds;
  for (uint8_t number = 0; number < 3; number++) {
    std::string& seed = seeds.emplace_back(packed(number));
    for (uint32_t place = 1; place <= 8; place++) seed += packed(uint8_t{2}, place * 7919, uint64_t{0});
  }
  return seeds;
}

}  // namespace

const FuzzTarget kHeaps{"heaps", heap_seeds, run_heaps};

}  // namespace allocprof::fuzz
