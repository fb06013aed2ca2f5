/* How far long work has come, for a thread that has asked to be told. */
#ifndef WEFT_SUPPORT_PROGRESS_H
#define WEFT_SUPPORT_PROGRESS_H

#include "support/common.h"

typedef void (*progress_listener)(const char *stage, uint64_t done, uint64_t total);

void progress_listen(progress_listener listener);
void progress_tell(const char *stage, uint64_t done, uint64_t total);

/* For every turn of a loop. */
static inline void progress_count(const char *stage, uint64_t done, uint64_t total) {
  if (done % 32768 == 32767) progress_tell(stage, done, total);
}

#endif
