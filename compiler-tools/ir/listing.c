#include "compiler-tools/ir/listing.h"

#include <string.h>

#include "compiler-tools/ir/render.h"

static void list_operand(const plan *p, const step *s, const operand *o, FILE *stream) {
  fputs(chunk_name(p, o->buffer, o->cell).text, stream);
  if (o->cell % p->chunk_cells) fprintf(stream, ".%u", o->cell % p->chunk_cells);
  if (o->rank != step_rank(p, s)) fprintf(stream, "@%u", o->rank);
}

/* "i[0] + message[2] -> o[0]@3", or "wait on semaphore 0 of rank 1" */
static void list_action(const plan *p, const step *s, FILE *stream) {
  static const char *const kinds[] = {"move", "signal", "wait", "flush", "point", "enter"};
  fputs(s->kind == STEP_MOVE && s->queue != NONE ? "send" : kinds[s->kind], stream);
  for (uint32_t i = 0; i < step_operand_count(s); i++) {
    fputs(i == 0 ? " " : i < s->sources ? " + " : i == s->sources ? " -> " : ", ", stream);
    list_operand(p, s, step_operand(p, s, i), stream);
  }
  if (s->cells > 1) fprintf(stream, " (%u %s)", s->cells, p->chunk_cells > 1 ? "cells" : "chunks");
  if (s->counter != NONE)
    fputs(" on ", stream),
        render_text(stream, p->counters.at[s->counter].name, strlen(p->counters.at[s->counter].name));
  if (s->relaxed) fputs(", relaxed", stream);
}

static void list_step(const plan *p, const step *s, FILE *stream) {
  fprintf(stream, "  %u: rank %u lane %u: ", (uint32_t)(s - p->steps.at), step_rank(p, s), s->lane);
  list_action(p, s, stream);
  fputc('\n', stream);
}

static void list_lane(const plan *p, uint32_t l, const lane_steps *steps, const incoming_edges *waits, FILE *stream) {
  fprintf(stream, "\nlane %u, on rank %u:\n", l, p->lanes.at[l].rank);
  for (const uint32_t *index = steps->at + steps->first[l]; index < steps->at + steps->first[l + 1]; index++) {
    const step *s = &p->steps.at[*index];
    fprintf(stream, "%7u: ", *index);
    list_action(p, s, stream);
    if (s->queue != NONE) fprintf(stream, ", in queue %u", s->queue);
    if (s->agent != BY_LANE)
      fprintf(stream, s->agent == BY_CELL ? ", by cell in layout %u" : ", by thread %u", s->thread);
    for (const edge *e = waits->at + waits->first[*index]; e < waits->at + waits->first[*index + 1]; e++)
      fprintf(stream, "%s %u%s", e == waits->at + waits->first[*index] ? "; after" : ",", e->from,
              e->calls_back ? " of an earlier call" : "");
    if (s->place.line != NONE) fprintf(stream, "  # line %u", s->place.line);
    fputc('\n', stream);
  }
}

status plan_list(const plan *p, FILE *stream) {
  arena work = {0};
  lane_steps steps;
  incoming_edges waits;
  status result = plan_lane_steps(&work, p, &steps);
  if (result == OK) result = plan_incoming_edges(&work, p, &waits);
  render_text(stream, p->name, strlen(p->name));
  fprintf(stream, ": %s; %u chunks to a segment, %u cells to a chunk\n", plan_summary(p).text, p->segment_chunks,
          p->chunk_cells);
  for (uint32_t l = 0; result == OK && l < p->lanes.count; l++) list_lane(p, l, &steps, &waits, stream);
  arena_free(&work);
  return result;
}

void plan_list_after(const char *pass, const plan *p, FILE *stream) {
  if (!stream) return;
  fprintf(stream, "after %s:\n", pass);
  VECTOR_EACH (s, p->steps) list_step(p, s, stream);
  VECTOR_EACH (e, p->edges)
    fprintf(stream, "  %u waits for %u%s\n", e->to, e->from, e->weakness & WEAK_UNFENCED ? ", without a fence" : "");
}
