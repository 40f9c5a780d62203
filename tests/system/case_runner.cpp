#include "tests/system/case_runner.h"

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <set>
#include <sstream>

#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

// A way to run every case.
struct Capture {
  std::string name;
  Args flags;
  bool in_guests = false;
  int minimum_linux_6 = 0;  // The minor version that it needs.
};

std::vector<Capture> captures() {
  return {
      {"auto", {"--exact"}, true},
      {"gate", {"--exact", "--fast"}},
      {"sessions", {"--exact", "--mechanism", "sessions"}, false, 13},
      {"perf", {"--exact", "--mechanism", "perf"}},
  };
}

Args words_of(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

struct Directive {
  int64_t line;
  Args words;
};

class Case {
 public:
  explicit Case(std::filesystem::path source)
      : source_(std::move(source)), lines_(lines_of(contents(source_))) {}

  const std::filesystem::path& source() const { return source_; }

  std::vector<Directive> directives(const std::string& name) const {
    std::vector<Directive> found;
    for (size_t i = 0; i < lines_.size(); ++i) {
      for (const char* opener : {"// ", "# ", "(* "}) {
        const std::string start = opener + name + ": ";
        const size_t at = lines_[i].find(start);
        if (at == std::string::npos) continue;
        Args words = words_of(lines_[i].substr(at + start.size()));
        std::erase(words, "*)");
        found.push_back({static_cast<int64_t>(i + 1), words});
      }
    }
    return found;
  }

  bool allows(const Capture& capture) const {
    const auto only = directives("only");
    return only.empty() || std::ranges::count(only[0].words, capture.name) > 0;
  }

  // Guests have no interpreters.
  bool runs_in_guests() const {
    return (source_.extension() == ".c" || source_.extension() == ".cpp") && directives("host-only").empty();
  }

  Args command(const std::string& folder) const {
    const auto given = directives("run");
    Args argv = given.empty() ? Args{"{out}"} : given[0].words;
    for (std::string& word : argv) {
      if (const size_t at = word.find("{src}"); at != std::string::npos) word.replace(at, 5, source_);
      if (const size_t at = word.find("{out}"); at != std::string::npos)
        word.replace(at, 5, folder + "/case");
    }
    return argv;
  }

  // With a gap, figures may fall short but never over.
  void check(Profile profile, bool has_gap) const {
    for (const Directive& allocator : directives("allocator")) {
      profile = profile.labelled("allocator", allocator.words.at(0));
    }
    EXPECT_GT(directives("here").size() + directives("expect").size(), 0U) << "the case expects nothing";
    for (const Directive& here : directives("here")) {
      check_sums(profile.where([&](const Sample& sample) { return own_line(sample) == here.line; }),
                 "line " + std::to_string(here.line), here.words, has_gap);
    }
    for (const auto& [line, words] : directives("expect")) {
      check_sums(profile.through({words.at(0)}), words[0], {words.begin() + 1, words.end()}, has_gap);
    }
    if (has_gap) return;
    for (const Directive& stack : directives("stack")) {
      EXPECT_FALSE(profile.through(stack.words).samples.empty())
          << "no stack has " << testing::PrintToString(stack.words);
    }
  }

 private:
  int64_t own_line(const Sample& sample) const {
    for (const Frame& frame : sample.frames) {
      if (std::filesystem::path(frame.file).filename() == source_.filename()) return frame.line;
    }
    return 0;
  }

  // Each of `wanted` is COLUMN=N or COLUMN=LOW..HIGH.
  static void check_sums(const Profile& profile, const std::string& place, const Args& wanted, bool has_gap) {
    for (const std::string& pair : wanted) {
      const std::string column = pair.substr(0, pair.find('='));
      const std::string bounds = pair.substr(column.size() + 1);
      const size_t dots = bounds.find("..");
      const int64_t low = std::stoll(bounds);
      const int64_t high = dots == std::string::npos ? low : std::stoll(bounds.substr(dots + 2));
      EXPECT_THAT(profile.columns, Contains(column));
      if (const int64_t sum = profile.sum(column); (sum < low && !has_gap) || sum > high) {
        ADD_FAILURE() << place << ": " << column << " is " << sum << ", should be " << bounds;
      }
    }
  }

  std::filesystem::path source_;
  std::vector<std::string> lines_;
};

bool admits_gap(const std::string& file) {
  const Json images = cli_json({"tree", file}).at("images");
  return having(images, "gaps", Json::array()).size() < images.size();
}

class CaseTest : public SystemTest {
 public:
  CaseTest(Case program, size_t variant, Capture capture)
      : case_(std::move(program)), variant_(variant), capture_(std::move(capture)) {}

  void TestBody() override {
    if (!kernel_at_least(6, capture_.minimum_linux_6)) {
      GTEST_SKIP() << capture_.name << " needs Linux 6." << capture_.minimum_linux_6;
    }
    const std::string folder =
        build_path("tests/cases/" + case_.source().filename().string() + "/" + std::to_string(variant_));
    const std::string file = folder_ / "case.pb.gz";
    output_of(Args{cli_path(), "run", "-o", file} + capture_.flags + Args{"--"} + case_.command(folder),
              {.directory = folder});
    const bool excused = !kernel_at_least(6, 12) && !case_.directives("old-kernel-gap").empty();
    case_.check(read_pprof(file), excused && admits_gap(file));
  }

 private:
  Case case_;
  size_t variant_;
  Capture capture_;
};

// A case run on another malloc: a library that is preloaded, or musl, against which it is built again.
class OtherMallocTest : public SystemTest {
 public:
  OtherMallocTest(Case program, std::string allocator, std::string library, Capture capture)
      : case_(std::move(program)),
        allocator_(std::move(allocator)),
        library_(std::move(library)),
        capture_(std::move(capture)) {}

  void TestBody() override {
    std::string folder = build_path("tests/cases/" + case_.source().filename().string() + "/0");
    if (library_.empty()) {
      folder = folder_.path();
      output_of({"musl-gcc", "-O2", "-g", "-fno-builtin", "-fno-optimize-sibling-calls", "-D_GNU_SOURCE",
                 case_.source(), "-o", folder + "/case"});
    }
    const Profile profile = profile_run(
        capture_.flags, Args{"env", "LD_PRELOAD=" + library_, "OTHER_MALLOC=1"} + case_.command(folder),
        {.directory = folder});
    case_.check(profile, false);
    EXPECT_THAT(profile.labelled("allocator", allocator_).samples, Not(IsEmpty()));
  }

 private:
  Case case_;
  std::string allocator_;
  std::string library_;
  Capture capture_;
};

void register_on_other_mallocs(const Case& program, const Capture& capture) {
  const std::map<std::string, std::string> libraries{{"jemalloc", "libjemalloc.so.2"},
                                                     {"tcmalloc", "libtcmalloc_minimal.so.4"},
                                                     {"mimalloc", "libmimalloc.so.2"},
                                                     {"musl", ""}};
  for (const Directive& mallocs : program.directives("mallocs")) {
    for (const std::string& allocator : mallocs.words) {
      const std::string name = program.source().stem().string() + "_" + allocator + "_" + capture.name;
      testing::RegisterTest(
          "HostMallocCase", name.c_str(), nullptr, nullptr, __FILE__, __LINE__, [=]() -> SystemTest* {
            return new OtherMallocTest(program, allocator, libraries.at(allocator), capture);
          });
    }
  }
}

void register_case(const Case& program) {
  const size_t variants = std::max<size_t>(program.directives("build").size(), 1);
  for (const Capture& capture : captures()) {
    if (!program.allows(capture)) continue;
    if (capture.name == "auto" || capture.name == "gate") register_on_other_mallocs(program, capture);
    const char* suite = capture.in_guests && program.runs_in_guests() ? "Case" : "HostCase";
    for (size_t variant = 0; variant < variants; ++variant) {
      const std::string name = program.source().stem().string() +
                               (variants > 1 ? "_" + std::to_string(variant + 1) : "") + "_" + capture.name;
      testing::RegisterTest(suite, name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                            [=]() -> SystemTest* { return new CaseTest(program, variant, capture); });
    }
  }
}

}  // namespace

void register_cases() {
  const std::set<std::filesystem::path> sources(
      std::filesystem::directory_iterator(source_path("tests/cases")), {});
  for (const auto& source : sources) {
    if (!source.filename().string().starts_with('.')) register_case(Case(source));
  }
}

}  // namespace allocprof::test
