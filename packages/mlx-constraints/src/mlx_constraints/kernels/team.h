// What a team needs beyond the dialect: working arrays in device memory, and reductions.

#if ON_HOST
FN void share(float*) {}
FN void memory_barrier() {}
#elif !defined(__METAL_VERSION__)
// Outputs are restricted pointers, whose accesses a compiler may otherwise move across a barrier.
FN void share(float* p) { asm volatile("" ::"l"(p) : "memory"); }
FN void memory_barrier() { team_barrier(); }
#else
FN void share(DEVICE float*) {}
FN void memory_barrier() {
  metal::threadgroup_barrier(metal::mem_flags::mem_device | metal::mem_flags::mem_threadgroup);
}
FN float load(const SHARED float* p, int lane) { return p[lane]; }
FN float gather(const SHARED float* p, int index) { return p[index]; }
#endif

// The first floats of the scratch hold one partial result for each member.
#define PARTIALS 32
#define HUGE_FLOAT 3e38f

struct Worker { int member; vint lane; Scratch scratch; };

// The spans from `begin` to `end` that are this worker's. The last may run past the end.
#define EACH_SPAN(at, worker, begin, end) \
  for (int at = (begin) + worker.member * LANES; at < (end); at += MEMBERS * LANES)

// Lane k gets member k's value, or zero. All earlier stores are then visible to the whole team.
FN vfloat from_members(const LOCAL Worker& w, float value) {
  store(w.scratch + w.member, w.lane, vfloat(value), w.lane == 0);
  memory_barrier();
  const vfloat values = gather(w.scratch, min(w.lane, vint(MEMBERS - 1)));
  team_barrier();
  return where(w.lane < MEMBERS, values, vfloat(0.f));
}
FN float team_sum(const LOCAL Worker& w, vfloat x) { return lane_sum(from_members(w, lane_sum(x))); }
// Of values that are neither negative nor NaN.
FN float team_max(const LOCAL Worker& w, vfloat x) { return lane_max(from_members(w, lane_max(x))); }
