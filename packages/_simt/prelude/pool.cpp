// The host's thread pool.
//
// A launch is cut into more slices than there are threads. Each slice has a fixed series of runs
// of items, which add in turn into its own copy of each SUM output. The copies are then summed in
// order. So the result depends on the number of threads, but not on which thread ran what, or when.
// After each run a thread may change to another slice, and so a slow core does not set the pace.
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstring>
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
constexpr int64_t SUMMED = 4096;  // floats at a time, at least
constexpr int64_t PATCH = 256;    // floats

// A slice's own SUM outputs. Most slices add to little of a large output, and memory that another core
// has written is slow to read. So only the patches that are not zero are summed, and later cleared.
struct Copy {
  struct alignas(64) Patch { float at[PATCH]; };
  std::vector<Patch> patches;
  std::vector<char> is_used;

  void clear(size_t count) {
    if (patches.size() < count) patches = std::vector<Patch>(count), is_used.assign(count, false);
    for (size_t k = 0; k < count; k++)
      if (is_used[k]) patches[k] = {};
  }
  void find_used(size_t count) {
    static const Patch zeros = {};
    for (size_t k = 0; k < count; k++) is_used[k] = std::memcmp(&patches[k], &zeros, sizeof zeros) != 0;
  }
};

class Pool {
 public:
  std::mutex launching;
  std::vector<Copy> copies;

  // Calls `work` so many times, side by side as far as the threads wake in time.
  void each(int threads, const std::function<void()>& work) {
    for (; workers_ < threads - 1; workers_++) std::thread([this] { serve(); }).detach();
    work_ = &work;
    unfinished_ = threads;
    {
      std::lock_guard<std::mutex> lock(sleeping_);
      unclaimed_ = threads;
    }
    wake_.notify_all();
    help();
    while (unfinished_ > 0) std::this_thread::yield();
  }

