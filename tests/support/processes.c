#include "tests/support/processes.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_PROCESSES = 64, READ_END = 0, WRITE_END = 1, GRACE_SECONDS = 1 };

static uint32_t processes, own_rank;

/* Rank 0 passes each job's id to a rank through that rank's pipe. */
static int pipes[MAX_PROCESSES][2];

uint32_t process_count(void) { return processes; }

static void become_rank(uint32_t rank) {
  own_rank = rank;

  /* A rank that fails must not go on to the next case alone. It aborts, the parent exits, and that ends the others. */
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setenv("CMOCKA_TEST_ABORT", "1", 1);

  /* With WEFT_TEST_HOSTS, each letter of it names the host that a rank poses as. */
  const char *hosts = getenv("WEFT_TEST_HOSTS");
  if (hosts && rank < strlen(hosts)) setenv("WEFT_HOST_ID", (char[]){hosts[rank], 0}, 1);

  /* Only rank 0 reports in TAP's form, so each case is counted once. */
  setvbuf(stdout, NULL, _IOLBF, 0);
  if (rank != 0) setenv("CMOCKA_MESSAGE_OUTPUT", "STDOUT", 1);
}

static _Noreturn void exit_with_the_ranks(void) {
  int wait_status;
  while (wait(&wait_status) > 0) {
    if (wait_status == 0) continue;
    sleep(GRACE_SECONDS); /* The other ranks may still say what they saw. */
    _exit(1);
  }
  _exit(0);
}

void processes_start(uint32_t count) {
  processes = min_u32(count, MAX_PROCESSES);
  for (uint32_t rank = 0; rank < processes; rank++)
    if (pipe(pipes[rank]) != 0) _exit(1);

  for (uint32_t rank = 0; rank < processes; rank++) {
    pid_t child = fork();
    if (child < 0) _exit(1);
    if (child == 0) {
      become_rank(rank);
      return;
    }
  }
  exit_with_the_ranks();
}

static status make_and_send_id(weft_unique_id *id) {
  TRY((status)weft_get_unique_id(id));
  for (uint32_t rank = 1; rank < processes; rank++)
    if (write(pipes[rank][WRITE_END], id, sizeof *id) != sizeof *id) return FAIL(ERROR_SYSTEM, "the id was not sent");
  return OK;
}

static status receive_id(weft_unique_id *id) {
  if (read(pipes[own_rank][READ_END], id, sizeof *id) != sizeof *id) return FAIL(ERROR_SYSTEM, "the id did not come");
  return OK;
}

status processes_join(job *joined, const weft_comm_options *options) {
  weft_unique_id id;
  TRY(own_rank == 0 ? make_and_send_id(&id) : receive_id(&id));
  return job_join(joined, &id, own_rank, processes, options);
}
