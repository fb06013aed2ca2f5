#include "support/progress.h"

static _Thread_local progress_listener listening;

void progress_listen(progress_listener listener) { listening = listener; }

void progress_tell(const char *stage, uint64_t done, uint64_t total) {
  if (listening) listening(stage, done, total);
}