 private:
  void help() {
    for (int n = unclaimed_; n > 0; n = unclaimed_) {
      if (!unclaimed_.compare_exchange_weak(n, n - 1)) continue;
      (*work_)();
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

  const std::function<void()>* work_ = nullptr;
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

// Hands out the runs of `count` items. In each round every slice has one, and towards the end they
// grow shorter, so that the threads finish together.
class Shares {
 public:
  Shares(int64_t count, int64_t grain, int threads, int slices)
      : count_(count), grain_(grain), threads_(std::min(threads, slices)), slices_(slices) {}

  // Calls work(slice, begin, end, whether it is the slice's first run, and its last) for each run.
  template <class Work> void run(Work work) {
    pool->each(threads_, [&] {
      [[maybe_unused]] FlushDenormals flush;
      int64_t done = 0;
      for (int s = next(-1, done); s >= 0; s = next(s, done))
        work(s, begin(s), std::min(begin(s) + length(s), count_), slices_[s].round_begins == 0, is_last(s));
    });
  }

 private:
  struct Slice { int64_t round_begins = 0; bool taken = false; };

  int slices() const { return slices_.size(); }
  int64_t length_at(int64_t round_begins) const {
    const int64_t round = std::min(count_ / 12, (count_ - round_begins) / 4);
    return std::max<int64_t>(round / (slices() * grain_), 1) * grain_;
  }
  int64_t length(int s) const { return length_at(slices_[s].round_begins); }
  int64_t begin(int s) const { return slices_[s].round_begins + s * length(s); }
  int64_t next_round(int s) const { return slices_[s].round_begins + slices() * length(s); }
  bool is_last(int s) const { return next_round(s) + s * length_at(next_round(s)) >= count_; }

  // Ends a thread's run of the slice `own`, and takes its next slice, or gives -1. A thread takes the
  // one that is furthest behind. A slow one takes that furthest ahead, and none if another waits.
  int next(int own, int64_t& done) {
    lock();
    if (own >= 0) {
      done += length(own), done_by_all_ += length(own);
      slices_[own] = {next_round(own), false};
    }
    const bool slow = 4 * done * threads_ < 3 * done_by_all_;
    int chosen = slow && waiting_ ? -1 : best_free(own, slow ? -1 : 1);
    for (; chosen < 0 && !slow && will_be_free(); chosen = best_free(own, 1)) {
      const int64_t seen = done_by_all_;
      waiting_++, unlock();
      while (done_by_all_ == seen) std::this_thread::yield();
      lock(), waiting_--;
    }
    if (chosen >= 0) slices_[chosen].taken = true;
    unlock();
    return chosen;
  }

  // Of equals it is `own`, whose sums are in this core's cache.
  int best_free(int own, int sign) const {
    int best = -1;
    for (int k = 0; k < slices(); k++) {
      const int s = (std::max(own, 0) + k) % slices();
      if (slices_[s].taken || begin(s) >= count_) continue;
      if (best < 0 || sign * slices_[s].round_begins < sign * slices_[best].round_begins) best = s;
    }
    return best;
  }

  bool will_be_free() const {
    for (int s = 0; s < slices(); s++)
      if (slices_[s].taken && !is_last(s)) return true;
    return false;
  }

  void lock() { while (locked_.exchange(true, std::memory_order_acquire)) std::this_thread::yield(); }
  void unlock() { locked_.store(false, std::memory_order_release); }

  const int64_t count_, grain_;
  const int threads_;
  std::vector<Slice> slices_;
  std::atomic<bool> locked_{false};
  std::atomic<int64_t> done_by_all_{0};
  int waiting_ = 0;
};

void add_to(float* __restrict total, const float* __restrict copy, int64_t count) {
  int64_t i = 0;
  for (; i + 16 <= count; i += 16)
    for (int k = 0; k < 16; k++) total[i + k] += copy[i + k];
  for (; i < count; i++) total[i] += copy[i];
}

}  // namespace

typedef void (*Run)(int begin, int end, void* const* arrays, const void* scalars);

// sums[k] is the number of words in arrays[k] if that is a SUM or ATOMIC output, and otherwise zero.
// They start at zero whatever they held. A kernel with an ATOMIC output must be given one thread.
extern "C" void launch(Run run, int count, int grain, int threads, int n, void* const* arrays,
                       const int64_t* sums, const void* scalars) {
  const auto clear = [&] {
    for (int k = 0; k < n; k++)
      if (sums[k]) std::memset(arrays[k], 0, 4 * sums[k]);
  };
  if (threads == 1 || count / grain < 2) {
    [[maybe_unused]] FlushDenormals flush;
    clear();
    return run(0, count, arrays, scalars);
  }
  std::lock_guard<std::mutex> lock(pool->launching);
  std::vector<size_t> offsets(n + 1);
  for (int k = 0; k < n; k++) offsets[k + 1] = offsets[k] + (sums[k] + PATCH - 1) / PATCH;
  const int slices = std::min(offsets[n] ? threads + 1 : 2 * threads, count / grain);
  pool->copies.resize(std::max<size_t>(pool->copies.size(), slices));
  std::vector<void*> own(slices * n);  // each slice's arrays: the first adds to the outputs themselves

  Shares(count, grain, threads, slices).run([&](int slice, int begin, int end, bool is_first, bool is_last) {
    Copy& copy = pool->copies[slice];
    if (is_first) {
      slice ? copy.clear(offsets[n]) : clear();
      for (int k = 0; k < n; k++) own[slice * n + k] = slice && sums[k] ? &copy.patches[offsets[k]] : arrays[k];
    }
    run(begin, end, &own[slice * n], scalars);
    if (slice && is_last) copy.find_used(offsets[n]);
  });
  for (int k = 0; k < n; k++) {
    if (!sums[k]) continue;
    const int parts = std::min<int64_t>(2 * threads, (sums[k] + SUMMED - 1) / SUMMED);
    Shares(sums[k], SUMMED, threads, parts).run([&](int, int64_t begin, int64_t end, bool, bool) {
      for (int64_t at = begin; at < end; at += PATCH)
        for (int slice = 1; slice < slices; slice++)
          if (pool->copies[slice].is_used[offsets[k] + at / PATCH])
            add_to((float*)arrays[k] + at, (float*)own[slice * n + k] + at, std::min(PATCH, end - at));
    });
  }
}

// A row of `launches` has the first five arguments of `launch`, and where its scalars start. Their
// arrays and sums follow one another.
extern "C" void launch_all(int count, const int64_t (*launches)[6], void* const* arrays, const int64_t* sums,
                           const int* scalars) {
  for (int k = 0; k < count; k++) {
    const int64_t* each = launches[k];
    launch((Run)each[0], each[1], each[2], each[3], each[4], arrays, sums, scalars + each[5]);
    arrays += each[4], sums += each[4];
  }
}
