// The recorder's ledger under a clock that the test turns. Site N is the function "siteN".
#pragma once

#include "daemon/heap/peaks.h"
#include "daemon/ingest/images.h"
#include "daemon/snapshot/image_choice.h"
#include "daemon/snapshot/image_message.h"
#include "daemon/snapshot/profile_builder.h"
#include "profile/formats/profile_file.h"

namespace allocprof::test {

using process::Image;

class Simulation {
 public:
  static constexpr uint32_t kSites = 8;

  explicit Simulation(size_t max_blocks = 1 << 20) : ledger(max_blocks) {}

  void pass(uint64_t nanos) { ledger.set_time(now_ += nanos); }
  // The pid is 100 more than the id of the process's first image. An exec ends `parent`.
  Image& start(Image::Origin origin, Image* parent = nullptr) {
    pass(1);
    const Pid pid = 100 + ++started_;
    Image& image = origin == Image::Origin::kExec   ? *images.exec(*parent, now_)
                   : origin == Image::Origin::kFork ? *images.fork(*parent, pid, false, now_)
                                                    : *images.adopt(origin, 0, pid, now_);
    image.add_allocator("glibc");
    return image;
  }
  void end(Image& image) { images.end(image, Image::End::kExited, now_); }

  uint64_t allocate(const Image& image, uint32_t site, uint64_t size, double chance = 1,
                    const heap::Sampling& sampling = {}) {
    pass(1);
    ledger.allocate(image.id, {.site = {.stack = site, .type = type},
                               .address = address_ += 64,
                               .size = size,
                               .chance = chance,
                               .time = now_,
                               .sampling = sampling});
    return address_;
  }
  void free(const Image& image, uint64_t address) { ledger.free(image.id, 0, address); }

  profile::Profile profile(const profile::ImageFilter& filter = {.all = true}, bool with_peaks = true) {
    std::vector<wire::Image> listed;
    for (const auto& [id, image] : images.all())
      listed.push_back(to_message(*image, images.parent_of(*image)));
    std::vector<ImageLink> links;
    links.reserve(listed.size());
    for (const wire::Image& image : listed) links.push_back({image.id(), image.parent(), image.pid()});
    const ImageChoice choice(links, filter, with_peaks);
    std::erase_if(listed, [&](const wire::Image& image) {
      return !std::ranges::binary_search(choice.listed(), image.id());
    });
    RecorderSnapshot snapshot{.ledger = choice.take_blocks(ledger),
                              .images = listed,
                              .allocators = {""},
                              .types = types,
                              .is_partial = choice.is_partial()};
    const auto stats = build_heap_stats(choice.take_stats(ledger, true, now_), snapshot);
    profile::Profile profile = ProfileBuilder().build(std::move(snapshot), {});
    profile.stats = stats;
    auto symbols = std::make_shared<profile::Symbols>();
    for (uint32_t site = 1; site <= kSites; ++site) {
      symbols->functions.push_back({"site" + std::to_string(site)});
      symbols->locations.push_back({.address = site, .lines = {{site - 1, 1}}});
      profile.stacks.push_back({site - 1, 0});
    }
    profile.symbols = symbols;
    return profile;
  }
  profile::Profile saved() { return profile::decode_pprof(profile::encode_pprof(profile()).value()).value(); }

  std::vector<runtimes::BlockType> types;
  uint32_t type = 0;  // Of the blocks to come; an index into `types`.
  heap::Ledger ledger;
  ingest::Images images{ledger, {}};

 private:
  uint64_t now_ = 1000;
  Pid started_ = 0;
  uint64_t address_ = 0x10000;
};

}  // namespace allocprof::test
