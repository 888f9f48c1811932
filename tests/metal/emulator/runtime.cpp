// Runs a launch of a Metal kernel on one x86-64 core, and stops at its first fault.
//
// Each GPU thread is a fiber, which runs until it has to wait for others. So no two threads are in
// step by accident. The kernel is compiled to call this file before each load and store, which is
// how accesses out of bounds and races are found.
//
// A read races if another thread wrote the word with no barrier since. That alone is no fault, as
// loads have no mask and idle lanes discard what they read. So a launch that had such reads is
// repeated with them spoiled, and must give the same results.
#include "runtime.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xmmintrin.h>

// Push the registers that a call preserves, change stacks, and pop those of the other side.
extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** saved, void* next);
asm(R"(.text
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace emulator {

// As in metal_emulator.py.
struct Buffer {
  const char* name;
  char* data;
  long bytes;
  int written;  // zero for an input, or else its Space
};
struct Launch {
  int buffers, groups_x, groups_y, threads, reverse, spoil;
  char fault[256], race[256];  // what stopped it, and its first racing read
};

namespace {

constexpr int MAX_THREADS = 1024, MAX_BUFFERS = 32;  // with the threadgroup memory
constexpr long STACK_BYTES = (1 << 17) + 64;         // no power of 2, to spare the caches
constexpr unsigned FLUSH_DENORMALS = 0x8040;

enum State { AT_LANE_EXCHANGE, AT_THREADGROUP_BARRIER, FINISHED };
struct Fiber {
  void* stack_pointer;
  State state;
  const void* place;  // in the kernel's code, where it waits
  uint offered;       // to the other lanes
  int spaces;         // that its barrier orders
};

enum Kind { NOTHING, READ, WRITE, ATOMIC };
const char* const VERBS[] = {"", "reads", "writes", "atomically updates"};
struct Change { Kind kind; int group, thread, time; };

Launch* launch;
const Kernel* kernel;
const Buffer* buffers;  // the last is the threadgroup memory
Change* changes[MAX_BUFFERS];  // the latest of each word
// The words of the access in progress that race, and what they held before it.
struct Contested { Kind kind; const Buffer* buffer; long word; Change by; int value; } contested[4];
int contested_count;

alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
Fiber fibers[MAX_THREADS];
void* scheduler;
uint3 group_position;
int group, me;  // the threadgroup and the thread that are running
uint offers[LANES];

// Time counts barriers. By Space, when each SIMD group and the whole threadgroup last met one.
int now, simdgroup_met[MAX_THREADS / LANES][3], threadgroup_met[3];

void finish_access();

// Scheduling

void wait(State state, const void* place, uint offered = 0, int spaces = 0) {
  finish_access();
  Fiber& fiber = fibers[me];
  fiber.state = state, fiber.place = place, fiber.offered = offered, fiber.spaces = spaces;
  switch_stack(&fiber.stack_pointer, scheduler);
}

void fault(const char* format, ...) {
  char what[192];
  va_list values;
  va_start(values, format);
  vsnprintf(what, sizeof what, format, values);
  va_end(values);
  snprintf(launch->fault, sizeof launch->fault, "thread %d of threadgroup %d %s", me, group, what);
  wait(FINISHED, nullptr);
}

void run_fiber() {
  void* data[MAX_BUFFERS];  // on this stack, as the kernel may read nothing of the runtime's
  for (int k = 0; k < launch->buffers; k++) data[k] = buffers[k].data;
  kernel->run(data, {uint(me), 0, 0}, group_position);
  wait(FINISHED, nullptr);
}

// Whether these threads all wait at one place. If so, their barrier, if any, is met.
bool meet(int first, int count, int* met, const char* what) {
  for (int t = first; t < first + count; t++) {
    if (fibers[t].place == fibers[first].place) continue;
    snprintf(launch->fault, sizeof launch->fault,
             "threads %d and %d of threadgroup %d do not reach the same %s", first, t, group, what);
    return false;
  }
  for (int space = DEVICE_MEMORY; space <= THREADGROUP_MEMORY; space++)
    if (fibers[first].spaces & space) met[space] = ++now;
  return true;
}

// Up to the next threadgroup barrier, or the end.
bool run_simdgroup(int first, bool reverse) {
  for (;;) {
    for (int lane = 0; lane < LANES; lane++) {
      me = first + (reverse ? LANES - 1 - lane : lane);
      switch_stack(&scheduler, fibers[me].stack_pointer);
      if (launch->fault[0]) return false;
    }
    if (!meet(first, LANES, simdgroup_met[first / LANES], "shuffle or barrier")) return false;
    if (fibers[first].state != AT_LANE_EXCHANGE) return true;
    for (int lane = 0; lane < LANES; lane++) offers[lane] = fibers[first + lane].offered;
  }
}

bool run_threadgroup(int threads, bool reverse) {
  for (int t = 0; t < threads; t++) {
    // As switch_stack expects it: six registers, where to go on, and a word for alignment.
    void** frame = (void**)(stacks[t] + STACK_BYTES) - 8;
    frame[6] = (void*)run_fiber;
    fibers[t].stack_pointer = frame;
  }
  do {
    for (int k = 0; k < threads; k += LANES)
      if (!run_simdgroup(reverse ? threads - LANES - k : k, reverse)) return false;
    if (!meet(0, threads, threadgroup_met, "threadgroup barrier")) return false;
  } while (fibers[0].state != FINISHED);
  return true;
}

// Checking accesses

bool races_with(const Change& earlier, Kind kind, int space) {
  if (earlier.kind == NOTHING || (earlier.kind == ATOMIC && kind == ATOMIC)) return false;
  if (earlier.group != group) return space == DEVICE_MEMORY;
  if (earlier.thread == me || earlier.time < threadgroup_met[space]) return false;
  return earlier.thread / LANES != me / LANES || earlier.time >= simdgroup_met[me / LANES][space];
}

void begin_access(const Buffer& buffer, long word, Kind kind) {
  Change& last = changes[&buffer - buffers][word];
  int& value = ((int*)buffer.data)[word];
  if (races_with(last, kind, buffer.written)) {
    contested[contested_count++] = {kind, &buffer, word, last, value};
    if (kind == READ && launch->spoil) value = -1;  // NaN
  }
  if (kind != READ) last = {kind, group, me, now};
}

// The kernel calls before an access, so that is only known to be over at its next call.
void finish_access() {
  while (contested_count) {
    const Contested c = contested[--contested_count];
    int& value = ((int*)c.buffer->data)[c.word];
    if (c.kind == READ) value = c.value;
    if (c.kind == READ ? launch->race[0] : value == c.value) continue;  // all may write one value
    char* report = c.kind == READ ? launch->race : launch->fault;
    snprintf(report, sizeof launch->fault,
             "thread %d of threadgroup %d %s element %ld of %s, which thread %d of threadgroup %d %s, "
             "with no barrier between", me, group, VERBS[c.kind], c.word, c.buffer->name, c.by.thread,
             c.by.group, VERBS[c.by.kind]);
  }
}

long distance(const Buffer& buffer, const char* address) {
  const long offset = address - buffer.data;
  return offset < 0 ? -offset : offset < buffer.bytes ? 0 : offset - buffer.bytes + 1;
}

void check(const void* pointer, long bytes, Kind kind) {
  finish_access();
  const char* address = (const char*)pointer;
  if (address >= stacks[me] && address + bytes <= stacks[me] + STACK_BYTES) return;
  if (kind == READ && address >= kernel->begin && address < kernel->end) return;
  const Buffer* nearest = buffers;
  for (int k = 1; k < launch->buffers && distance(*nearest, address); k++)
    if (distance(buffers[k], address) < distance(*nearest, address)) nearest = &buffers[k];

  const long offset = address - nearest->data;
  if (offset < 0 || offset + bytes > nearest->bytes)
    fault("%s %s of %s: element %ld of %ld", VERBS[kind],
          offset < 0 ? "before the start" : "past the end", nearest->name,
          (offset < 0 ? offset : offset + bytes - 1) / 4, nearest->bytes / 4);
  if (offset % bytes)
    fault("%s %ld misaligned bytes at element %ld of %s", VERBS[kind], bytes, offset / 4, nearest->name);
  if (!nearest->written && kind != READ) fault("%s the input %s", VERBS[kind], nearest->name);
  for (long at = offset; nearest->written && at < offset + bytes; at += 4) begin_access(*nearest, at / 4, kind);
}

template <class T> T exchange_sum(T* address, T value) {
  check(address, sizeof(T), ATOMIC);
  const T old = *address;
  *address = old + value;
  return old;
}

}  // namespace

// The calls that clang's -fsanitize-coverage=trace-loads,trace-stores puts into the kernel.
#define TRACE(BYTES) \
  extern "C" void __sanitizer_cov_load##BYTES(void* address) { check(address, BYTES, READ); } \
  extern "C" void __sanitizer_cov_store##BYTES(void* address) { check(address, BYTES, WRITE); }
TRACE(1) TRACE(2) TRACE(4) TRACE(8) TRACE(16)

uint shuffle(uint bits, uint from_lane, bool relative) {
  if (from_lane >= LANES) fault("shuffles from lane %u", from_lane);
  wait(AT_LANE_EXCHANGE, __builtin_return_address(0), bits);
  return offers[relative ? (me % LANES) ^ from_lane : from_lane];
}

uint ballot(bool vote) {
  wait(AT_LANE_EXCHANGE, __builtin_return_address(0), vote);
  uint bits = 0;
  for (int lane = 0; lane < LANES; lane++) bits |= offers[lane] << lane;
  return bits;
}

void simdgroup_barrier(int spaces) { wait(AT_LANE_EXCHANGE, __builtin_return_address(0), 0, spaces); }
void threadgroup_barrier(int spaces) { wait(AT_THREADGROUP_BARRIER, __builtin_return_address(0), 0, spaces); }

float atomic_add(float* address, float value) { return exchange_sum(address, value); }
int atomic_add(int* address, int value) { return exchange_sum(address, value); }
int atomic_max(int* address, int value) {
  const int old = exchange_sum(address, 0);
  *address = old > value ? old : value;
  return old;
}

void* threadgroup_memory() { return buffers[launch->buffers - 1].data; }

extern "C" void run_launch(Launch* asked, const Kernel* launched, const Buffer* given) {
  launch = asked, kernel = launched, buffers = given, now = 0;
  memset(simdgroup_met, 0, sizeof simdgroup_met);
  memset(threadgroup_met, 0, sizeof threadgroup_met);
  for (int k = 0; k < launch->buffers; k++)
    changes[k] = (Change*)calloc(buffers[k].written ? buffers[k].bytes / 4 : 0, sizeof(Change));
  const unsigned saved_mode = _mm_getcsr();
  _mm_setcsr(saved_mode | FLUSH_DENORMALS);

  const int groups = launch->groups_x * launch->groups_y;
  for (int k = 0; k < groups; k++) {
    group = launch->reverse ? groups - 1 - k : k;
    group_position = {uint(group % launch->groups_x), uint(group / launch->groups_x), 0};
    memset(threadgroup_memory(), 0xFF, buffers[launch->buffers - 1].bytes);  // NaN
    if (!run_threadgroup(launch->threads, launch->reverse)) break;
  }

  _mm_setcsr(saved_mode);
  for (int k = 0; k < launch->buffers; k++) free(changes[k]);
}

}  // namespace emulator
