#include "cli/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/progress.h"

enum { FIRST_DELAY_NS = 500000000, REDRAW_NS = 100000000 };
#define CLEAR_LINE "\r\033[K"

static uint64_t next_ns; /* before which nothing is drawn */
static bool is_shown;

static void draw(const char *stage, uint64_t done, uint64_t total) {
  if (clock_ns() < next_ns) return;
  next_ns = clock_ns() + REDRAW_NS;
  is_shown = true;
  fprintf(stderr, CLEAR_LINE "%s: %d%%", stage, (int)(100 * done / max_u64(total, 1)));
  fflush(stderr);
}

void progress_show(void) {
  next_ns = clock_ns() + FIRST_DELAY_NS;
  if (isatty(STDERR_FILENO)) progress_listen(draw);
}

void progress_clear(void) {
  if (!is_shown) return;
  fputs(CLEAR_LINE, stderr);
  fflush(stderr);
  is_shown = false;
}
