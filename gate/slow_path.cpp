// What happens when a countdown runs out or the filter matches. It makes no system call, reads no time-stamp
// counter, takes no lock and leaves errno alone, so it is safe wherever the allocator is: in any sandbox, and
// with or without a daemon.
#include <dlfcn.h>

#include "bpf/core/size_hints.h"
#include "gate/tracking.h"

namespace allocprof::gate {

// As allocprof_gate_detour leaves it on the stack.
struct Call {
  uint64_t arguments[6];
  uint64_t row;
  Countdown* countdown;
  uint64_t padding;
  uint64_t return_address;
};

struct Outcome {
  uint64_t result;
  uint64_t jump_to;  // If set, the call is still to be made, to this function.
};

namespace {

// A call's shape and arguments, without the heap that some begin with.
struct Request {
  Shape shape;
  const uint64_t* arguments;
};

Request request_of(const Call& call) {
  constexpr Shape kWithoutHeap[] = {Shape::kSize,   Shape::kSizeAlign,    Shape::kCountSize,
                                    Shape::kResize, Shape::kResizeOrFree, Shape::kResizeCount};
  const Shape shape = kEntryPoints[call.row].shape;
  if (shape < Shape::kHeapSize || shape > Shape::kHeapResizeCount) return {shape, call.arguments};
  return {kWithoutHeap[static_cast<int>(shape) - static_cast<int>(Shape::kHeapSize)], call.arguments + 1};
}

// Of the size, or of the second of its factors.
size_t size_position(Shape shape) {
  if (shape == Shape::kSize || shape == Shape::kSizeAlign) return 0;
  return shape == Shape::kOutAlignSize || shape == Shape::kResizeCount ? 2 : 1;
}

uint64_t size_of(const Request& request) {
  const uint64_t* size = request.arguments + size_position(request.shape);
  if (request.shape != Shape::kCountSize && request.shape != Shape::kResizeCount) return *size;
  uint64_t bytes = 0;
  return __builtin_mul_overflow(size[-1], *size, &bytes) ? ~uint64_t{0} : bytes;
}

// Only for the block's real size; 0 if the call asks for none.
uint64_t alignment_of(const Call& call, const Request& request) {
  constexpr uint64_t kLogarithm = 63;
  const char* name = kEntryPoints[call.row].name;
  const uint64_t* size = request.arguments + size_position(request.shape);
  if (call.row == row_of("mallocx") || call.row == row_of("rallocx"))
    return uint64_t{1} << (size[1] & kLogarithm);
  if (has_part(name, "valloc")) return kPageBytes;
  if (request.shape == Shape::kAlignSize || request.shape == Shape::kOutAlignSize) return size[-1];
  return request.shape == Shape::kSizeAlign || has_part(name, "_aligned") ? size[1] : 0;
}

// Children that are forked within one tick have the same time and stack, and differ only in their ids.
uint64_t choose_seed(const Routes& routes, const Call& call, uint64_t now) {
  uint32_t thread_id = 0;
  asm("mov %%fs:(%1), %0" : "=r"(thread_id) : "r"(routes.thread_id_offset));
  const uint64_t mixed = (now ^ uint64_t{thread_id} << 40) * 0xd6e8feb86659fd93;
  return ((mixed ^ mixed >> 32) * 0xd6e8feb86659fd93 ^ reinterpret_cast<uint64_t>(&call)) | 1;
}

bool is_nested(const Routes& routes, uint64_t return_address) {
  for (const Range& code : routes.allocator_code) {
    if (code.end == 0) break;
    if (code.contains(return_address)) return true;
  }
  return false;
}

Decision decide(State& state, const Call& call, uint64_t size) {
  Countdown& countdown = *call.countdown;
  Weights& weights = workspace_of(state).weights;
  const uint32_t stratum =
      stratum_of(call.return_address, reinterpret_cast<uint64_t>(&call.return_address), size);
  if (__atomic_load_n(&state.switches.sampling, __ATOMIC_ACQUIRE) == 0) {
    constexpr uint64_t kBytesBetweenLooks = 64 << 10;
    weights.set(stratum, Countdown::kPiece / kBytesBetweenLooks);
    countdown.piece = Countdown::kPiece;
    return {};
  }
  const Sampler::Conditions conditions{state.switches.interval, state.switches.slowdown,
                                       tracked_blocks(state), coarse_nanos(state.routes)};
  const uint64_t seed = choose_seed(state.routes, call, conditions.now);
  const Decision decision = state.sampler.decide(
      countdown, weights, conditions, {size, stratum, is_nested(state.routes, call.return_address), seed});
  // A short process may end without a sample, and must not pass for exact.
  const uint64_t interval = std::max<uint64_t>(decision.interval, state.sampler.shared_interval(conditions));
  if (interval != 0 && !countdown.was_announced) {
    countdown.was_announced = true;
    allocprof_gate_noticed(Notice::kSampling, interval);
  }
  return decision;
}

uint64_t make_call(const Routes& routes, const Call& call) {
  using Function = uint64_t (*)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
  const uint64_t function = routes.twin[call.row] != 0 ? routes.twin[call.row] : routes.real[call.row];
  const uint64_t* arguments = call.arguments;
  const bool swaps = routes.twin[call.row] != 0 && routes.twin_takes_alignment_first != 0 &&
                     kEntryPoints[call.row].shape == Shape::kSizeAlign;
  return reinterpret_cast<Function>(function)(arguments[swaps ? 1 : 0], arguments[swaps ? 0 : 1],
                                              arguments[2], arguments[3], arguments[4], arguments[5]);
}

Outcome pass(const Routes& routes, const Call& call) { return {0, routes.real[call.row]}; }

// Where a twin failed, the real function gets its turn to throw.
Outcome fail(const Routes& routes, const Call& call, uint64_t result) {
  return routes.twin[call.row] != 0 ? pass(routes, call) : Outcome{result, 0};
}

Outcome allocate(State& state, const Call& call, const Request& request) {
  const uint64_t size = size_of(request);
  const Decision decision = decide(state, call, size);
  if (!decision.sampled) return pass(state.routes, call);
  const uint64_t result = make_call(state.routes, call);
  uint64_t block = result;
  if (request.shape == Shape::kOutAlignSize) {
    block = static_cast<int>(result) == 0 ? *reinterpret_cast<const uint64_t*>(call.arguments[0]) : 0;
  }
  if (block == 0) return fail(state.routes, call, result);
  if (track(state, call.countdown->table_users, block, size, decision))
    allocprof_gate_allocated(block, size, decision.report(), 0, alignment_of(call, request));
  return {result, 0};
}

Outcome copy_string(State& state, const Call& call) {
  const uint64_t block = make_call(state.routes, call);
  if (block == 0) return {};
  uint64_t size = 1;
  while (reinterpret_cast<const char*>(block)[size - 1] != 0) ++size;
  const Decision decision = decide(state, call, size);
  if (decision.sampled && track(state, call.countdown->table_users, block, size, decision))
    allocprof_gate_allocated(block, size, decision.report(), 0, 0);
  return {block, 0};
}

Outcome resize(State& state, const Call& call, const Request& request) {
  const uint64_t size = size_of(request), given = request.arguments[0];
  const bool is_in_place = request.shape == Shape::kResizeInPlace;
  const bool only_frees = size == 0 && given != 0 && !is_in_place;
  const Decision decision = only_frees ? Decision{} : decide(state, call, size);
  // Before the call, since another thread may be given this address before it returns.
  const uint64_t old_block = untrack(state, call.countdown->table_users, given) ? given : 0;
  if (old_block == 0 && !decision.sampled) return pass(state.routes, call);
  if (old_block != 0) allocprof_gate_resizing();
  const uint64_t result = make_call(state.routes, call);
  const uint64_t block = !is_in_place ? result : result >= size ? given : 0;
  if (block == 0 && !only_frees && request.shape != Shape::kResizeOrFree) {
    if (old_block != 0) track(state, call.countdown->table_users, old_block, 0);
    return fail(state.routes, call, result);
  }
  if (decision.sampled && block != 0 && track(state, call.countdown->table_users, block, size, decision)) {
    const uint64_t hints = is_in_place ? result | AP_SIZE_IS_GIVEN
                                       : alignment_of(call, request) | (given != 0 ? AP_WAS_RESIZED : 0);
    allocprof_gate_allocated(block, size, decision.report(), old_block, hints);
  } else if (old_block != 0) {
    allocprof_gate_allocated(0, 0, 0, old_block, 0);
  }
  return {result, 0};
}

void watch_for_bypass(const State& state, const Call& call, Shape shape) {
  if (shape == Shape::kOpenLibrary && (call.arguments[1] & RTLD_DEEPBIND) == 0) return;
  if (shape == Shape::kOpenNamespace && call.arguments[0] == LM_ID_BASE) return;
  const auto bypass = static_cast<uint8_t>(shape == Shape::kOpenNamespace ? Bypass::kNamespace
                                           : shape == Shape::kUncounted   ? Bypass::kUncounted
                                                                          : Bypass::kShadowedLibc);
  uint8_t& reported = call.countdown->reported_bypasses;
  if (state.switches.sampling == 0 || (reported >> bypass & 1) != 0) return;
  reported |= 1 << bypass;
  allocprof_gate_noticed(Notice::kBypassed, bypass);
}

}  // namespace

extern "C" Outcome allocprof_gate_slow_path(const Call& call) {
  State& state = allocprof_gate_state;
  const Request request = request_of(call);
  const Shape shape = request.shape;
  if (shape == Shape::kFree) {
    if (untrack(state, call.countdown->table_users, call.arguments[0]))
      allocprof_gate_freed(call.arguments[0]);
    return pass(state.routes, call);
  }
  if (shape == Shape::kReleaseHeap) {
    allocprof_gate_noticed(Notice::kHeapReleased, 0);
    return pass(state.routes, call);
  }
  if (shape > Shape::kFree) {
    watch_for_bypass(state, call, shape);
    return pass(state.routes, call);
  }
  if (shape == Shape::kString) return copy_string(state, call);
  const bool resizes = shape >= Shape::kResize && shape <= Shape::kResizeInPlace;
  return resizes ? resize(state, call, request) : allocate(state, call, request);
}

}  // namespace allocprof::gate

allocprof::gate::State allocprof_gate_state;
