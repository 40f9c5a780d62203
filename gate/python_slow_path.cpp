// What happens when one of Python's stubs finds that its countdown has run out or that the filter matches.
// Like malloc's slow path it makes no system call and takes no lock. It also calls nothing of Python's but
// the allocator itself and two getters, and reads no frame, since the interpreter may be in any state.
#include "bpf/core/sampling.h"
#include "bpf/core/size_hints.h"
#include "gate/own_memory.h"
#include "gate/python_tables.h"
#include "gate/tracking.h"

allocprof::gate::PythonState allocprof_gate_python;

namespace allocprof::gate {
namespace {

// How far a stub goes between its looks at a gate that is not sampling.
constexpr uint64_t kIdleBytes = 64 << 10;
// Growth earns no samples past half of what the address table holds at any interval.
constexpr int64_t kMostTrackedForGrowth = 32 << 10;

struct Choice {
  bool sampled;
  bool is_candidate;
  uint64_t interval;
  uint32_t kind;
};

// One call to a table's function or to the tracer.
class ObjectCall {
 public:
  ObjectCall(uint64_t row, uint64_t caller) : row_(row), caller_(caller) {}

  uint64_t allocate(uint64_t context, uint64_t first, uint64_t second);
  uint64_t resize(uint64_t context, uint64_t given, uint64_t size);
  void release(uint64_t block);
  void reuse(uint64_t object);

 private:
  static size_t slot_number() {
    uint64_t thread = 0;
    asm("mov %%fs:0, %0" : "=r"(thread));
    return thread >> PYTHON_THREAD_SHIFT & ((1 << PYTHON_SLOT_BITS) - 1);
  }

  uint32_t thread_id() const {
    uint32_t id = 0;
    asm("mov %%fs:(%1), %0" : "=r"(id) : "r"(state_.routes.thread_id_offset));
    return id;
  }

  bool is_sampled_here(uint64_t size) const { return size - 1 < routes_.largest; }
  // Under PYTHONMALLOC=malloc the tracer's samples are malloc's, whose stubs see them freed.
  bool is_from_malloc() const { return routes_.largest == 0; }
  uint64_t key_of(uint64_t block) const { return is_from_malloc() ? block : block + kObjectKey; }
  uint64_t marked(uint64_t block) const {
    return block == 0 || is_from_malloc() ? block : block | uint64_t{1} << AP_OBJECT_BIT;
  }

  uint64_t call_real(uint64_t context, uint64_t first, uint64_t second) const {
    return reinterpret_cast<uint64_t (*)(uint64_t, uint64_t, uint64_t)>(routes_.real[row_])(context, first,
                                                                                            second);
  }

  bool is_tracer_worth_its_cost();
  bool may_remove_tracer() const;
  bool settle_tracer();
  bool is_sampling();
  uint64_t next_random();
  uint64_t paced_interval() const;
  void draw();
  bool runs_out(uint64_t bytes);
  Choice choose(uint64_t counted_bytes, uint64_t size);
  void note(const Choice& choice, uint64_t block, uint64_t size, uint64_t old_block);
  void forget_candidate(uint64_t block);
  void enter_tables_again();

