#include "runtime/comm/launched.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/comm/options.h"
#include "runtime/comm/private.h"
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

static const struct launcher *present_launcher(void) {
  for (size_t i = 0; i < COUNT_OF(launchers); i++)
    if (getenv(launchers[i].rank) && getenv(launchers[i].ranks)) return &launchers[i];
  return NULL;
}

status launched_place(uint32_t *rank, uint32_t *ranks) {
  const struct launcher *launcher = present_launcher();
  uint64_t own = 0, count = 0;
  if (launcher) {
    TRY(parse_number(launcher->ranks, getenv(launcher->ranks), 1, MAX_RANKS, &count));
    TRY(parse_number(launcher->rank, getenv(launcher->rank), 0, count - 1, &own));
  }
  *rank = (uint32_t)own;
  *ranks = (uint32_t)count;
  return OK;
}

/* Rank 0 leaves the id in a file that only this user can read. It holds a lock on it, so a file that a killed job left
 * behind is not mistaken for a live one. Each communicator of a job has a file of its own, since a rank may still be
 * removing one when rank 0 writes the next. */
static void id_path(char *path) {
  static atomic_uint joins; /* publishes nothing else */
  const struct launcher *launcher = present_launcher();
  const char *folder = getenv("TMPDIR");
  uint64_t key = 0;
  for (size_t i = 0; i < COUNT_OF(launcher->job); i++) {
    const char *part = launcher->job[i] ? getenv(launcher->job[i]) : NULL;
    if (part) key = hash_next(key, hash_bytes(part, strlen(part)));
  }
  if (!key) key = hash_next(key, (uint64_t)getppid());

  key += atomic_fetch_add(&joins, 1);
  snprintf(path, PATH_MAX, "%s/weft-%u-%016llx.id", folder && *folder ? folder : "/tmp", (unsigned)getuid(),
           (unsigned long long)key);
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

static status create_launched(const weft_comm_options *options, weft_comm **comm) {
  REQUIRE(comm);
  *comm = NULL;
  uint32_t rank, ranks;
  TRY(launched_place(&rank, &ranks));
  if (!ranks)
    return FAIL(ERROR_UNAVAILABLE, "no launcher has started this process: it has neither RANK and WORLD_SIZE, nor the "
                                   "variables of mpirun or srun");

  char path[PATH_MAX];
  weft_unique_id id = {{0}};
  int file = -1;
  id_path(path);
  status result = rank == 0 ? publish_id(path, &id, &file) : await_id(path, options, &id);
  if (result == OK) result = (status)weft_comm_create(&id, (int)rank, (int)ranks, options, comm);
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

weft_status weft_comm_create_launched(const weft_comm_options *options, weft_comm **comm) {
  return to_public(create_launched(options, comm));
}
