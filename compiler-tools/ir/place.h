/* Where something stands in a plan's source, and the words in which the source's format says so. */
#ifndef WEFT_IR_PLACE_H
#define WEFT_IR_PLACE_H

#include "support/common.h"
#include "support/phrase.h"

/* Any part may be NONE. `inner` numbers a step inside the loop that `step` names. */
typedef struct {
  uint32_t line, rank, lane, step, inner;
} place;

#define NOWHERE ((place){NONE, NONE, NONE, NONE, NONE})

/* Places that name only a rank, or only a line. */
static inline place place_of_rank(uint32_t rank) {
  place where = NOWHERE;
  where.rank = rank;
  return where;
}

static inline place place_of_line(uint32_t line) {
  place where = NOWHERE;
  where.line = line;
  return where;
}

/* How diagnostics speak of a plan in one format. */
typedef struct {
  const char *name;
  const char *lane, *step;       /* the format's words for those, such as "tb" and "op" */
  const char *endless_wait_help; /* for a wait that nothing ends; may be NULL */
  /* What would make one step follow another. `waits` says that the later already depends on one. May be NULL. */
  phrase (*mend_race)(place earlier, place later, bool waits);
  const char *cell_race_help;     /* unless NULL, replaces that advice where a step is BY_CELL */
  phrase (*pointer)(place where); /* gives a JSON pointer; NULL in a format that has only lines */
  bool is_sequential;             /* its author gave only moves, and no lanes or waits */
} dialect;

/* "rank 1 tb 0 step 3" */
phrase place_name(const dialect *words, place where);

#endif
