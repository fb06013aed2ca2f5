/* Values as people type them. `what` names the flag or setting in the error. */
#ifndef WEFT_SUPPORT_PARSE_H
#define WEFT_SUPPORT_PARSE_H

#include "support/common.h"
#include "support/status.h"

/* A whole number within [least, most], with an optional K, M or G (powers of 1024; also KB or KiB, in any case). */
status parse_number(const char *what, const char *text, uint64_t least, uint64_t most, uint64_t *number);
/* A positive number of seconds. */
status parse_seconds(const char *what, const char *text, double *seconds);
/* One of `count` names, in any letter case. */
status parse_choice(const char *what, const char *text, const char *const *names, size_t count, uint32_t *index);

/* Returns the index of `text` among the names, ignoring case and surrounding blanks, or NONE. */
uint32_t find_name(const char *text, const char *const *names, size_t count);
bool same_name(const char *text, const char *name);

typedef struct {
  char text[400];
} name_list;

/* Whether `text` is `name` but for its case, or for one letter after the first. */
bool is_slip_for(const char *text, const char *name);
/* The index of the one name that `text` is most likely a misspelling of, or NONE. */
uint32_t nearest_name(const char *text, const char *const *names, size_t count);
/* Follows the word that a name is unknown: "; use a, b or c", and then perhaps " (did you mean b?)". */
name_list advise_names(const char *text, const char *const *names, size_t count);

#endif
