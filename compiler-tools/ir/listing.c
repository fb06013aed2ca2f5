#include "compiler-tools/ir/listing.h"

#include "compiler-tools/ir/render.h"

static void list_operand(const plan *p, const step *s, const operand *o, FILE *stream) {
  fputs(chunk_name(p, o->buffer, o->cell).text, stream);
  if (o->cell % p->chunk_cells) fprintf(stream, ".%u", o->cell % p->chunk_cells);
  if (o->rank != step_rank(p, s)) fprintf(stream, "@%u", o->rank);
}

static const char *text_before_operand(const step *s, uint32_t index) {
  if (index == 0) return " ";
  if (index < s->sources) return " + ";
  return index == s->sources ? " -> " : ", ";
}

/* Writes what a step does, such as "move i[0] + message[2] -> o[0]@3" or "wait on semaphore 0 of rank 1". */
static void list_action(const plan *p, const step *s, FILE *stream) {
  static const char *const kinds[] = {[STEP_MOVE] = "move",   [STEP_SIGNAL] = "signal", [STEP_WAIT] = "wait",
                                      [STEP_FLUSH] = "flush", [STEP_EMPTY] = "point",   [STEP_ENTER] = "enter"};
  fputs(s->kind == STEP_MOVE && s->queue != NONE ? "send" : kinds[s->kind], stream);

  for (uint32_t i = 0; i < step_operand_count(s); i++) {
    fputs(text_before_operand(s, i), stream);
    list_operand(p, s, step_operand(p, s, i), stream);
  }
  if (s->cells > 1) fprintf(stream, " (%u %s)", s->cells, p->chunk_cells > 1 ? "cells" : "chunks");

  if (s->counter != NONE) {
    fputs(" on ", stream);
    render_string(stream, p->counters.at[s->counter].name);
  }
  if (s->relaxed) fputs(", relaxed", stream);
}

static void list_step(const plan *p, const step *s, FILE *stream) {
  fprintf(stream, "  %u: rank %u lane %u: ", (uint32_t)(s - p->steps.at), step_rank(p, s), s->lane);
  list_action(p, s, stream);
  fputc('\n', stream);
}

static void list_waits(const incoming_edges *waits, uint32_t index, FILE *stream) {
  for (uint32_t i = waits->first[index]; i < waits->first[index + 1]; i++) {
    const edge *wait = &waits->at[i];
    fprintf(stream, "%s %u%s", i == waits->first[index] ? "; after" : ",", wait->from,
            wait->calls_back ? " of an earlier call" : "");
  }
}

static void list_lane(const plan *p, uint32_t lane_index, const lane_steps *steps, const incoming_edges *waits,
                      FILE *stream) {
  fprintf(stream, "\nlane %u, on rank %u:\n", lane_index, p->lanes.at[lane_index].rank);
  for (uint32_t i = steps->first[lane_index]; i < steps->first[lane_index + 1]; i++) {
    uint32_t index = steps->at[i];
    const step *s = &p->steps.at[index];
    fprintf(stream, "%7u: ", index);
    list_action(p, s, stream);
    if (s->queue != NONE) fprintf(stream, ", in queue %u", s->queue);
    if (s->agent == BY_CELL) fprintf(stream, ", by cell in layout %u", s->thread);
    if (s->agent == BY_ONE_THREAD) fprintf(stream, ", by thread %u", s->thread);
    list_waits(waits, index, stream);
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

  render_string(stream, p->name);
  fprintf(stream, ": %s; %u chunks to a segment, %u cells to a chunk\n", plan_summary(p).text, p->segment_chunks,
          p->chunk_cells);
  for (uint32_t i = 0; result == OK && i < p->lanes.count; i++) list_lane(p, i, &steps, &waits, stream);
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
