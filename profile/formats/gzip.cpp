#include "profile/formats/gzip.h"

#define ZLIB_CONST
#include <endian.h>
#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <memory>

#include "base/units.h"

namespace allocprof::profile {
namespace {

constexpr int kGzipWindowBits = 15 + 16;        // zlib's largest window, and its flag for a gzip header.
constexpr size_t kStepBytes = size_t{1} << 18;  // The output grows by this much at a time.
// Deflate can reach about 1030 to 1; profiles of deep recursion reach about 100.
constexpr size_t kMaxExpansion = 500;
// A small profile may be very regular, and this much does no harm.
constexpr size_t kAlwaysAllowedBytes = size_t{32} << 20;

using StreamGuard = std::unique_ptr<z_stream, int (*)(z_stream*)>;

z_stream stream_over(std::string_view bytes) {
  z_stream stream{};
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
  return stream;
}

int step(z_stream& stream, int (*work)(z_stream*, int), int flush, std::string& output) {
  output.resize(output.size() + kStepBytes);
  stream.next_out = reinterpret_cast<Bytef*>(output.data() + output.size() - kStepBytes);
  stream.avail_out = kStepBytes;
  const int status = work(&stream, flush);
  output.resize(output.size() - stream.avail_out);
  return status;
}

Result<std::string> unpack(std::string_view bytes, size_t max_bytes, bool keep) {
  z_stream stream = stream_over(bytes);
  if (bytes.size() > UINT_MAX || inflateInit2(&stream, kGzipWindowBits) != Z_OK)
    return fail("it is too large");
  const StreamGuard guard(&stream, inflateEnd);
  std::string output;
  for (size_t unpacked = 0;;) {
    if (!keep) output.clear();
    const int status = step(stream, inflate, Z_NO_FLUSH, output);
    unpacked += kStepBytes - stream.avail_out;
    const size_t consumed = bytes.size() - stream.avail_in;
    if (unpacked > max_bytes) {
      return fail(fmt::format("it unpacks to more than the limit of {}",
                              format_size(static_cast<double>(max_bytes))));
    }
    if (unpacked > kAlwaysAllowedBytes && unpacked > consumed * kMaxExpansion) {
      return fail(fmt::format("it unpacks to over {} times its size, which no profile does", kMaxExpansion));
    }
    if (status == Z_BUF_ERROR) return fail("it is truncated");
    if (status != Z_OK && status != Z_STREAM_END) return fail("its compressed data is damaged");
    if (status == Z_OK) continue;
    if (!is_gzip(bytes.substr(consumed))) return output;
    inflateReset(&stream);
  }
}

}  // namespace

bool is_gzip(std::string_view bytes) { return bytes.starts_with("\x1f\x8b"); }

Result<std::string> gzip(std::span<const std::string> pieces) {
  z_stream stream{};
  if (std::ranges::any_of(pieces, [](const std::string& piece) { return piece.size() > UINT_MAX; }) ||
      deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kGzipWindowBits, 8, Z_DEFAULT_STRATEGY) != Z_OK) {
    return fail("the profile is too large to compress; select fewer processes");
  }
  const StreamGuard guard(&stream, deflateEnd);
  std::string output;
  for (const std::string& piece : pieces) {
    stream.next_in = reinterpret_cast<const Bytef*>(piece.data());
    stream.avail_in = static_cast<uInt>(piece.size());
    while (stream.avail_in > 0) step(stream, deflate, Z_NO_FLUSH, output);
  }
  while (step(stream, deflate, Z_FINISH, output) == Z_OK) {
  }
  return output;
}

Result<std::string> gunzip(std::string_view bytes, size_t max_bytes) {
  // A file ends with its unpacked size, unless it is cut short or lies. One that claims too much is first
  // read without keeping anything, which refuses it several times sooner and takes no memory.
  uint32_t claimed = 0;
  if (bytes.size() >= sizeof claimed)
    std::memcpy(&claimed, bytes.data() + bytes.size() - sizeof claimed, sizeof claimed);
  if (le32toh(claimed) > max_bytes) {
    if (auto trial = unpack(bytes, max_bytes, /*keep=*/false); !trial) return trial;
  }
  return unpack(bytes, max_bytes, /*keep=*/true);
}

}  // namespace allocprof::profile
