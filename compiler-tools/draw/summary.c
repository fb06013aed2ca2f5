#include <math.h>

#include "compiler-tools/draw/draw.h"
#include "compiler-tools/ir/render.h"

enum { MAX_MATRIX_RANKS = 16 };

static void print_matrix(const scene *c, FILE *stream) {
  uint32_t ranks = c->checked->plan.ranks;
  double chunks[MAX_MATRIX_RANKS][MAX_MATRIX_RANKS] = {{0}};
  VECTOR_EACH (t, c->traffic) chunks[t->from][t->to] = t->bytes / c->simulation->chunk_bytes;

  fputs("chunks from each rank (row) to each (column):\n    ", stream);
  for (uint32_t to = 0; to < ranks; to++) fprintf(stream, " %5u", to);
  for (uint32_t from = 0; from < ranks; from++) {
    fprintf(stream, "\n%4u", from);
    for (uint32_t to = 0; to < ranks; to++)
      fprintf(stream, " %5s", chunks[from][to] > 0 ? phrase_of("%.4g", chunks[from][to]).text : ".");
  }
  fputc('\n', stream);
}

status draw_summary(const scene *c, FILE *stream) {
  const plan *p = &c->checked->plan;
  uint32_t moves = 0;
  VECTOR_EACH (s, p->steps)
    if (s->kind == STEP_MOVE) moves++;
  double total = 0, most = 0;
  VECTOR_EACH (pair, c->traffic) {
    total += pair->bytes;
    most = fmax(most, pair->bytes);
  }

  render_string(stream, *p->name ? p->name : c->checked->file);
  fprintf(stream, ": %s; %s\n", plan_summary(p).text, check_verdict(c->checked).text);
  fprintf(stream, "lanes: %u; steps: %u, of which %u move data\n", p->lanes.count, p->steps.count, moves);
  fprintf(stream, "at %s, a chunk is %s, and %s cross between %u pairs of ranks, at most %s for one\n",
          bytes_text(c->size).text, bytes_text(c->simulation->chunk_bytes).text, bytes_text(total).text,
          c->traffic.count, bytes_text(most).text);

  if (c->checked->stuck) {
    fprintf(stream, "%u steps can never run\n", c->checked->stuck);
  } else {
    fprintf(stream, "the critical path has %u steps, and is predicted to take %.2f us on ", c->critical_steps,
            c->simulation->us);
    render_string(stream, c->simulation->topology->name);
    fputc('\n', stream);
  }
  if (p->ranks <= MAX_MATRIX_RANKS) print_matrix(c, stream);
  return OK;
}
