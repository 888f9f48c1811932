// The host's thread pool.
//
// Items that are near in number are mostly near in space. So a thread takes consecutive ones, and
// the same ones in each launch, whose data it then has in its cache.
//
// A launch with SUM outputs is cut into slices, one more than there are threads. Each slice has a
// fixed series of runs of items, which add in turn into its own copy of those outputs. The copies
// are then summed in order. So the result depends on the number of threads, but not on which thread
// ran what, or when. After each run a thread may change slices, so a slow core does not set the pace.
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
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
// A slice has so many stretches of items, far apart, as some parts of a system take longer than others.
constexpr int STRETCHES = 12;
// If all take about as long, it has one, and adds to less of the output. That pays with more patches than these.
constexpr int FEW_PATCHES = 256;

template <class Done> void spin_until(Done done) {
  while (!done()) std::this_thread::yield();
}

// A slice's own SUM outputs. It adds to little of a large output, and memory that another core has
// written is slow to read. So only the patches that are not zero are summed, and later cleared.
class Copy {
 public:
  std::vector<char> is_used;

  float* patch(size_t k) { return first_ + k * PATCH; }
  void clear(size_t count) {
    if (is_used.size() < count) {
      // Pages that are never written take no memory, and are quick to read.
      memory_.reset((float*)std::calloc(count * PATCH + 16, sizeof(float)));
      if (!memory_) throw std::bad_alloc();
      first_ = memory_.get() + (-(uintptr_t)memory_.get() % 64) / sizeof(float);
      is_used.assign(count, false);
    }
    for (size_t k = 0; k < count; k++)
      if (is_used[k]) std::memset(patch(k), 0, PATCH * sizeof(float));
  }
  void find_used(size_t count) {
    static const float zeros[PATCH] = {};
    for (size_t k = 0; k < count; k++) is_used[k] = std::memcmp(patch(k), zeros, sizeof zeros) != 0;
  }

 private:
  std::unique_ptr<float, void (*)(void*)> memory_{nullptr, std::free};
  float* first_ = nullptr;
};

// Denormal numbers are slow on some processors, and GPUs flush them too.
struct FlushDenormals {
#if defined(__SSE__)
  const unsigned saved = _mm_getcsr();
  FlushDenormals() { _mm_setcsr(saved | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(saved); }
#endif
};

class Pool {
 public:
  std::mutex launching;
  std::vector<Copy> copies;

  // Calls work(the thread's number) so many times, side by side as far as the threads wake in time.
  void each(int threads, const std::function<void(int)>& work) {
    for (; workers_ < threads - 1; workers_++) std::thread(&Pool::serve, this, workers_ + 1).detach();
    work_ = &work;
    unfinished_ = threads;
    {
      std::lock_guard<std::mutex> lock(sleeping_);
      unclaimed_ = threads;
    }
    wake_.notify_all();
    help(0);
    spin_until([this] { return unfinished_ == 0; });
  }

 private:
  void help(int thread) {
    [[maybe_unused]] FlushDenormals flush;
    for (int n = unclaimed_; n > 0; n = unclaimed_) {
      if (!unclaimed_.compare_exchange_weak(n, n - 1)) continue;
      (*work_)(thread);
      unfinished_--;
    }
  }

  void serve(int thread) {
    for (;;) {
      const auto until = std::chrono::steady_clock::now() + SPIN;
      spin_until([&] { return unclaimed_ > 0 || std::chrono::steady_clock::now() > until; });
      if (unclaimed_ == 0) {
        std::unique_lock<std::mutex> lock(sleeping_);
        wake_.wait(lock, [this] { return unclaimed_ > 0; });
      }
      help(thread);
    }
  }

  const std::function<void(int)>* work_ = nullptr;
  alignas(64) std::atomic<int> unclaimed_{0};
  alignas(64) std::atomic<int> unfinished_{0};
  std::mutex sleeping_;
  std::condition_variable wake_;
  int workers_ = 0;
};

// Never destroyed, as its threads outlive main. A forked child has none of them, and starts anew.
Pool* pool = new Pool;
const int registered = pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });

