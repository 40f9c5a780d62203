// What the commands print under `--json`: one object, on one line. Scripts rely on the keys, so they are
// spelt out here and not derived from the protocol's fields. docs/formats.md lists them, and they are only
// ever added to.
#pragma once

#include <string>

#include "proto/requests.pb.h"

namespace allocprof::cli {

std::string view_json(const wire::View& view, wire::Order order);
std::string lineage_json(const wire::Lineage& lineage);
std::string explanation_json(const wire::Explanation& explanation);
std::string status_json(const wire::Status& status);
std::string diagnosis_json(const wire::Diagnosis& diagnosis, bool passed);
std::string attach_json(const wire::AttachReply& reply);
std::string detach_json(const wire::DetachReply& reply);

}  // namespace allocprof::cli
