// What the emulated Metal library, and the entry point of each kernel, ask of the runtime.
#pragma once

typedef unsigned int uint;
typedef unsigned short ushort;
struct uint3 { uint x, y, z; };

namespace emulator {

constexpr int LANES = 32;
// The bits of Metal's mem_flags.
enum Space { DEVICE_MEMORY = 1, THREADGROUP_MEMORY = 2 };

// Each waits for the other threads. `convergent` keeps the compiler from duplicating a call, so
// threads that wait at different return addresses have taken different branches.
__attribute__((convergent)) uint shuffle(uint bits, uint from_lane, bool relative);
__attribute__((convergent)) uint ballot(bool vote);
__attribute__((convergent)) void simdgroup_barrier(int spaces);
__attribute__((convergent)) void threadgroup_barrier(int spaces);

float atomic_add(float* address, float value);
int atomic_add(int* address, int value);
int atomic_max(int* address, int value);
void* threadgroup_memory();

struct Kernel {
  void (*run)(void* const* buffers, uint3 thread_position, uint3 threadgroup_position);
  const char *begin, *end;  // of its library, which holds its constants
};

}  // namespace emulator