// Calls work(begin, end) for runs of `count` grains. A thread does its own share, and then helps others.
template <class Work> void share_out(int64_t count, int threads, Work work) {
  struct alignas(64) Share { std::atomic<int64_t> next; int64_t end; };
  threads = std::min<int64_t>(threads, count);
  std::vector<Share> shares(threads);
  for (int k = 0; k < threads; k++) shares[k].next = count * k / threads, shares[k].end = count * (k + 1) / threads;
  const int64_t length = std::max<int64_t>(count / (32 * threads), 1);
  pool->each(threads, [&](int thread) {
    for (int k = 0; k < threads; k++) {
      Share& share = shares[(thread + k) % threads];
      for (int64_t at; share.next < share.end && (at = share.next.fetch_add(length)) < share.end;)
        work(at, std::min(at + length, share.end));
    }
  });
}

// Hands out the runs of `count` grains. Towards the end of a slice they grow shorter, so that the
// threads finish together.
class Slices {
 public:
  Slices(int64_t count, int threads, int slices, int stretches)
      : count_(count), stretches_(std::min<int64_t>(stretches, count / slices) * slices),
        threads_(std::min(threads, slices)), slices_(slices) {
    for (int k = 0; k < stretches_; k++) slices_[k % slices].left += start(k + 1) - start(k);
    for (int s = 0; s < slices; s++) slices_[s].stretch = s, slices_[s].at = start(s);
  }

  // Calls work(slice, begin, end, whether it is the slice's first run, and its last) for each run.
  template <class Work> void run(Work work) {
    pool->each(threads_, [&](int thread) {
      int64_t done = 0;
      for (int s = next(-1, thread, done); s >= 0; s = next(s, s, done))
        work(s, slices_[s].at, slices_[s].at + slices_[s].running, slices_[s].at == start(s), is_last(s));
    });
  }

 private:
  struct Slice { int64_t at = 0, left = 0, running = 0; int stretch = 0; };  // all but the last in grains

  int slices() const { return slices_.size(); }
  int64_t start(int stretch) const { return count_ * stretch / stretches_; }
  bool is_last(int s) const { return slices_[s].running == slices_[s].left; }

  // Ends a thread's run of the slice `own`, and takes its next slice, or gives -1. A thread takes the
  // one with most left. A slow one takes that with least, and none if another waits.
  int next(int own, int preferred, int64_t& done) {
    lock();
    if (own >= 0) done += end_run(slices_[own]);
    const bool slow = 4 * done * threads_ < 3 * done_by_all_;
    int chosen = slow && waiting_ ? -1 : best_free(preferred, slow ? -1 : 1);
    for (; chosen < 0 && !slow && will_be_free(); chosen = best_free(preferred, 1)) {
      const int64_t seen = done_by_all_;
      waiting_++, unlock();
      spin_until([&] { return done_by_all_ != seen; });
      lock(), waiting_--;
    }
    if (chosen >= 0) begin_run(slices_[chosen]);
    unlock();
    return chosen;
  }

  void begin_run(Slice& slice) {
    const int64_t wanted = std::max<int64_t>(std::min(count_ / (12 * slices()), slice.left / 4), 1);
    slice.running = std::min(wanted, start(slice.stretch + 1) - slice.at);
  }

  int64_t end_run(Slice& slice) {
    const int64_t length = slice.running;
    slice.at += length, slice.left -= length, slice.running = 0, done_by_all_ += length;
    if (slice.at == start(slice.stretch + 1)) slice.at = start(slice.stretch += slices());
    return length;
  }

  // Of equals it is the preferred, whose sums are in this core's cache.
  int best_free(int preferred, int sign) const {
    int best = -1;
    for (int k = 0; k < slices(); k++) {
      const int s = (preferred + k) % slices();
      if (slices_[s].running || !slices_[s].left) continue;
      if (best < 0 || sign * slices_[s].left > sign * slices_[best].left) best = s;
    }
    return best;
  }

