#include "profile/formats/error_comment.h"

#include <absl/strings/escaping.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace allocprof::profile {
namespace {

// pprof leaves a comment that starts with # out of its reports.
constexpr std::string_view kErrorsComment = "# allocprof errors: ";
// Of each of the two kinds, the heaviest by live and by allocated bytes. The comment is then 32 KiB at most.
constexpr size_t kListedStacks = 1024;
// This is the comments of 500 merged files, and bounds the memory that a hostile one takes.
constexpr size_t kMaxListedStacksRead = 1 << 20;

// A code is a logarithm, which spans 2^-16 to 2^112 in steps of a seventh of a percent.
constexpr double kCodesInADoubling = 512;
constexpr double kLowestPower = -16;

// The comment holds these in base64. The first gives the widest errors.
struct ListedStack {
  uint32_t key = 0;
  ErrorCodes codes{};
};
static_assert(sizeof(ListedStack) == 12);

uint16_t error_code_of(double value) {
  if (!(value > 0)) return 0;
  return static_cast<uint16_t>(
      std::clamp(std::round((std::log2(value) - kLowestPower) * kCodesInADoubling), 1.0, double{UINT16_MAX}));
}

double value_of_error_code(uint16_t code) {
  return code == 0 ? 0 : std::exp2(code / kCodesInADoubling + kLowestPower);
}

ErrorCodes error_codes_of(const Amount& allocated, const Amount& live) {
  const auto for_each_byte = [](const Amount& amount) {
    return amount.bytes == 0 ? 0 : amount.variance / std::abs(amount.bytes);
  };
  return {error_code_of(for_each_byte(allocated)), error_code_of(for_each_byte(live)),
          error_code_of(std::max(allocated.interval, live.interval)),
          error_code_of(std::max(allocated.lost, live.lost))};
}

void widen(ErrorCodes& codes, const ErrorCodes& other) {
  for (size_t at = 0; at < codes.size(); ++at) codes[at] = std::max(codes[at], other[at]);
}

}  // namespace

uint32_t extend_stack_key(uint32_t key, uint64_t address) {
  constexpr uint32_t kWithinPage = 0xfff, kGoldenRatio = 0x9e3779b1;
  key = (key + static_cast<uint32_t>(address & kWithinPage) + 1) * kGoldenRatio;
  return key ^ key >> 15;
}

void ErrorCommentWriter::add(uint32_t key, const Amount& allocated, const Amount& live) {
  if (stacks_.empty() || stacks_.back().key != key) {
    if (stacks_.size() == 8 * kListedStacks) keep_heaviest();
    stacks_.push_back({key});
  }
  stacks_.back().allocated += allocated;
  stacks_.back().live += live;
}

void ErrorCommentWriter::keep_heaviest() {
  for (const Stack& stack : stacks_) widen(widest_, error_codes_of(stack.allocated, stack.live));
  if (stacks_.size() <= 2 * kListedStacks) return;
  const auto first_half = stacks_.begin() + kListedStacks, second_half = first_half + kListedStacks;
  std::ranges::nth_element(stacks_, first_half, {}, [](const Stack& stack) { return -stack.live.bytes; });
  std::ranges::nth_element(first_half, second_half, stacks_.end(), {},
                           [](const Stack& stack) { return -stack.allocated.bytes; });
  stacks_.erase(second_half, stacks_.end());
}

std::string ErrorCommentWriter::finish() && {
  keep_heaviest();
  std::vector<ListedStack> list{{0, widest_}};
  list.reserve(stacks_.size() + 1);
  for (const Stack& stack : stacks_) list.push_back({stack.key, error_codes_of(stack.allocated, stack.live)});
  return std::string(kErrorsComment) +
         absl::Base64Escape({reinterpret_cast<const char*>(list.data()), list.size() * sizeof(ListedStack)});
}

void ErrorCommentReader::read(std::string_view comment) {
  if (!comment.starts_with(kErrorsComment)) return;
  comment.remove_prefix(kErrorsComment.size());
  std::string bytes;
  if (!absl::Base64Unescape({comment.data(), comment.size()}, &bytes)) return;
  for (size_t at = 0; at + sizeof(ListedStack) <= bytes.size() && listed_.size() < kMaxListedStacksRead;
       at += sizeof(ListedStack)) {
    ListedStack stack;
    std::memcpy(&stack, &bytes[at], sizeof stack);
    widen(at == 0 ? widest_ : listed_[stack.key], stack.codes);
    has_any_ = true;
  }
}

void ErrorCommentReader::restore(uint32_t key, Sample& sample) const {
  const auto found = listed_.find(key);
  const ErrorCodes& codes = found == listed_.end() ? widest_ : found->second;
  sample.allocated.variance = std::abs(sample.allocated.bytes) * value_of_error_code(codes[0]);
  sample.live.variance = std::abs(sample.live.bytes) * value_of_error_code(codes[1]);
  for (Amount* amount : {&sample.allocated, &sample.live}) {
    // An interval of 0 would stand for the profile's own, though this stack was not sampled.
    amount->interval =
        std::max(static_cast<float>(value_of_error_code(codes[2])), std::numeric_limits<float>::min());
    amount->lost = static_cast<float>(value_of_error_code(codes[3]));
  }
}

}  // namespace allocprof::profile
