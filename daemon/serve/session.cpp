#include "daemon/serve/session.h"

#include "proto/answers.h"

namespace allocprof::serve {

Result<wire::Reply> Session::answer(const wire::Request& request) {
  using proto::to_reply;
  if (request.has_status()) return to_reply(backend_.status(), &wire::Reply::mutable_status);
  if (request.has_attach()) return to_reply(backend_.attach(request.attach()), &wire::Reply::mutable_attach);
  if (request.has_detach()) return to_reply(backend_.detach(request.detach()), &wire::Reply::mutable_detach);
  if (request.has_explain())
    return to_reply(backend_.explain(request.explain().pid()), &wire::Reply::mutable_explain);
  if (!proto::asks_about_profile(request)) {
    return fail("this allocprofd does not know that request; restart it from the same release as allocprof");
  }
  const auto profile = backend_.profile();
  if (!profile) return fail(profile.error());
  return proto::answer_from(*profile, request, viewer_);
}

}  // namespace allocprof::serve
