// How soon leaks, diff and --at peak answer, from a daemon and from files.
#include "tests/bench/instruments.h"

namespace allocprof::test {
namespace {

// One capture serves every contender of a suite.
class ManyStacks {
 public:
  explicit ManyStacks(int stacks)
      : job_({{program("many_stacks")}, std::to_string(stacks)}),
        daemon_({"--pid", job_.process().id(), "--no-children", "--exact", "--ring-size", "512m"}) {
    job_.work();
    if (daemon_.json({"top"}).at("total").at("live_objects") < stacks)
      throw std::runtime_error("events were lost");
    daemon_.answer({"export", "-o", folder_ / "heap"});
  }

  Reading time(Args query) const {
    std::ranges::replace(query, std::string("FILE"), folder_ / "heap");
    return {milliseconds_of([&] { daemon_.answer(query); })};
  }

 private:
  TempDir folder_;
  Job job_;
  Daemon daemon_;
};

}  // namespace

void add_question_suites(Suites& suites) {
  for (const int stacks : {100'000, 1'000'000}) {
    Suite suite{"questions-" + std::to_string(stacks), "ms"};
    const auto capture = std::make_shared<std::optional<ManyStacks>>();
    for (const Args& query : std::vector<Args>{{"leaks"},
                                               {"leaks", "--by", "stack"},
                                               {"leaks", "FILE"},
                                               {"diff", "peak", "now"},
                                               {"diff", "FILE", "FILE"},
                                               {"diff", "FILE", "FILE", "--by", "stack"}}) {
      std::string name;
      for (const std::string& word : query) name += (name.empty() ? "" : " ") + word;
      suite.contenders.push_back(
          {name, [=] { return (*capture ? **capture : capture->emplace(stacks)).time(query); }});
    }
    suites.push_back(std::move(suite));
  }
}

}  // namespace allocprof::test
