#include "compiler-tools/ir/listing.h"

static void list_operand(const plan *p, const step *s, const operand *o, FILE *stream) {
  fputs(chunk_name(p, o->buffer, o->cell).text, stream);
  if (o->cell % p->chunk_cells) fprintf(stream, ".%u", o->cell % p->chunk_cells);
  if (o->rank != step_rank(p, s)) fprintf(stream, "@%u", o->rank);
}

static void list_step(const plan *p, const step *s, FILE *stream) {
  static const char *const kinds[] = {"move", "signal", "wait", "flush", "point", "enter"};
  fprintf(stream, "  %u: rank %u lane %u: %s", (uint32_t)(s - p->steps.at), step_rank(p, s), s->lane,
          s->kind == STEP_MOVE && s->queue != NONE ? "send" : kinds[s->kind]);
  for (uint32_t i = 0; i < step_operand_count(s); i++) {
    fputs(i == 0 ? " " : i < s->sources ? " + " : i == s->sources ? " -> " : ", ", stream);
    list_operand(p, s, step_operand(p, s, i), stream);
  }
  if (s->cells > 1) fprintf(stream, " (%u cells)", s->cells);
  fputc('\n', stream);
}

void plan_list_after(const char *pass, const plan *p, FILE *stream) {
  if (!stream) return;
  fprintf(stream, "after %s:\n", pass);
  VECTOR_EACH (s, p->steps) list_step(p, s, stream);
  VECTOR_EACH (e, p->edges)
    fprintf(stream, "  %u waits for %u%s\n", e->to, e->from, e->weakness & WEAK_UNFENCED ? ", without a fence" : "");
}
