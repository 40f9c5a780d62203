// A profile that is built for one request must answer it as the whole machine's profile does.
#include "daemon/snapshot/image_choice.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "daemon/serve/session.h"
#include "profile/answers.h"
#include "proto/heap_stats.pb.h"
#include "tests/unit/daemon/snapshot/simulation.h"

namespace allocprof::test {
namespace {

using testing::ElementsAre;

class SimulatedBackend : public serve::Backend {
 public:
  SimulatedBackend(Simulation& world, bool selects_first) : world_(world), selects_first_(selects_first) {}

  Result<profile::Profile> profile(const serve::ProfileNeeds& needs) override {
    profile::Profile built = selects_first_ ? world_.profile(needs.images, needs.peaks) : world_.profile();
    // The time of a peak is turned into Unix time anew for each profile, and so would differ a little.
    const auto stats = std::make_shared<wire::HeapStats>(*built.stats);
    for (auto& peak : *stats->mutable_peaks()) peak.set_unix_nanos(1);
    built.stats = stats;
    partial_profiles += built.is_partial ? 1 : 0;
    return built;
  }
  Result<wire::Status> status() override { return wire::Status(); }
  Result<wire::AttachReply> attach(const wire::AttachRequest&) override { return wire::AttachReply(); }
  Result<wire::DetachReply> detach(const wire::DetachRequest&) override { return wire::DetachReply(); }

  int partial_profiles = 0;

 private:
  Simulation& world_;
  bool selects_first_;
};

// Two families of processes that fork, exec, exit, allocate and free at random. Returns their pids.
std::set<uint32_t> run_random_processes(Simulation& world, uint32_t seed) {
  struct Running {
    Image* image = nullptr;
    std::vector<uint64_t> blocks;
  };
  std::mt19937 random(seed);
  std::vector<Running> running{{&world.start(Image::Origin::kAttach)},
                               {&world.start(Image::Origin::kAttach)}};
  std::set<uint32_t> pids;
  for (int step = 0; step < 400; ++step) {
    const size_t chosen = random() % running.size();
    Running& process = running[chosen];
    pids.insert(process.image->pid);
    if (process.image->owner == 0) process.image->owner = 1000 + random() % 2;
    const auto action = random() % 100;
    if (action < 2) {
      running.push_back({&world.start(Image::Origin::kFork, process.image), process.blocks});
    } else if (action < 3) {
      process.image = &world.start(Image::Origin::kExec, process.image);
      process.blocks.clear();
    } else if (action < 4 && running.size() > 2) {
      world.end(*process.image);
      running.erase(running.begin() + static_cast<ptrdiff_t>(chosen));
    } else if (action < 40 && !process.blocks.empty()) {
      std::swap(process.blocks[random() % process.blocks.size()], process.blocks.back());
      world.free(*process.image, process.blocks.back());
      process.blocks.pop_back();
    } else {
      const auto site = static_cast<uint32_t>(1 + random() % Simulation::kSites);
      process.blocks.push_back(world.allocate(*process.image, site, 1 + random() % 5000));
    }
  }
  return pids;
}

std::vector<wire::Request> requests_about(const wire::Selection& selection) {
  wire::Request views, lineage;
  for (const wire::Grouping by : {wire::BY_SITE, wire::BY_PROCESS}) {
    for (const auto question : {wire::Query::TOTALS, wire::Query::LEAKS}) {
      wire::Query& query = *views.mutable_view()->add_queries();
      *query.mutable_selection() = selection;
      query.set_by(by);
      query.set_question(question);
    }
  }
  wire::Request peak = views;
  peak.mutable_at()->set_kind(wire::Moment::PEAK);
  *peak.mutable_at()->mutable_subject() = selection;
  *lineage.mutable_lineage() = selection;
  return {views, peak, lineage};
}

std::string bytes_of(const Result<wire::Reply>& reply) {
  return reply ? reply->SerializeAsString() : reply.error().message;
}

// Returns the answers from the daemon, and then those from a file that it exports.
std::vector<std::string> answers(serve::Backend& backend, const serve::Caller& caller,
                                 const wire::Selection& selection) {
  std::vector<std::string> all;
  for (const wire::Request& request : requests_about(selection))
    all.push_back(bytes_of(serve::Session(backend, caller).answer(request)));
  wire::Request save;
  *save.mutable_file()->mutable_selection() = selection;
  const auto file = serve::Session(backend, caller).answer(save);
  if (!file) return all;
  const profile::Profile saved = profile::decode_pprof(file->file().contents()).value();
  for (const wire::Request& request : requests_about({})) {
    profile::Viewer viewer;
    all.push_back(bytes_of(profile::answer_from(saved, request, viewer)));
  }
  return all;
}

TEST(ImageChoice, AnswersAreThoseOfTheWholeProfile) {
  for (uint32_t seed = 0; seed < 3; ++seed) {
    Simulation world;
    SimulatedBackend whole(world, false), selecting(world, true);
    for (const uint32_t pid : run_random_processes(world, seed)) {
      wire::Selection alone, tree;
      alone.add_pids(pid);
      tree.add_trees(pid);
      for (const serve::Caller caller : {serve::Caller{.sees_all = true}, serve::Caller{.uid = 1000}}) {
        SCOPED_TRACE(testing::Message() << "seed " << seed << ", pid " << pid << ", user " << caller.uid);
        EXPECT_EQ(answers(selecting, caller, alone), answers(whole, caller, alone));
        EXPECT_EQ(answers(selecting, caller, tree), answers(whole, caller, tree));
      }
    }
    EXPECT_GT(selecting.partial_profiles, 0);
  }
}

TEST(ImageChoice, AProcessIsBuiltWithoutItsSiblingsOrItsParentsBlocks) {
  Simulation world;
  Image& parent = world.start(Image::Origin::kAttach);
  world.allocate(parent, 1, 100);
  Image& chosen = world.start(Image::Origin::kFork, &parent);
  Image& sibling = world.start(Image::Origin::kFork, &parent);
  world.allocate(parent, 2, 20);
  world.allocate(sibling, 3, 3);

  const profile::Profile part = world.profile({.pids = {chosen.pid}}, false);
  ASSERT_EQ(part.images.size(), 2U);
  ASSERT_EQ(part.samples.size(), 1U);
  EXPECT_EQ(part.samples[0].image, parent.id);
  EXPECT_EQ(part.samples[0].live.bytes, 100);
  EXPECT_THAT(part.holder_sets[part.samples[0].holders], ElementsAre(chosen.id));
}

TEST(ImageChoice, ATreeHasChildrenThatWereAttachedToBeforeTheirParent) {
  const std::vector<ImageLink> images{{1, 3, 101}, {2, 0, 102}, {3, 0, 103}, {4, 1, 104}};
  EXPECT_THAT(ImageChoice(images, {.trees = {103}}, false).selected(), ElementsAre(1, 3, 4));
  EXPECT_THAT(ImageChoice(images, {.pids = {104}}, false).listed(), ElementsAre(1, 3, 4));
}

}  // namespace
}  // namespace allocprof::test
