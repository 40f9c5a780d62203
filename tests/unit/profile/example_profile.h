// Profiles written by hand.
#pragma once

#include <map>

#include "profile/model/profile.h"

namespace allocprof::test {

constexpr int64_t kSecond = 1'000'000'000;

inline profile::Amount blocks(double count, double size) { return {count, count * size}; }

class ProfileBuilder {
 public:
  ProfileBuilder() {
    symbols_->mappings.push_back({"/srv/shop", "ab12", 0x400000, 0x500000, true});
    profile.symbols = symbols_;
    profile.labels.emplace_back("glibc");
    profile.start_unix_nanos = 1000 * kSecond;
    profile.time_unix_nanos = 1010 * kSecond;
  }

  wire::Image& image(uint32_t parent, uint32_t pid, const std::string& comm, wire::Image::Origin origin) {
    wire::Image& added = profile.images.emplace_back();
    added.set_id(static_cast<uint32_t>(profile.images.size()));
    added.set_parent(parent);
    added.set_pid(pid);
    added.set_comm(comm);
    added.set_command_line(comm + " -v");
    added.set_origin(origin);
    added.add_allocators("glibc");
    added.set_mode("uprobes");
    added.set_observation(wire::Image::UPROBES);
    added.set_coverage(1);
    added.set_start_unix_nanos(profile.start_unix_nanos);
    added.set_end_unix_nanos(profile.start_unix_nanos + 2 * kSecond);
    return added;
  }

  // `frames` are leaf first. The Nth function to be named is at line 10 N of shop.c.
  profile::Sample& sample(uint32_t image_id, const std::vector<std::string>& frames,
                          profile::Amount allocated, profile::Amount live,
                          const std::vector<uint32_t>& holders = {}) {
    std::vector<uint32_t> locations;
    locations.reserve(frames.size());
    for (const std::string& name : frames) locations.push_back(location(name));
    uint32_t node = 0;
    for (auto at = locations.rbegin(); at != locations.rend(); ++at) {
      profile.stacks.push_back({*at, node});
      node = static_cast<uint32_t>(profile.stacks.size() - 1);
    }
    if (!holders.empty()) profile.holder_sets.push_back(holders);
    const auto set = static_cast<uint32_t>(holders.empty() ? 0 : profile.holder_sets.size() - 1);
    return profile.samples.emplace_back(profile::Sample{.stack = node,
                                                        .image = image_id,
                                                        .holders = set,
                                                        .allocator = 1,
                                                        .allocated = allocated,
                                                        .live = live});
  }

  profile::Symbols& symbols() { return *symbols_; }

  profile::Profile profile;

 private:
  uint32_t location(const std::string& name) {
    const auto [entry, added] = locations_.try_emplace(name, locations_.size());
    const uint32_t index = entry->second;
    if (added) {
      symbols_->functions.push_back({name, name, "/src/shop.c"});
      symbols_->locations.push_back({0, 0x401000 + 16 * index, {{index, 10 * (index + 1)}}});
    }
    return index;
  }

  std::shared_ptr<profile::Symbols> symbols_ = std::make_shared<profile::Symbols>();
  std::map<std::string, uint32_t> locations_;
};

// A server (100) forks a worker (101), and a child (102) that execs gzip and exits.
//
//   site           allocated by   bytes       live        held by
//   load_config    100                1,000       1,000   100, 101, and 102 before its exec
//   parse_request  100               64,320         320   101
//   cache_insert   101            1,228,800   1,048,576   101
//   deflate_init   102              262,144     262,144   102, at its exit
inline profile::Profile shop_profile() {
  ProfileBuilder shop;
  shop.image(0, 100, "shop", wire::Image::ATTACH).set_rss_bytes(8 << 20);
  shop.image(1, 101, "worker", wire::Image::FORK).set_rss_bytes(4 << 20);
  shop.image(1, 102, "shop", wire::Image::FORK).set_end(wire::Image::EXECUTED);
  wire::Image& gzip = shop.image(3, 102, "gzip", wire::Image::EXEC);
  gzip.set_end(wire::Image::EXITED);
  gzip.set_wait_status(3 << 8);
  shop.sample(1, {"xmalloc", "load_config", "main"}, blocks(10, 100), blocks(10, 100), {1, 2, 3});
  shop.sample(1, {"parse_request", "serve", "main"}, blocks(1000, 64), {});
  shop.sample(1, {"parse_request", "replay", "main"}, blocks(5, 64), blocks(5, 64), {2});
  shop.sample(2, {"cache_insert", "serve", "main"}, blocks(300, 4096), blocks(256, 4096));
  shop.sample(4, {"deflate_init", "main"}, blocks(1, 262144), blocks(1, 262144));
  return shop.profile;
}

}  // namespace allocprof::test
