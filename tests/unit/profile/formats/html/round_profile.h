// A profile whose shares are round numbers, for tests that measure pictures.
#pragma once

#include "tests/unit/profile/example_profile.h"

namespace allocprof::test {

// 10,000 bytes are live: 1,000 that both processes hold, 6,000 in the worker, 3,000 in the server.
inline profile::Profile round_profile() {
  ProfileBuilder shop;
  shop.image(0, 100, "shop", wire::Image::ATTACH);
  shop.image(1, 101, "worker", wire::Image::FORK);
  shop.sample(1, {"load", "main"}, blocks(10, 100), blocks(10, 100), {1, 2});
  shop.sample(2, {"copy", "serve", "main"}, blocks(60, 100), blocks(60, 100));
  shop.sample(1, {"copy", "replay", "main"}, blocks(130, 1000), blocks(3, 1000));
  return shop.profile;
}

}  // namespace allocprof::test
