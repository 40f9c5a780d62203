// usage: fuzz --list
//        fuzz --target=NAME [--seed-into=FOLDER] [--blind] [LIBFUZZER_FLAG...] [FOLDER | INPUT...]
// libFuzzer passes over flags that have two dashes.
#include <fmt/core.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <set>

#include "tests/fuzz/target.h"

extern "C" int LLVMFuzzerRunDriver(int* argc, char*** argv, int (*run)(const uint8_t*, size_t));

namespace allocprof::fuzz {
namespace {

constexpr std::array kTargets{&kElf,  &kCode,     &kNames,   &kRuntimes, &kOcaml, &kInterpreters,
                              &kRing, &kProtocol, &kProfile, &kText,     &kHeaps};

// libFuzzer's callback takes no context.
const FuzzTarget* chosen_target = nullptr;
// Coverage varies with addresses and hash seeds. A blind run keeps nothing but these, and so can be repeated.
std::set<std::string, std::less<>> blind_corpus;

int run_input(const uint8_t* data, size_t size) {
  constexpr int kMayKeep = 0, kDiscard = -1;
  chosen_target->run({data, size});
  return blind_corpus.empty() || blind_corpus.contains(text_of({data, size})) ? kMayKeep : kDiscard;
}

void write_seeds(const std::string& folder, const Seeds& seeds) {
  std::filesystem::create_directories(folder);
  for (size_t number = 0; number < seeds.size(); number++) {
    require(chosen_target->run(bytes_of(seeds[number])), fmt::format("seed {} is accepted", number));
    std::ofstream(fmt::format("{}/seed-{}", folder, number), std::ios::binary) << seeds[number];
  }
}

int start(int argc, char** argv) {
  const std::vector<std::string_view> flags(argv + 1, argv + argc);
  const auto value_of = [&](std::string_view prefix) -> std::optional<std::string> {
    for (const std::string_view flag : flags) {
      if (flag.starts_with(prefix)) return std::string(flag.substr(prefix.size()));
    }
    return std::nullopt;
  };
  for (const FuzzTarget* target : kTargets) {
    if (value_of("--list")) fmt::print("{}\n", target->name);
    if (value_of("--target=") == target->name) chosen_target = target;
  }
  if (value_of("--list")) return 0;
  if (chosen_target == nullptr) {
    fmt::print(stderr, "fuzz: give --target=NAME, with a name from --list\n");
    return 2;
  }
  if (const auto folder = value_of("--seed-into=")) {
    const Seeds seeds = chosen_target->seeds();
    if (value_of("--blind")) blind_corpus.insert(seeds.begin(), seeds.end());
    write_seeds(*folder, seeds);
  }
  return LLVMFuzzerRunDriver(&argc, &argv, run_input);
}

}  // namespace
}  // namespace allocprof::fuzz

// Where a size is believed, the product asks for the memory with nothrow.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __asan_default_options() { return "allocator_may_return_null=1"; }

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): an exception is a finding.
  return allocprof::fuzz::start(argc, argv);
}
