#include "tests/support/processes.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_PROCESSES = 64 };

static uint32_t processes, own_rank;
static int pipes[MAX_PROCESSES][2];

uint32_t process_count(void) { return processes; }

/* Only rank 0 reports in the form that is counted. */
static void become_rank(uint32_t rank) {
  own_rank = rank;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setenv("CMOCKA_TEST_ABORT", "1", 1);
  setvbuf(stdout, NULL, _IOLBF, 0);
  if (rank) setenv("CMOCKA_MESSAGE_OUTPUT", "STDOUT", 1);
}

void processes_start(uint32_t count) {
  processes = min_u32(count, MAX_PROCESSES);
  for (uint32_t rank = 0; rank < processes; rank++)
    if (pipe(pipes[rank]) != 0) _exit(1);
  for (uint32_t rank = 0; rank < processes; rank++) {
    pid_t child = fork();
    if (child < 0) _exit(1);
    if (child) continue;
    become_rank(rank);
    return;
  }
  for (int state; wait(&state) > 0;)
    if (state) sleep(1), _exit(1);
  _exit(0);
}

status processes_join(job *j, const weft_comm_options *options) {
  weft_unique_id id;
  bool passed = true;
  if (own_rank == 0) TRY((status)weft_get_unique_id(&id));
  for (uint32_t rank = 1; own_rank == 0 && rank < processes; rank++)
    passed &= write(pipes[rank][1], &id, sizeof id) == sizeof id;
  if (own_rank) passed = read(pipes[own_rank][0], &id, sizeof id) == sizeof id;
  return passed ? job_join(j, &id, own_rank, processes, options) : FAIL(ERROR_SYSTEM, "the id was not passed on");
}
