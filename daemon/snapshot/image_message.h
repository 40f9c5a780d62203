// Turns the daemon's record of an image into the message that clients and files get.
#pragma once

#include "daemon/process/image.h"
#include "proto/control.pb.h"

namespace allocprof {

wire::Image to_message(const process::Image& image, process::ImageId parent);

}  // namespace allocprof
