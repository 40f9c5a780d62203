#include "daemon/capture/kernel.h"

namespace allocprof::capture {

Result<std::unique_ptr<Kernel>> Kernel::open(size_t ring_bytes, bool use_sessions) {
  auto programs = Programs::load(ring_bytes);
  if (!programs) return fail(programs.error());
  auto anchor = Anchor::start();
  if (!anchor) return fail(anchor.error());
  auto ring = Ring::open((*programs)->ring_fd(), ring_bytes);
  if (!ring) return fail(ring.error());
  auto sideband = Sideband::open((*anchor)->pid());
  if (!sideband) return fail(sideband.error());
  return std::make_unique<Kernel>(std::move(*anchor), std::move(*programs), std::move(*ring),
                                  std::move(*sideband), use_sessions);
}

Kernel::Kernel(std::unique_ptr<Anchor> anchor, std::unique_ptr<Programs> programs, Ring ring,
               Sideband sideband, bool use_sessions)
    : anchor_(std::move(anchor)),
      programs_(std::move(programs)),
      ring_(std::move(ring)),
      sideband_(std::move(sideband)),
      attacher_(*programs_, *anchor_, background_, use_sessions) {}

Kernel::~Kernel() {
  attacher_.release_unused(true);
  background_.wait_for_earlier_jobs();
}

}  // namespace allocprof::capture