  State& state_ = allocprof_gate_state;
  PythonRoutes& routes_ = allocprof_gate_python.routes;
  ObjectSampling& sampling_ = allocprof_gate_python.sampling;
  ThreadSlot& slot_ = sampling_.slots[slot_number()];
  uint32_t& table_users_ = workspace_of(state_).countdowns[slot_number()].table_users;
  const uint64_t row_;
  const uint64_t caller_;
};

// The interpreter calls the tracer twice for every object, which costs a busy program more than all the rest.
// Reuse can only move the blame for memory that is held, so such a program has it only while it holds some.
bool ObjectCall::is_tracer_worth_its_cost() {
  const bool is_holding = sampling_.growth.is_holding(coarse_nanos(state_.routes));
  return is_holding || state_.switches.interval != kAdaptive || paced_interval() < GrowthTracker::kInterval;
}

// Another thread might load the pointer again to call it, after it has tested it. Under one GIL none can.
bool ObjectCall::may_remove_tracer() const {
  using Getter = uint64_t (*)();
  const auto [newest, first] = routes_.places.interpreter_getters;
  return newest != 0 && first != 0 && reinterpret_cast<Getter>(newest)() == reinterpret_cast<Getter>(first)();
}

// Returns whether the gate is now the tracer. tracemalloc takes that place while it runs, and leaves it
// empty.
bool ObjectCall::settle_tracer() {
  auto* tracer = reinterpret_cast<uint64_t*>(routes_.places.tracer);
  const auto own =
      reinterpret_cast<uint64_t>(allocprof_gate_python_stubs + PYTHON_TRACER_ROW * PYTHON_STUB_BYTES);
  const bool is_wanted = is_tracer_worth_its_cost() || !may_remove_tracer();
  if (uint64_t expected = is_wanted ? 0 : own; __atomic_load_n(tracer, __ATOMIC_RELAXED) == expected)
    __atomic_compare_exchange_n(tracer, &expected, is_wanted ? own : 0, false, __ATOMIC_RELAXED,
                                __ATOMIC_RELAXED);
  return __atomic_load_n(tracer, __ATOMIC_RELAXED) == own;
}

// This also does what is due at any visit.
bool ObjectCall::is_sampling() {
  if (__atomic_load_n(&state_.switches.sampling, __ATOMIC_ACQUIRE) == 0) {
    slot_.bytes = kIdleBytes;
    slot_.random = 0;
    return false;
  }
  const bool sees_reuse = routes_.wants_tracer != 0 && settle_tracer();
  if (const Notice due = sees_reuse ? Notice::kObjectsAndReuse : Notice::kObjects;
      sampling_.announced != due) {
    sampling_.announced = due;
    routes_.awaits_configuration = 0;
    allocprof_gate_noticed(due, routes_.places.code.start);
  }
  return true;
}

// SplitMix64. A fork copies the slot, so the thread's id goes in to keep relatives from sampling alike.
uint64_t ObjectCall::next_random() {
  uint64_t mixed = (slot_.random += 0x9e3779b97f4a7c16) ^ uint64_t { thread_id() } << 32;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
  return mixed ^ (mixed >> 31);
}

uint64_t ObjectCall::paced_interval() const {
  const uint64_t fixed = state_.switches.interval;
  if (fixed == kAdaptive) return sampling_.pace.interval(tracked_blocks(state_));
  return fixed == 0 ? 0 : std::max(fixed, Pace::least_interval(tracked_blocks(state_)));
}

void ObjectCall::draw() {
  const uint64_t paced = paced_interval();
  slot_.interval = state_.switches.interval == kAdaptive ? std::min(paced, GrowthTracker::kInterval) : paced;
  slot_.bytes = slot_.interval == 0 ? 0 : exponential_draw(next_random(), slot_.interval);
  // A short process may end without a sample, and must not pass for exact.
  if (paced != 0 && slot_.announced_thread != (thread_id() | 1U << 31)) {
    slot_.announced_thread = thread_id() | 1U << 31;
    allocprof_gate_noticed(Notice::kSampling, paced);
  }
}

// If it does, draw() must follow.
bool ObjectCall::runs_out(uint64_t bytes) {
  if (slot_.random == 0) {
    slot_.random = (coarse_nanos(state_.routes) ^ reinterpret_cast<uint64_t>(this)) * 0xd6e8feb86659fd93 | 1;
    draw();
  }
  const uint64_t left = slot_.bytes;
  if (bytes > left) return true;
  slot_.bytes = left - bytes;
  return false;
}

// The countdown stops at a finer interval than is wanted. Each stop is kept with the chance that makes up the
// difference, so a block is sampled just as it would be at the interval that is returned.
Choice ObjectCall::choose(uint64_t counted_bytes, uint64_t size) {
  if (!runs_out(counted_bytes)) return {};
  const uint64_t drawn = slot_.interval, paced = std::max(paced_interval(), drawn);
  const uint64_t now = coarse_nanos(state_.routes);
  const uint64_t luck = (next_random() >> 32) * ap_chance(counted_bytes, drawn) >> 32;
  Choice choice{.sampled = false,
                .is_candidate = state_.switches.interval == kAdaptive &&
                                luck < ap_chance(counted_bytes, GrowthTracker::kInterval) &&
                                tracked_blocks(state_) < kMostTrackedForGrowth,
                .interval = paced,
                .kind = GrowthTracker::kind_of(caller_, size)};
  if (choice.is_candidate)
    choice.interval = std::min(paced, sampling_.growth.next_interval(choice.kind, now));
  const bool is_on_pace = luck < ap_chance(counted_bytes, paced);
  choice.sampled = is_on_pace || luck < ap_chance(counted_bytes, choice.interval);
  if (choice.sampled && !is_on_pace) sampling_.growth.charge(now);
  sampling_.pace.observe(now, is_on_pace, state_.switches.slowdown);
  draw();
  return choice;
}

// Reports the block if it was chosen, and in any case the release of `old_block`, unless that is 0.
void ObjectCall::note(const Choice& choice, uint64_t block, uint64_t size, uint64_t old_block) {
  if (choice.is_candidate) {
    with_table(state_, table_users_, [&](AddressTable table) {
      if (table.insert(block + kCandidateKey) != AddressTable::Insertion::kAdded) return;
      if (const uint64_t evicted = sampling_.growth.add(block, choice.kind))
        table.remove(evicted + kCandidateKey);
    });
  }
  if (choice.sampled && track(state_, table_users_, key_of(block), size)) {
    const uint64_t real_size =
        routes_.largest == kLargestOfPymalloc ? (size + 15) & -16 : mimalloc_size(size);
    allocprof_gate_allocated(marked(block), size, std::min<uint64_t>(choice.interval, UINT32_MAX),
                             marked(old_block), is_from_malloc() ? 0 : real_size | AP_SIZE_IS_GIVEN);
  } else if (old_block != 0) {
    allocprof_gate_allocated(0, 0, 0, marked(old_block), 0);
  }
}

void ObjectCall::forget_candidate(uint64_t block) {
  if (!sampling_.growth.remove(block)) return;
  with_table(state_, table_users_, [&](AddressTable table) { table.remove(block + kCandidateKey); });
}

uint64_t ObjectCall::allocate(uint64_t context, uint64_t first, uint64_t second) {
  // The block of an object that has died keeps its type, and a buffer there would pass for such an object.
  constexpr uint64_t kLongestHeader = 64;
  const bool is_calloc = row_ % AllocatorTable::kFunctions == AllocatorTable::kCalloc;
  const uint64_t size = is_calloc ? first * second : first;
  const Choice choice = is_sampling() ? choose(size, size) : Choice{};
  const uint64_t block = call_real(context, first, second);
  if (block == 0) return 0;
  if (choice.sampled) __builtin_memset(reinterpret_cast<void*>(block), 0, std::min(size, kLongestHeader));
  note(choice, block, size, 0);
  return block;
}

uint64_t ObjectCall::resize(uint64_t context, uint64_t given, uint64_t size) {
  // The stub may have left before it got so far.
  if (row_ >= PYTHON_OBJECT_ROWS) slot_.is_fresh = true;
  Choice choice = is_sampling() && is_sampled_here(size) ? choose(size, size) : Choice{};
  forget_candidate(given);
  // Before the call, since another thread may be given this address before it returns.
  const uint64_t old_block =
      given != 0 && !is_from_malloc() && untrack(state_, table_users_, key_of(given)) ? given : 0;
  if (old_block != 0) allocprof_gate_resizing();
  slot_.reached_malloc = false;
  const uint64_t block = call_real(context, given, size);
  if (block == 0) {
    if (old_block != 0) track(state_, table_users_, key_of(old_block), 0);
    return 0;
  }
  if (slot_.reached_malloc && routes_.largest == kLargestOfPymalloc) choice = {};
  note(choice, block, size, old_block);
  return block;
}

void ObjectCall::release(uint64_t block) {
  forget_candidate(block);
  if (block != 0 && !is_from_malloc() && untrack(state_, table_users_, key_of(block)))
    allocprof_gate_freed(marked(block));
}

// The first object of all has been made without a call to the stubs, so the interpreter has overwritten them.
// It still has one thread.
void ObjectCall::enter_tables_again() {
  routes_.awaits_configuration = 0;
  OwnMemory memory;
  const PythonTables tables(memory, routes_.places, reinterpret_cast<uint64_t>(allocprof_gate_python_stubs),
                            routes_, 0);
  if (tables.are_found()) {
    routes_ = tables.routes();
    tables.enter(OwnMemory::write);
    is_sampling();  // Under PYTHONMALLOC=malloc, malloc's samples would come before the next visit's notice.
    return;
  }
  // The daemon will go beneath the debug hooks.
  routes_.wants_tracer = 0;
  tables.remove_tracer(OwnMemory::write);
}

// The object that was in this block is dead, and the new one is sampled as if the block were new too.
void ObjectCall::reuse(uint64_t object) {
  if (routes_.awaits_configuration != 0) return enter_tables_again();
  if (routes_.wants_tracer == 0 || !is_sampling()) return;
  const PythonPlaces& places = routes_.places;
  const auto* words = reinterpret_cast<const uint64_t*>(object + places.type_offset);
  const ListedType* type = std::ranges::find(places.types, words[0], &ListedType::address);
  // An object of another type may lie anywhere, and never be freed through the tables.
  const bool is_listed = type != places.types + PythonPlaces::kMostTypes && type->address != 0;
  const uint64_t size =
      is_listed ? type->bytes + (type->item_bytes != 0 ? type->item_bytes * words[1] : 0) : 0;
  if (size == 0 || size > kLargestOfPymalloc) {
    if (runs_out(PYTHON_REUSE_BYTES)) draw();
    return;
  }
  const uint64_t block = object - type->head_bytes;
  forget_candidate(block);
  if (untrack(state_, table_users_, key_of(block))) allocprof_gate_freed(marked(block));
  Choice choice = choose(PYTHON_REUSE_BYTES, size);
  // At this interval, a block of its true size has the chance that it was given.
  choice.interval = choice.interval * size / PYTHON_REUSE_BYTES;
  note(choice, block, size, 0);
}

}  // namespace

// A stub jumps here with its own arguments, so this returns to the interpreter.
extern "C" uint64_t allocprof_gate_python_slow_path(uint64_t context, uint64_t first, uint64_t second,
                                                    uint64_t row) {
  ObjectCall call(row, reinterpret_cast<uint64_t>(__builtin_return_address(0)));
  if (row == PYTHON_TRACER_ROW) {
    call.reuse(context);
    return 0;
  }
  const uint64_t function = row % AllocatorTable::kFunctions;
  if (function == AllocatorTable::kRealloc) return call.resize(context, first, second);
  if (function != AllocatorTable::kFree) return call.allocate(context, first, second);
  call.release(first);
  return reinterpret_cast<uint64_t (*)(uint64_t, uint64_t)>(allocprof_gate_python.routes.real[row])(context,
                                                                                                    first);
}

}  // namespace allocprof::gate
