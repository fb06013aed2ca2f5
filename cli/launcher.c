#include "cli/launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/comm/launched.h"
#include "support/clock.h"

static const uint64_t POLL_NS = 2000000;

static uint32_t own_rank;

/* The hash of the first usage error that a forked rank has printed, or 0, in memory that those ranks share. It is NULL
 * under another launcher, whose ranks may differ in their arguments and cannot know each other's errors. */
static uint64_t *first_usage_error;

bool launcher_is_first(void) { return own_rank == 0; }

static bool repeats_first_usage_error(void) {
  if (!first_usage_error) return false;
  uint64_t own = hash_bytes(error_message(), strlen(error_message()));
  uint64_t first = 0;
  /* Relaxed is enough, since the word publishes nothing else. */
  bool is_first =
      __atomic_compare_exchange_n(first_usage_error, &first, own, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return !is_first && first == own;
}

bool launcher_should_report(status failure) {
  if (failure == ERROR_ABORTED) return launcher_is_first();
  return failure != ERROR_ARGUMENT || !repeats_first_usage_error();
}

status launcher_ranks(uint32_t *ranks) {
  TRY(launched_place(&own_rank, ranks));
  if (*ranks == 1) *ranks = 0;
  return OK;
}

/* Rank 0 writes the id once for each other rank. A write so short is never split. */
static status join_through_pipe(job *j, const int *ends, uint32_t ranks, const weft_comm_options *options) {
  weft_unique_id id;
  bool passed = true;
  if (own_rank == 0) {
    TRY((status)weft_get_unique_id(&id));
    for (uint32_t rank = 1; rank < ranks; rank++)
      if (write(ends[1], &id, sizeof id) != sizeof id) passed = false;
  }

  /* The writing end is closed first, so that a read ends if rank 0 dies. */
  close(ends[1]);
  if (own_rank != 0) passed = read(ends[0], &id, sizeof id) == sizeof id;
  close(ends[0]);

  if (!passed) return FAIL(ERROR_ABORTED, "rank 0 could not pass on the unique id");
  return job_join(j, &id, own_rank, ranks, options);
}

/* Gives the worst exit status of the ranks. Once one has failed, the others have a few seconds to say so and are then
 * killed, which also ends one that has been stopped. */
static int await_children(pid_t *children, uint32_t ranks) {
  const uint64_t grace_ns = 5000000000;
  int worst = 0;
  uint64_t deadline = UINT64_MAX;
  for (uint32_t left = ranks; left;) {
    int state;
    pid_t ended = waitpid(-1, &state, deadline == UINT64_MAX ? 0 : WNOHANG);
    if (ended < 0 && errno != EINTR) return 1;

    for (uint32_t rank = 0; rank < ranks; rank++) {
      if (children[rank] && clock_ns() > deadline && children[rank] != ended) kill(children[rank], SIGKILL);
      if (ended <= 0 || children[rank] != ended) continue;
      if (WIFSIGNALED(state)) fprintf(stderr, "weft: rank %u ended by signal %d\n", rank, WTERMSIG(state));
      worst = (int)max_u32((uint32_t)worst, WIFEXITED(state) ? (uint32_t)WEXITSTATUS(state) : 1);
      children[rank] = 0;
      left--;
    }

    if (worst) deadline = min_u64(deadline, clock_ns() + grace_ns);
    if (!ended) sleep_ns(POLL_NS);
  }
  return worst;
}

static status share_usage_errors(void) {
  void *shared = mmap(NULL, sizeof *first_usage_error, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return FAIL(ERROR_SYSTEM, "cannot map memory for the ranks: %s", strerror(errno));
  first_usage_error = shared;
  return OK;
}

status launcher_fork(job *j, uint32_t ranks, const weft_comm_options *options) {
  weft_comm_options checked;
  pid_t children[MAX_RANKS], parent = getpid();
  int ends[2];
  TRY(comm_read_options(options, (int)ranks, &checked));
  TRY(share_usage_errors());
  if (pipe2(ends, O_CLOEXEC) != 0) return FAIL(ERROR_SYSTEM, "cannot make a pipe: %s", strerror(errno));

  fflush(NULL);
  for (uint32_t rank = 0; rank < ranks; rank++) {
    children[rank] = fork();
    if (children[rank] < 0) return FAIL(ERROR_SYSTEM, "cannot start rank %u: %s", rank, strerror(errno));
    if (children[rank]) continue;

    /* This is the new process. It must not outlive its parent, which may already have gone. */
    own_rank = rank;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(1);
    return join_through_pipe(j, ends, ranks, options);
  }

  close(ends[0]);
  close(ends[1]);
  _exit(await_children(children, ranks));
}
