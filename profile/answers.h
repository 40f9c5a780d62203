// Answers a request for a view, the lineage or an export from a profile. The daemon calls it on a fresh
// profile and the client on a file's, so every command works alike on both.
#pragma once

#include "profile/views/viewer.h"

namespace allocprof::profile {

bool asks_about_profile(const wire::Request& request);
Result<wire::Reply> answer_from(const Profile& profile, const wire::Request& request, Viewer& viewer);

// Adds the note to every summary in the reply.
void add_note(wire::Reply& reply, const std::string& note);
// Answers from a profile that is already of the requested moment. `note` tells the user which moment that is.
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
