// The requests that a profile alone can answer, whether it is the daemon's or a file's.
#pragma once

#include "profile/views/viewer.h"

namespace allocprof::profile {

bool asks_about_profile(const wire::Request& request);
Result<wire::Reply> answer_from(const Profile& profile, const wire::Request& request, Viewer& viewer);

// To every summary in it.
void add_note(wire::Reply& reply, const std::string& note);
// For a profile that is of the moment asked for already. `note` says which that is.
Result<wire::Reply> answer_with_note(const Profile& profile, wire::Request request, const std::string& note);

// Puts a result into the field of a reply that `field` opens.
template <class Message>
Result<wire::Reply> to_reply(Result<Message> result, Message* (wire::Reply::*field)()) {
  if (!result) return fail(result.error());
  wire::Reply reply;
  *(reply.*field)() = std::move(*result);
  return reply;
}

}  // namespace allocprof::profile
