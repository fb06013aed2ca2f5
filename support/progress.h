/* How far long work has come, for a thread that has asked to be told. */
#ifndef WEFT_SUPPORT_PROGRESS_H
#define WEFT_SUPPORT_PROGRESS_H

#include "support/common.h"

typedef void (*progress_listener)(const char *stage, uint64_t done, uint64_t total);

void progress_listen(progress_listener listener);
void progress_tell(const char *stage, uint64_t done, uint64_t total);

/* For work that is made of shorter work. What is held is told in place of all else, until it is released. */
void progress_hold(const char *stage, uint64_t done, uint64_t total);
void progress_release(void);

/* For every turn of a loop. */
static inline void progress_count(const char *stage, uint64_t done, uint64_t total) {
  if (done % 32768 == 32767) progress_tell(stage, done, total);
}

#endif
