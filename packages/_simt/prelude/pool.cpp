// The host's thread pool.
//
// A launch is cut into one slice for each thread asked for, and a slice takes every n-th run of
// `grain` items. It adds into its own copy of each SUM output, and the copies are then summed in
// order. So the result depends on the number of threads, but not on which thread ran what, or when.
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>
#if defined(__SSE__)
#include <xmmintrin.h>
#endif

namespace {

// Longer than the gap between two launches of a step, so that a run never pays for a wake-up.
constexpr std::chrono::microseconds SPIN(400);
constexpr int64_t RUN = 4096;  // floats that are summed at a time

struct alignas(64) Line { float at[16]; };

class Pool {
 public:
  std::mutex launching;
  std::vector<std::vector<Line>> copies;  // all zero between launches

  void each(int slices, const std::function<void(int)>& work) {
    for (; workers_ < slices - 1; workers_++) std::thread([this] { serve(); }).detach();
    work_ = &work;
    unfinished_ = slices;
    {
      std::lock_guard<std::mutex> lock(sleeping_);
      unclaimed_ = slices;
    }
    wake_.notify_all();
    help();
    while (unfinished_ > 0) std::this_thread::yield();
  }

 private:
  void help() {
    for (int n = unclaimed_; n > 0; n = unclaimed_) {
      if (!unclaimed_.compare_exchange_weak(n, n - 1)) continue;
      (*work_)(n - 1);
      unfinished_--;
    }
  }

  void serve() {
    for (;;) {
      const auto until = std::chrono::steady_clock::now() + SPIN;
      while (unclaimed_ == 0 && std::chrono::steady_clock::now() < until) std::this_thread::yield();
      if (unclaimed_ == 0) {
        std::unique_lock<std::mutex> lock(sleeping_);
        wake_.wait(lock, [this] { return unclaimed_ > 0; });
      }
      help();
    }
  }

  const std::function<void(int)>* work_ = nullptr;
  std::atomic<int> unclaimed_{0}, unfinished_{0};
  std::mutex sleeping_;
  std::condition_variable wake_;
  int workers_ = 0;
};

// Never destroyed, as its threads outlive main. A forked child has none of them, and starts anew.
Pool* pool = new Pool;
const int registered = pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });

// Denormal numbers are slow on some processors, and GPUs flush them too.
struct FlushDenormals {
#if defined(__SSE__)
  const unsigned saved = _mm_getcsr();
  FlushDenormals() { _mm_setcsr(saved | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(saved); }
#endif
};

void drain(float* __restrict total, float* __restrict copy, int64_t count) {
  int64_t i = 0;
  for (; i + 16 <= count; i += 16)
    for (int k = 0; k < 16; k++) total[i + k] += copy[i + k], copy[i + k] = 0.f;
  for (; i < count; i++) total[i] += copy[i], copy[i] = 0.f;
}

}  // namespace

typedef void (*Run)(int begin, int end, void* const* arrays, const void* scalars);

// sums[k] is the number of floats in arrays[k] if that is a SUM output, and otherwise zero.
extern "C" void launch(Run run, int count, int grain, int threads, int n, void* const* arrays,
                       const int64_t* sums, const void* scalars) {
  const int slices = std::min(threads, count / grain);
  if (slices <= 1) {
    [[maybe_unused]] FlushDenormals flush;
    return run(0, count, arrays, scalars);
  }
  std::lock_guard<std::mutex> lock(pool->launching);
  std::vector<size_t> offsets(n + 1);
  for (int k = 0; k < n; k++) offsets[k + 1] = offsets[k] + (sums[k] + 15) / 16;
  pool->copies.resize(std::max<size_t>(pool->copies.size(), slices));
  const auto copy = [&](int slice, int k) { return (float*)(pool->copies[slice].data() + offsets[k]); };

  pool->each(slices, [&](int slice) {
    [[maybe_unused]] FlushDenormals flush;
    if (pool->copies[slice].size() < offsets[n]) pool->copies[slice].resize(offsets[n]);
    std::vector<void*> own(arrays, arrays + n);
    for (int k = 0; k < n; k++)
      if (sums[k]) own[k] = copy(slice, k);
    for (int64_t begin = int64_t(slice) * grain; begin < count; begin += int64_t(slices) * grain)
      run(begin, std::min<int64_t>(begin + grain, count), own.data(), scalars);
  });
  if (offsets[n] == 0) return;
  pool->each(slices, [&](int part) {
    for (int k = 0; k < n; k++)
      for (int64_t at = part * RUN; at < sums[k]; at += slices * RUN)
        for (int slice = 0; slice < slices; slice++)
          drain((float*)arrays[k] + at, copy(slice, k) + at, std::min(RUN, sums[k] - at));
  });
}
