#include "profile/formats/page_profiles_file.h"

#include <fmt/core.h>

#include "profile/formats/profile_file.h"
#include "profile/model/scope.h"
#include "proto/pprof.pb.h"

namespace allocprof::profile {
namespace {

class SavedPages final : public PageProfiles {
 public:
  SavedPages(std::string mapped, std::string resident)
      : mapped_(std::move(mapped)), resident_(std::move(resident)) {}

  Result<Profile> get(const Profile&, Kind kind) const override {
    const std::string& bytes = kind == Kind::kMapped ? mapped_ : resident_;
    if (bytes.empty()) return no_such_profile(kind);
    auto profile = decode_pprof(bytes);
    if (profile && profile->kind == kind) return profile;
    return fail(fmt::format("the file's {} profile is damaged; save it again", name_of(kind)));
  }

 private:
  std::string mapped_;
  std::string resident_;
};

}  // namespace

std::string encode_page_profiles(const Profile& heap, const wire::Selection& selection) {
  if (!heap.pages) return {};
  const auto encode = [&](Kind kind) -> std::string {
    const auto profile = heap.pages->get(heap, kind);
    if (!profile) return {};
    wire::Selection same = selection;
    same.set_profile(static_cast<wire::Selection::Kind>(kind));
    const auto scope = Scope::create(*profile, same);
    return scope ? encode_pprof(*scope).value_or("") : "";
  };
  pprof::Profile fields;
  fields.set_mapped(encode(Kind::kMapped));
  fields.set_resident(encode(Kind::kResident));
  return fields.SerializeAsString();
}

std::shared_ptr<const PageProfiles> saved_page_profiles(std::string mapped, std::string resident) {
  return std::make_shared<SavedPages>(std::move(mapped), std::move(resident));
}

}  // namespace allocprof::profile
