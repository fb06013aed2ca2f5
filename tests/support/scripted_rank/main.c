/* One rank, which takes its steps from standard input, a line for each. scripted_job.py drives it. A step names
 * communicators by their places in a table, and is answered with "done BEGAN ENDED STATUS TEXT". */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/parse.h"
#include "tests/support/scripted_rank/calls.h"
#include "tests/support/scripted_rank/fault.h"
#include "tests/support/scripted_rank/holdings.h"

enum { MAX_COMMS = 4, MAX_EXCLUDED = 8, MAX_LINE_BYTES = 1024, DECIMAL = 10, HEXADECIMAL = 16 };

static weft_comm *comms[MAX_COMMS];
static char *unread_words;
static char answer[2 * sizeof(weft_unique_id) + 1];

static const char *next_word(void) {
  const char *word = strsep(&unread_words, " \n");
  return word ? word : "";
}

static int next_number(void) { return (int)strtol(next_word(), NULL, DECIMAL); }

static weft_comm **next_comm(void) { return &comms[(unsigned)next_number() % MAX_COMMS]; }

static weft_comm_options next_timeout(void) {
  return (weft_comm_options){.size = sizeof(weft_comm_options), .timeout_seconds = strtod(next_word(), NULL)};
}

static status next_id(weft_unique_id *id) {
  const char *digits = next_word();
  if (strlen(digits) != 2 * sizeof *id) return FAIL(ERROR_ARGUMENT, "\"%s\" is no id", digits);
  for (size_t i = 0; i < sizeof *id; i++)
    id->bytes[i] = (char)strtol((char[]){digits[2 * i], digits[2 * i + 1], 0}, NULL, HEXADECIMAL);
  return OK;
}

/* ---- The steps, each below its arguments. */

/* None. It answers with the id. */
static status make_id(void) {
  weft_unique_id id;
  TRY((status)weft_get_unique_id(&id));
  for (size_t i = 0; i < sizeof id; i++) snprintf(answer + 2 * i, sizeof "ff", "%02x", (unsigned char)id.bytes[i]);
  return OK;
}

/* COMM TIMEOUT RANK RANKS ID */
static status join(void) {
  weft_comm **comm = next_comm();
  weft_comm_options options = next_timeout();
  int rank = next_number();
  int ranks = next_number();

  weft_unique_id id;
  TRY(next_id(&id));
  return (status)weft_comm_create(&id, rank, ranks, &options, comm);
}

/* PARENT CHILD TIMEOUT COLOR KEY */
static status split(void) {
  weft_comm *parent = *next_comm();
  weft_comm **child = next_comm();
  weft_comm_options options = next_timeout();
  int color = next_number();
  int key = next_number();
  return (status)weft_comm_split(parent, color, key, &options, child);
}

/* PARENT CHILD TIMEOUT EXCLUDED... */
static status shrink(void) {
  weft_comm *parent = *next_comm();
  weft_comm **child = next_comm();
  weft_comm_options options = next_timeout();

  int excluded[MAX_EXCLUDED], count = 0;
  while (unread_words && *unread_words && count < MAX_EXCLUDED) excluded[count++] = next_number();
  return (status)weft_comm_shrink(parent, excluded, count, &options, child);
}

/* PARENT CHILD TIMEOUT RANKS, and perhaps ID */
static status grow(void) {
  weft_comm *parent = *next_comm();
  weft_comm **child = next_comm();
  weft_comm_options options = next_timeout();
  int ranks = next_number();

  weft_unique_id id;
  bool has_id = unread_words && *unread_words;
  if (has_id) TRY(next_id(&id));
  return (status)weft_comm_grow(parent, has_id ? &id : NULL, ranks, &options, child);
}

/* COMM COLLECTIVE COUNT SEED REGISTERED. It answers "skipped" if the communicator could not be made. */
static status call(void) {
  weft_comm *comm = *next_comm();
  checked_call wanted = {.collective = next_word()};
  wanted.count = (size_t)next_number();
  wanted.seed = (uint32_t)next_number();
  wanted.is_registered = next_number();
  if (comm) return call_and_check(comm, wanted);

  snprintf(answer, sizeof answer, "skipped");
  return OK;
}

/* COMM */
static status destroy(void) {
  weft_comm **comm = next_comm();
  weft_comm_destroy(*comm);
  *comm = NULL;
  return OK;
}

/* TRANSPORT. It loads what a process keeps for good, such as the transport's library, by way of two ranks of its own.
 */
static status warm_up(void) {
  weft_comm *pair[2];
  const weft_comm_options options = {.size = sizeof options, .transport = next_word()};
  TRY((status)weft_comm_create_local(COUNT_OF(pair), &options, pair));
  for (size_t i = 0; i < COUNT_OF(pair); i++) weft_comm_destroy(pair[i]);
  return OK;
}

/* None. */
static status count_holdings(void) {
  snprintf(answer, sizeof answer, "%s", describe_holdings().text);
  return OK;
}

/* FAULT MOMENT CHOICE, and then the step in which the fault is to strike. */
static status run_with_fault(void);

static const char *const names[] = {"id",   "join",    "split",   "shrink",   "grow",
                                    "call", "destroy", "warm-up", "holdings", "fault"};
static status (*const steps[COUNT_OF(names)])(void) = {make_id, join,    split,   shrink,         grow,
                                                       call,    destroy, warm_up, count_holdings, run_with_fault};

static status run_step(void) {
  uint32_t index;
  TRY(parse_choice("the step", next_word(), names, COUNT_OF(names), &index));
  return steps[index]();
}

static status run_with_fault(void) {
  const char *name = next_word();
  int moment = next_number();
  int choice = next_number();
  TRY(fault_prepare(name, (uint64_t)moment, (uint64_t)choice));

  fault_begin_step();
  status result = run_step();
  fault_end_step();
  return result;
}

int main(void) {
  /* A stopped rank would outlive a test that is ended. Buffers would count as holdings, and be copied by a fork. */
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setvbuf(stdin, NULL, _IONBF, 0);

  for (char line[MAX_LINE_BYTES]; fgets(line, sizeof line, stdin);) {
    unread_words = line;
    answer[0] = '\0';

    uint64_t began_ns = clock_ns();
    status result = run_step();
    dprintf(STDOUT_FILENO, "done %" PRIu64 " %" PRIu64 " %d %s\n", began_ns, clock_ns(), result,
            result == OK ? answer : error_message());
  }
  return 0;
}