  bool will_be_free() const {
    for (int s = 0; s < slices(); s++)
      if (slices_[s].running && !is_last(s)) return true;
    return false;
  }

  void lock() { spin_until([this] { return !locked_.load(std::memory_order_relaxed) && !locked_.exchange(true); }); }
  void unlock() { locked_.store(false, std::memory_order_release); }

  const int64_t count_;
  const int stretches_, threads_;  // of all slices, which take them in turn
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

// Sets `total` to the sum of so many copies, from their patch `first` on.
void sum_copies(float* total, int64_t count, size_t first, int copies, int threads) {
  share_out((count + SUMMED - 1) / SUMMED, threads, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin * SUMMED; at < std::min(end * SUMMED, count); at += PATCH) {
      const int64_t length = std::min(PATCH, count - at), patch = first + at / PATCH;
      std::memset(total + at, 0, length * sizeof(float));
      for (int k = 0; k < copies; k++)
        if (pool->copies[k].is_used[patch]) add_to(total + at, pool->copies[k].patch(patch), length);
    }
  });
}

}  // namespace

typedef void (*Run)(int begin, int end, void* const* arrays, const void* scalars);

// sums[k] is the number of words in arrays[k] if that is a SUM or ATOMIC output, and otherwise zero.
// They start at zero whatever they held. A kernel with an ATOMIC output must be given one thread.
extern "C" void launch(Run run, int count, int grain, int even, int threads, int n, void* const* arrays,
                       const int64_t* sums, const void* scalars) {
  if (threads == 1 || count / grain < 2) {
    [[maybe_unused]] FlushDenormals flush;
    for (int k = 0; k < n; k++)
      if (sums[k]) std::memset(arrays[k], 0, 4 * sums[k]);
    return run(0, count, arrays, scalars);
  }
  std::lock_guard<std::mutex> lock(pool->launching);
  const int64_t grains = ((int64_t)count + grain - 1) / grain;
  const auto run_grains = [&](int64_t begin, int64_t end, void* const* own) {
    run(begin * grain, std::min<int64_t>(end * grain, count), own, scalars);
  };
  std::vector<size_t> offsets(n + 1);
  for (int k = 0; k < n; k++) offsets[k + 1] = offsets[k] + (sums[k] + PATCH - 1) / PATCH;
  const size_t patches = offsets[n];
  if (!patches) return share_out(grains, threads, [&](int64_t begin, int64_t end) { run_grains(begin, end, arrays); });

  const int slices = std::min(threads + 1, count / grain), stretches = even && patches > FEW_PATCHES ? 1 : STRETCHES;
  pool->copies.resize(std::max<size_t>(pool->copies.size(), slices));
  std::vector<void*> own(slices * n);  // each slice's arrays
  Slices(grains, threads, slices, stretches).run([&](int slice, int64_t begin, int64_t end, bool is_first, bool is_last) {
    Copy& copy = pool->copies[slice];
    if (is_first) {
      copy.clear(patches);
      for (int k = 0; k < n; k++) own[slice * n + k] = sums[k] ? copy.patch(offsets[k]) : arrays[k];
    }
    run_grains(begin, end, &own[slice * n]);
    if (is_last) copy.find_used(patches);
  });
  for (int k = 0; k < n; k++)
    if (sums[k]) sum_copies((float*)arrays[k], sums[k], offsets[k], slices, threads);
}

// A row of `launches` has the first six arguments of `launch`, and where its scalars start. Their
// arrays and sums follow one another.
extern "C" void launch_all(int count, const int64_t (*launches)[7], void* const* arrays, const int64_t* sums,
                           const int* scalars) {
  for (int k = 0; k < count; k++) {
    const int64_t* each = launches[k];
    launch((Run)each[0], each[1], each[2], each[3], each[4], each[5], arrays, sums, scalars + each[6]);
    arrays += each[5], sums += each[5];
  }
}
