#include <gmock/gmock.h>

#include <random>

#include "daemon/heap/totals.h"
#include "profile/views/moment.h"
#include "tests/unit/daemon/snapshot/simulation.h"

namespace allocprof::test {
namespace {

using BySite = std::map<uint32_t, int64_t>;

BySite peak_by_site(const profile::Profile& profile, const wire::Selection& subject) {
  const auto then = profile::at_peak(profile, subject);
  if (!then) throw std::runtime_error(then.error().message);
  BySite sites;
  for (const profile::Sample& sample : then->samples) {
    const uint32_t function = then->symbols->locations[then->stacks[sample.stack].location].lines[0].function;
    if (sample.live.bytes > 0)
      sites[std::stoi(then->symbols->functions[function].name.substr(4))] += std::llround(sample.live.bytes);
  }
  return sites;
}

// Adds everything up again after every step.
class PeakModel {
 public:
  struct Process {
    Image* image = nullptr;
    int parent = -1;

    bool running = true;
    std::map<uint64_t, std::pair<uint32_t, int64_t>> blocks;  // Site and size, by address.
    BySite own_peak, tree_peak;
  };

  void note_peaks() {
    std::vector<decltype(Process::blocks)> trees(processes.size());
    decltype(Process::blocks) all;
    for (size_t at = 0; at < processes.size(); ++at) {
      const Process& process = processes[at];
      if (!process.running) continue;
      raise(processes[at].own_peak, process.blocks);
      all.insert(process.blocks.begin(), process.blocks.end());
      for (int elder = static_cast<int>(at); elder >= 0; elder = processes[elder].parent)
        trees[elder].insert(process.blocks.begin(), process.blocks.end());
    }
    for (size_t at = 0; at < processes.size(); ++at) raise(processes[at].tree_peak, trees[at]);
    raise(peak, all);
  }

  std::vector<Process> processes;
  BySite peak;

 private:
  static void raise(BySite& highest, const decltype(Process::blocks)& blocks) {
    BySite now;
    int64_t excess = 0;
    for (const auto& [address, block] : blocks) now[block.first] += block.second;
    for (const auto& [site, bytes] : now) excess += bytes;
    for (const auto& [site, bytes] : highest) excess -= bytes;
    if (excess > 0) highest = now;
  }
};

TEST(Peaks, MatchAModelThatRescansAtEveryStep) {
  for (uint32_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Simulation world;
    PeakModel model;
    for (int root = 0; root < 2; ++root) model.processes.push_back({&world.start(Image::Origin::kAttach)});
    for (int step = 0; step < 700; ++step) {
      const auto chosen = static_cast<int>(random() % model.processes.size());
      PeakModel::Process& process = model.processes[chosen];
      const auto action = random() % 200;
      if (!process.running) continue;
      if (action < 3) {
        model.processes.push_back(
            {&world.start(Image::Origin::kFork, process.image), chosen, true, process.blocks});
      } else if (action < 5 && step > 200) {
        world.end(*process.image);
        process.running = false;
      } else if (action < (step / 150 % 2 == 0 ? 30 : 150) && !process.blocks.empty()) {
        const auto block =
            std::next(process.blocks.begin(), static_cast<long>(random() % process.blocks.size()));
        world.free(*process.image, block->first);
        process.blocks.erase(block);
      } else {
        const auto site = static_cast<uint32_t>(1 + random() % Simulation::kSites);
        const auto size = static_cast<int64_t>(1 + random() % 5000);
        process.blocks[world.allocate(*process.image, site, size)] = {site, size};
      }
      model.note_peaks();
    }
    const profile::Profile profile = seed % 2 == 0 ? world.profile() : world.saved();
    EXPECT_EQ(peak_by_site(profile, {}), model.peak);
    for (const PeakModel::Process& process : model.processes) {
      wire::Selection alone, tree;
      alone.add_pids(process.image->pid);
      tree.add_trees(process.image->pid);
      EXPECT_EQ(peak_by_site(profile, alone), process.own_peak);
      EXPECT_EQ(peak_by_site(profile, tree), process.tree_peak);
    }
  }
}

TEST(Peaks, AProcessKeepsItsPeakThroughExecButNotItsParentsHeap) {
  Simulation world;
  Image& shell = world.start(Image::Origin::kAttach);
  world.allocate(shell, 1, 9000);
  Image& forked = world.start(Image::Origin::kFork, &shell);
  Image& first = world.start(Image::Origin::kExec, &forked);
  world.allocate(first, 2, 500);
  Image& second = world.start(Image::Origin::kExec, &first);
  world.allocate(second, 3, 400);

  wire::Selection child;
  child.add_pids(second.pid);
  EXPECT_EQ(peak_by_site(world.saved(), child), (BySite{{2, 500}}));
  EXPECT_EQ(peak_by_site(world.saved(), {}), (BySite{{1, 9000}, {2, 500}}));
  EXPECT_EQ(world.ledger.peaks().live_bytes(), 9400);
}

TEST(Peaks, LiveBytesFollowThinningAndLostTrack) {
  Simulation world(256);
  Image& parent = world.start(Image::Origin::kAttach);
  for (int block = 0; block < 200; ++block) world.allocate(parent, 1, 24);
  Image& child = world.start(Image::Origin::kFork, &parent);
  for (int block = 0; block < 2000; ++block) world.allocate(block % 2 == 0 ? child : parent, 2, 40);
  ASSERT_GT(world.ledger.thinning_bytes(), 0);
  for (const Image* image : {&parent, &child}) {
    double rescanned = 0;
    for (const heap::Row& row : heap::add_up(world.ledger.snapshot()).rows) rescanned += row.live.bytes;
    EXPECT_NEAR(world.ledger.peaks().live_bytes(), rescanned, 0.01);
    world.ledger.lose_track(image->id, 0);
  }
  EXPECT_NEAR(world.ledger.peaks().live_bytes(), 0, 0.01);
}

TEST(Peaks, ATreeTooDeepToTrackSaysSo) {
  Simulation world;
  std::vector<Image*> chain{&world.start(Image::Origin::kAttach)};
  while (chain.size() < heap::Peaks::kDeepestTree + 2)
    chain.push_back(&world.start(Image::Origin::kFork, chain.back()));
  world.allocate(*chain.back(), 1, 100);
  wire::Selection tree;
  tree.add_trees(chain[heap::Peaks::kDeepestTree - 1]->pid);
  EXPECT_EQ(peak_by_site(world.profile(), tree), (BySite{{1, 100}}));
  tree.set_trees(0, chain[heap::Peaks::kDeepestTree]->pid);
  EXPECT_THAT(profile::at_peak(world.profile(), tree).error().message, testing::HasSubstr("was not kept"));
}

}  // namespace
}  // namespace allocprof::test
