// How long `allocprof symbolize` takes to name 100,000 distinct frames, beside LLVM's symbolizer.
#include <fmt/format.h>

#include <algorithm>
#include <regex>

#include "tests/bench/instruments.h"

namespace allocprof::test {
namespace {

constexpr uint64_t kDistinctFrames = 100'000;

// A profile whose frames are spread evenly over one module's code, and have no names.
class UnnamedProfile {
 public:
  explicit UnnamedProfile(std::string module) : module_(std::move(module)) {
    constexpr uint64_t kStart = 0x7f0000000000, kStackDepth = 10;
    const std::string headers = output_of({"readelf", "--wide", "--segments", "--notes", module_});
    std::smatch code, id;
    if (!std::regex_search(headers, code, std::regex(R"(LOAD +(\w+) (\w+) \w+ (\w+) \w+ R E)")) ||
        !std::regex_search(headers, id, std::regex(R"(Build ID: (\w+))"))) {
      throw std::runtime_error(module_ + " has no code or no build id");
    }
    const auto field = [&code](int number) { return std::stoull(code[number], nullptr, 16); };
    const uint64_t offset = field(1), address = field(2), size = field(3);
    std::string text = "heap profile: 1: 1 [1: 1] @ heapprofile", addresses;
    for (uint64_t frame = 0; frame < kDistinctFrames; frame++) {
      // A prime's multiples visit each frame once, in no order that a cache could profit from.
      const uint64_t place = frame * 7919 % kDistinctFrames * size / kDistinctFrames;
      if (frame % kStackDepth == 0) text += "\n1: 1 [1: 1] @";
      text += fmt::format(" {:#x}", kStart + place + 1);
      addresses += fmt::format("{:#x}\n", address + place);
    }
    text += fmt::format("\nMAPPED_LIBRARIES:\n{:x}-{:x}: /srv/module (@{:x}) {}\n", kStart, kStart + size,
                        offset, id.str(1));
    write_file(folder_ / "text", text);
    write_file(folder_ / "addresses", addresses);
    output_of({cli_path(), "export", folder_ / "text", "-o", folder_ / "unnamed"});
  }

  Reading time_allocprof() const {
    const double elapsed = milliseconds_of([&] {
      output_of(
          {cli_path(), "symbolize", folder_ / "unnamed", "--symbols", module_, "-o", folder_ / "named"});
    });
    size_t with_lines = 0;
    for (const Sample& sample : read_pprof(folder_ / "named").samples)
      with_lines += std::ranges::count_if(sample.frames, [](const Frame& frame) { return frame.line != 0; });
    if (with_lines < kDistinctFrames / 2) throw std::runtime_error(module_ + " lacks debug information");
    return {elapsed, fmt::format("{} lines, with those of inlined functions", with_lines)};
  }

  Reading time_llvm() const {
    return {milliseconds_of([&] {
      output_of({"sh", "-c", R"(llvm-symbolizer-19 --no-debuginfod --obj="$0" <"$1" >/dev/null)", module_,
                 folder_ / "addresses"});
    })};
  }

 private:
  std::string module_;
  TempDir folder_;
};

Suite symbolize_suite(const std::string& name, const std::string& module) {
  const auto made = std::make_shared<std::optional<UnnamedProfile>>();
  const auto profile = [made, module]() -> UnnamedProfile& { return *made ? **made : made->emplace(module); };
  return {.name = name,
          .unit = "ms",
          .contenders = {{"allocprof symbolize", [profile] { return profile().time_allocprof(); }},
                         {"llvm-symbolizer", [profile] { return profile().time_llvm(); }}},
          .max_rounds = 3};
}

}  // namespace

void add_symbolize_suites(Suites& suites) {
  suites.push_back(symbolize_suite("symbolize-libc", "/lib/x86_64-linux-gnu/libc.so.6"));
  suites.push_back(symbolize_suite("symbolize-cpp", daemon_path()));
}

}  // namespace allocprof::test
