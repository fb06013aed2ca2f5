#include <limits.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/output.h"
#include "runtime/diagnose/causes.h"
#include "support/clock.h"
#include "support/settings.h"

enum { MAX_LANE_LINES = 16, ANSWER_NS = 1500000000 };

static bool holds_dumps(const char *folder) {
  dump_set set = {0};
  bool is_empty = dumps_read(&set, folder) == OK && set.comms.count == 0;
  arena_free(&set.memory);
  return !is_empty;
}

/* Removes a folder that was made only to hold the request. A rank that saw the request late gets time to finish its
 * dump, and then the folder stays. */
static status withdraw_request(const char *folder, const char *request) {
  unlink(request);
  sleep_ns(ANSWER_NS);
  if (rmdir(folder) != 0) return OK;
  return FAIL(ERROR_FILE, "there is no folder %s, and no running job has it as its WEFT_DUMP_DIR", folder);
}

/* Running ranks watch the time of a request file in their folder. A job makes that folder only with its first dump, so
 * the one way to tell a folder that is still to come from a mistyped one is to ask there and see whether ranks answer.
 * The usual folder cannot be mistyped. */
static status ask_for_dumps(const char *folder) {
  char request[PATH_MAX];
  snprintf(request, sizeof request, "%s/" DUMP_REQUEST_FILE, folder);
  bool may_be_mistyped = access(folder, F_OK) != 0 && strcmp(folder, dump_usual_folder()) != 0;

  TRY(dump_make_folder(folder));
  TRY(file_write(request, NULL, 0));
  sleep_ns(ANSWER_NS);

  if (may_be_mistyped && !holds_dumps(folder)) return withdraw_request(folder, request);
  return OK;
}

/* Lists what the lanes of all ranks wait for. Replicas of a lane say the same, which is listed once. */
static json_t *list_lanes(const comm_dumps *comm) {
  json_t *list = json_array();
  for (uint32_t rank = 0; rank < comm->ranks; rank++) {
    if (!comm->by_rank[rank]) continue;
    for (uint32_t i = 0; i < comm->by_rank[rank]->lanes.count; i++) {
      const dumped_lane *lanes = comm->by_rank[rank]->lanes.at, *first = lanes;
      while (strcmp(first->text, lanes[i].text) != 0) first++;
      if (first == &lanes[i]) json_array_append_new(list, json_text(first->text));
    }
  }
  return list;
}

static void print_line(const char *indent, const char *text) {
  fputs(indent, stdout);
  print_text(text);
  putchar('\n');
}

static status print_finding(const comm_dumps *comm, cause found, bool as_json) {
  uint32_t dumps = 0;
  for (uint32_t rank = 0; rank < comm->ranks; rank++)
    if (comm->by_rank[rank]) dumps++;
  json_t *lanes = list_lanes(comm);
  if (as_json)
    return print_json(json_pack("{so so si si sI ss so so so}", "communicator", json_text(comm->identity), "name",
                                json_text(comm->name), "ranks", (int)comm->ranks, "dumps", (int)dumps, "time",
                                (json_int_t)comm->time, "cause", cause_names[found.kind], "rank",
                                found.rank == NONE ? json_null() : json_integer(found.rank), "message",
                                json_text(found.text.text), "lanes", lanes));

  char when[64] = "";
  struct tm parts;
  if (gmtime_r(&(time_t){(time_t)comm->time}, &parts)) strftime(when, sizeof when, "%F %T UTC", &parts);
  print_line("communicator ",
             phrase_of("%s: %u of %u ranks dumped, %s", comm_title(comm).text, dumps, comm->ranks, when).text);
  print_line("  ", found.text.text);
  for (size_t i = 0; i < min_u64(json_array_size(lanes), MAX_LANE_LINES); i++)
    print_line("    ", json_string_value(json_array_get(lanes, i)));
  if (json_array_size(lanes) > MAX_LANE_LINES)
    printf("    and %zu more, which --json lists\n", json_array_size(lanes) - MAX_LANE_LINES);
  json_decref(lanes);
  return OK;
}

static const char *folder_to_read(const arguments *given) {
  if (given->operand_count) return given->operands[0];
  return setting_is_given(SETTING_DUMP_FOLDER) ? setting_value(SETTING_DUMP_FOLDER) : dump_usual_folder();
}

static status diagnose(const arguments *given) {
  if (given->operand_count > 1) return FAIL(ERROR_ARGUMENT, "name one folder of dumps");
  const char *folder = folder_to_read(given);
  if (given->values[FLAG_ASK]) TRY(ask_for_dumps(folder));

  dump_set set = {0};
  status result = dumps_read(&set, folder);
  if (result == OK && !set.comms.count)
    result = FAIL(ERROR_FILE, "%s holds no dump; a job writes them where WEFT_DUMP_DIR says", folder);
  VECTOR_EACH (comm, set.comms)
    if (result == OK) result = print_finding(comm, find_cause(&set, comm), given->values[FLAG_JSON]);
  arena_free(&set.memory);
  return result;
}

const command diagnose_command = {
    .name = "diagnose",
    .operands = "[FOLDER]",
    .summary = "Name the cause of a hang or a failure, from the dumps of all ranks.",
    .flags = TAKES(FLAG_ASK) | TAKES(FLAG_JSON),
    .run = diagnose,
};
