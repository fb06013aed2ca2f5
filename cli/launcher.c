#include "cli/launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/parse.h"

static const uint64_t POLL_NS = 2000000;
static const uint64_t LINGER_NS = 1000000000; /* for which rank 0 stays after set-up has failed */
enum { MAX_UNLOCK_POLLS = 100 };

/* The variables that each launcher sets: the rank, the number of ranks, and those that tell one of its jobs from
 * another. A launcher that may run inside another comes first. */
static const struct launcher {
  const char *rank, *ranks, *job[3];
} launchers[] = {
    {"RANK", "WORLD_SIZE", {"MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"}},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    {"PMI_RANK", "PMI_SIZE", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

static uint64_t own_rank;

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

static const struct launcher *present_launcher(void) {
  for (size_t i = 0; i < COUNT_OF(launchers); i++)
    if (getenv(launchers[i].rank) && getenv(launchers[i].ranks)) return &launchers[i];
  return NULL;
}

status launcher_ranks(uint32_t *ranks) {
  const struct launcher *launcher = present_launcher();
  uint64_t count = 0;
  if (launcher) {
    TRY(parse_number(launcher->ranks, getenv(launcher->ranks), 1, MAX_RANKS, &count));
    TRY(parse_number(launcher->rank, getenv(launcher->rank), 0, count - 1, &own_rank));
  }
  *ranks = count > 1 ? (uint32_t)count : 0;
  return OK;
}

/* Rank 0 leaves the id in a file that only this user can read. It holds a lock on it, so a file that a killed job left
 * behind is not mistaken for a live one. */
static void id_path(char *path) {
  const struct launcher *launcher = present_launcher();
  const char *folder = getenv("TMPDIR");
  uint64_t key = 0;
  for (size_t i = 0; i < COUNT_OF(launcher->job); i++) {
    const char *part = launcher->job[i] ? getenv(launcher->job[i]) : NULL;
    if (part) key = hash_next(key, hash_bytes(part, strlen(part)));
  }
  snprintf(path, PATH_MAX, "%s/weft-%u-%016llx.id", folder && *folder ? folder : "/tmp", (unsigned)getuid(),
           (unsigned long long)(key ? key : (uint64_t)getppid()));
}

static status publish_id(const char *path, weft_unique_id *id, int *file) {
  TRY((status)weft_get_unique_id(id));
  unlink(path);
  *file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (*file < 0 || write(*file, id, sizeof *id) != sizeof *id ||
      fcntl(*file, F_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0)
    return FAIL(ERROR_FILE, "cannot write %s: %s", path, strerror(errno));
  return OK;
}

typedef enum { ID_ABSENT, ID_STALE, ID_LIVE } id_state;

/* A file that stays unlocked is of a rank 0 that was killed. */
static id_state read_id(const char *path, weft_unique_id *id) {
  struct stat facts;
  struct flock lock = {.l_type = F_RDLCK};
  int file = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return ID_ABSENT;
  bool own = fstat(file, &facts) == 0 && facts.st_uid == getuid() && fcntl(file, F_GETLK, &lock) == 0;
  bool live = own && lock.l_type != F_UNLCK && read(file, id, sizeof *id) == sizeof *id;
  close(file);

  if (live) return ID_LIVE;
  return own && lock.l_type == F_UNLCK ? ID_STALE : ID_ABSENT;
}

/* Rank 0 may be killed at any moment, so the others remove the file too. A dying process may hang up before it lets go
 * of its lock. */
static void remove_spent_id(const char *path, const weft_unique_id *used, bool all_joined) {
  weft_unique_id found;
  id_state state = read_id(path, &found);
  for (int tries = 0; !all_joined && state == ID_LIVE && tries < MAX_UNLOCK_POLLS; tries++) {
    sleep_ns(POLL_NS);
    state = read_id(path, &found);
  }
  if (state == ID_STALE || (state == ID_LIVE && all_joined && memcmp(&found, used, sizeof found) == 0)) unlink(path);
}

static status await_id(const char *path, const weft_comm_options *given, weft_unique_id *id) {
  weft_comm_options options;
  TRY(comm_read_options(given, 1, &options));

  uint64_t start = clock_ns();
  while (read_id(path, id) != ID_LIVE) {
    if ((double)(clock_ns() - start) > options.timeout_seconds * 1e9)
      return FAIL(ERROR_TIMEOUT,
                  "set-up timed out: rank 0 has not written %s; on several hosts, TMPDIR must be a shared folder",
                  path);
    sleep_ns(POLL_NS);
  }
  return OK;
}

status launcher_join(job *j, const weft_comm_options *options) {
  char path[PATH_MAX];
  weft_unique_id id;
  uint32_t ranks;
  int file = -1;
  TRY(launcher_ranks(&ranks));
  id_path(path);
  status result = own_rank == 0 ? publish_id(path, &id, &file) : await_id(path, options, &id);
  if (result == OK) result = job_join(j, &id, (uint32_t)own_rank, ranks, options);
  if (file < 0) {
    remove_spent_id(path, &id, result == OK);
    return result;
  }

  /* Ranks that start late can learn why set-up failed only while rank 0 is there to tell them. */
  if (result == ERROR_PEER || result == ERROR_MISMATCH) sleep_ns(LINGER_NS);
  unlink(path);
  close(file);
  return result;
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
  return job_join(j, &id, (uint32_t)own_rank, ranks, options);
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
