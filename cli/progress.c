#include "cli/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/progress.h"

static uint64_t next_ns;
static bool is_shown;

static void draw(const char *stage, uint64_t done, uint64_t total) {
  if (clock_ns() < next_ns) return;
  next_ns = clock_ns() + 100000000;
  is_shown = true;
  fprintf(stderr, "\r\033[K%s: %d%%", stage, (int)(100 * done / max_u64(total, 1)));
  fflush(stderr);
}

void progress_show(void) {
  next_ns = clock_ns() + 500000000;
  if (isatty(STDERR_FILENO)) progress_listen(draw);
}

void progress_clear(void) {
  if (is_shown) fputs("\r\033[K", stderr), fflush(stderr);
  is_shown = false;
}
