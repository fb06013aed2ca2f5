#include "support/progress.h"

static _Thread_local progress_listener listening;
static _Thread_local struct {
  const char *stage; /* or NULL */
  uint64_t done, total;
} held;

void progress_listen(progress_listener listener) { listening = listener; }

void progress_tell(const char *stage, uint64_t done, uint64_t total) {
  if (!listening) return;
  if (held.stage)
    listening(held.stage, held.done, held.total);
  else
    listening(stage, done, total);
}

void progress_hold(const char *stage, uint64_t done, uint64_t total) {
  held.stage = stage;
  held.done = done;
  held.total = total;
  progress_tell(stage, done, total);
}

void progress_release(void) { held.stage = NULL; }
