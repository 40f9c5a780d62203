// Names the frames and classes of one Ruby process, from the keys that its kernel programs announce.
#pragma once

#include "daemon/runtimes/collector.h"
#include "daemon/runtimes/ruby/instructions.h"

namespace allocprof::runtimes::ruby {

// What is known of one libruby. Addresses are as linked.
struct Build {
  Instructions instructions;
  binary::AddressRange loop;  // rb_vm_exec
};

std::function<std::unique_ptr<Decoder>(const DecoderContext&)> decoder_factory(Build build);

}  // namespace allocprof::runtimes::ruby
