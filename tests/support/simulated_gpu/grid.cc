/* Blocks, their threads, and how those meet. */
#include "tests/support/simulated_gpu/grid.h"

#include <sched.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

thread_local extent threadIdx, blockIdx, blockDim, gridDim;

namespace {

enum { MAX_THREADS = 512, WARP = 32, STACK_BYTES = 64 << 10, MAX_AT_ONCE = 160, ROUNDS_BEFORE_SLEEP = 64 };
constexpr std::chrono::microseconds POLL_PAUSE{100};

struct meeting {
  uint32_t members, present, ayes;
  uint64_t round;
  ballot result;
  uint64_t values[2][WARP];

  void close_if_complete() {
    if (!present || present < members) return;
    result = {present, ayes};
    present = ayes = 0;
    round++;
  }
};

struct fiber {
  jmp_buf place;
  bool made, ended;
  const meeting *awaited;
  uint64_t round;
};

/* Plays one block after another. */
struct player {
  fiber fibers[MAX_THREADS];
  meeting block, rows[MAX_THREADS / WARP], warps[MAX_THREADS / WARP];
  jmp_buf scheduler;
  uint32_t current;
  const kernel_entry *kernel;
  const void *parameter;
  std::function<void()> task;
  std::condition_variable woken;
};

thread_local player *self;

void play_threads() {
  for (;; give_way()) {
    self->kernel->run(self->parameter);
    self->fibers[self->current].ended = true;
    for (meeting *m : {&self->block, &self->rows[threadIdx.y], &self->warps[self->current / WARP]})
      m->members--, m->close_if_complete();
  }
}

[[gnu::noinline]] void resume(fiber &f) {
  if (_setjmp(self->scheduler)) return;
  if (f.made) _longjmp(f.place, 1);
  ucontext_t fresh;
  f.made = true;
  getcontext(&fresh);
  fresh.uc_stack = {mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0,
                    STACK_BYTES};
  makecontext(&fresh, play_threads, 0);
  setcontext(&fresh);
}

/* A block that has long passed no barrier is polling. On a busy machine a thread that only yields gets so few turns
 * that its waits would miss the host's request for their records, so it sleeps instead. */
void let_other_blocks_run(uint32_t rounds_since_barrier) {
  if (rounds_since_barrier < ROUNDS_BEFORE_SLEEP)
    sched_yield();
  else
    std::this_thread::sleep_for(POLL_PAUSE);
}

uint64_t barriers_passed() {
  uint64_t count = self->block.round;
  for (const meeting &row : self->rows) count += row.round;
  return count;
}

uint64_t warp_meetings_passed() {
  uint64_t count = 0;
  for (const meeting &warp : self->warps) count += warp.round;
  return count;
}

/* The order of the threads changes from round to round, so that code cannot lean on it. */
void play_block() {
  static thread_local uint32_t rounds;
  const uint32_t threads = blockDim.x * blockDim.y;
  self->block = {threads};
  for (meeting &row : self->rows) row = {blockDim.x};
  for (meeting &warp : self->warps) warp = {WARP};
  for (fiber &f : self->fibers) f.ended = false, f.awaited = nullptr;

  uint32_t rounds_since_barrier = 0;
  while (self->block.members) {
    const uint64_t barriers = barriers_passed(), warp_meetings = warp_meetings_passed();
    const bool backward = ++rounds % 3 == 0;
    bool any_ran = false;
    for (uint32_t turn = 0; turn < threads; turn++) {
      fiber &f = self->fibers[self->current = backward ? threads - 1 - turn : turn];
      if (f.ended || (f.awaited && f.awaited->round == f.round)) continue;
      threadIdx = {self->current % blockDim.x, self->current / blockDim.x};
      any_ran = true;
      resume(f);
    }
    if (!any_ran)
      fprintf(stderr, "%s: the threads of a block wait at different meetings\n", self->kernel->name), abort();

    /* A warp that shuffles is at work, and may need thousands of rounds for one move. */
    if (warp_meetings_passed() != warp_meetings) continue;

    rounds_since_barrier = barriers_passed() == barriers ? rounds_since_barrier + 1 : 0;
    let_other_blocks_run(rounds_since_barrier);
  }
}

std::mutex &lock = *new std::mutex;
std::vector<player *> &idle = *new std::vector<player *>;

void serve(player *own) {
  self = own;
  for (std::unique_lock held(lock);; idle.push_back(own)) {
    own->woken.wait(held, [&] { return bool(own->task); });
    auto task = std::exchange(own->task, nullptr);
    held.unlock();
    task();
    held.lock();
  }
}

ballot attend(meeting &m, bool vote) {
  fiber &f = self->fibers[self->current];
  f.awaited = &m;
  f.round = m.round;
  m.present++;
  m.ayes += vote;
  m.close_if_complete();
  give_way();
  f.awaited = nullptr;
  return m.result;
}

} // namespace

void give_way() {
  if (!_setjmp(self->fibers[self->current].place)) _longjmp(self->scheduler, 1);
}

ballot meet_block(bool vote) { return attend(self->block, vote); }

ballot meet_row(bool vote) { return attend(self->rows[threadIdx.y], vote); }

const uint64_t *meet_warp(uint64_t value, ballot *votes) {
  meeting &m = self->warps[self->current / WARP];
  uint64_t *values = m.values[m.round % 2];
  values[self->current % WARP] = value;
  *votes = attend(m, value);
  return values;
}

void run_grid(const kernel_entry *kernel, const void *parameter, extent grid, extent block) {
  const uint32_t blocks = grid.x * grid.y, players = std::min<uint32_t>(blocks, MAX_AT_ONCE);
  uint32_t left = players;
  std::condition_variable ended;
  std::unique_lock held(lock);
  for (uint32_t first = 0; first < players; first++) {
    if (idle.empty()) idle.push_back(new player()), std::thread(serve, idle.back()).detach();
    player *p = idle.back();
    idle.pop_back();
    p->task = [&, first] {
      self->kernel = kernel, self->parameter = parameter;
      gridDim = grid, blockDim = block;
      for (uint32_t b = first; b < blocks; b += players) blockIdx = {b % grid.x, b / grid.x}, play_block();
      std::lock_guard counting(lock);
      if (--left == 0) ended.notify_one();
    };
    p->woken.notify_one();
  }
  ended.wait(held, [&] { return !left; });
}
