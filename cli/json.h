// What the commands print for scripts: one object, on one line.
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
