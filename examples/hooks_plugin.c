/* A plugin for WEFT_HOOKS. It counts each rank's calls, and gives every collective a ring where there is one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weft.h"

typedef struct {
  int rank;
  unsigned long calls, rings;
} tally;

static int choose(void *context, const weft_event *event, const char *const *plans, int count) {
  (void)context, (void)event;
  while (count-- && !strstr(plans[count], "ring")) continue;
  return count;
}

static void after(void *context, const weft_event *event) {
  tally *t = context;
  t->calls++;
  t->rings += strstr(event->plan, "ring") != NULL;
}

static void report(void *context) {
  tally *t = context;
  fprintf(stderr, "rank %d made %lu calls, %lu of them on a ring\n", t->rank, t->calls, t->rings);
  free(t);
}

int weft_hooks_open(const weft_comm_info *comm, weft_hooks *hooks) {
  tally *t = malloc(sizeof *t);
  if (!t) return 1;
  *t = (tally){.rank = comm->rank};
  hooks->context = t;
  hooks->choose = choose;
  hooks->after = after;
  hooks->close = report;
  return 0;
}
