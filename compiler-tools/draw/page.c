/* One HTML file: the markup and the script of page/, and between them the plan as JSON, in flat arrays of numbers. */
#include "compiler-tools/draw/draw.h"

extern const char page_markup[], page_script[];

static void write_string(const char *before, const char *text, FILE *stream) {
  fprintf(stream, "%s\"", before);
  write_escaped(text, true, stream);
  fputc('"', stream);
}

/* Each part of the JSON leaves its last array open, and the next part closes it. */
static void write_facts(const scene *c, FILE *stream) {
  const plan *p = &c->checked->plan;
  write_string("{\"name\":", *p->name ? p->name : c->checked->file, stream);
  write_string(",\"summary\":", plan_summary(p).text, stream);
  write_string(",\"verdict\":", check_verdict(c->checked).text, stream);
  write_string(",\"size\":", bytes_text(c->size).text, stream);
  write_string(",\"topology\":", c->simulation->topology->name, stream);
  write_string(",\"laneWord\":", p->dialect->lane, stream);
  write_string(",\"stepWord\":", p->dialect->step, stream);
  fprintf(stream, ",\"ranks\":%u,\"chunkCells\":%u,\"us\":%.9g,\"end\":%.9g,\"stuck\":%u,\n\"counters\":[", p->ranks,
          p->chunk_cells, c->simulation->us, c->end, c->checked->stuck);

  VECTOR_EACH (each, p->counters) write_string(each > p->counters.at ? "," : "", each->name, stream);
  fputs("],\n\"lanes\":[", stream);
  for (uint32_t i = 0; i < p->lanes.count; i++)
    fprintf(stream, "%s%u,%u", i ? "," : "", p->lanes.at[i].rank, c->rows[i]);
  fputs("],\n\"traffic\":[", stream);
  VECTOR_EACH (t, c->traffic) fprintf(stream, "%s%u,%u,%.0f", t > c->traffic.at ? "," : "", t->from, t->to, t->bytes);
}

static void write_diagnostics(const scene *c, FILE *stream) {
  fputs("],\n\"diagnostics\":[", stream);
  VECTOR_EACH (entry, c->checked->diagnostics.list) {
    fprintf(stream, "%s{\"error\":%d,\"line\":%d,\"step\":%d", entry > c->checked->diagnostics.list.at ? "," : "",
            entry->severity == SEVERITY_ERROR, (int)entry->place.line, (int)scene_step_at(c, entry->place));
    write_string(",\"kind\":", fault_names[entry->kind], stream);
    write_string(",\"message\":", entry->message, stream);
    write_string(",\"help\":", entry->help ? entry->help : "", stream);
    fputs(",\"remarks\":[", stream);
    VECTOR_EACH (r, entry->remarks) {
      write_string(r > entry->remarks.at ? ",[" : "[", r->text, stream);
      fprintf(stream, ",%d]", (int)scene_step_at(c, r->place));
    }
    fputs("]}", stream);
  }
}

/* For each rank, the first cell of each buffer in one numbering, and the cells of its input and output. */
static void write_buffers(const plan *p, const cell_map *cells, FILE *stream) {
  fprintf(stream, "],\n\"cells\":%u,\"buffers\":[", cells->count);
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; buffer++)
      fprintf(stream, "%s%u", rank || buffer ? "," : "", cells->ranks[rank].first[buffer]);
    fprintf(stream, ",%u,%u", buffer_cells(p, rank, BUFFER_INPUT), buffer_cells(p, rank, BUFFER_OUTPUT));
  }
}

/* page/model.js reads these numbers in the same order. NONE is written as -1. */
static void write_step(const scene *c, uint32_t index, FILE *stream) {
  const plan *p = &c->checked->plan;
  const step *s = &p->steps.at[index];
  const bar *b = &c->bars[index];
  fprintf(stream, "%u,%u,%.7g,%.7g,%u,", index, s->lane, b->start, b->end, b->marks);
  fprintf(stream, "%d,%d,%d,", (int)c->simulation->times[index].cause, s->kind, (int)s->counter);
  fprintf(stream, "%d,%d,%d,%d,", (int)s->place.line, (int)s->place.lane, (int)s->place.step, (int)s->place.inner);

  /* A move on a link that does not pair up has no cells, and its operands have no place. */
  if (!s->cells) {
    fputs("0,0,0", stream);
    return;
  }
  fprintf(stream, "%u,%u,%u", s->cells, s->sources, s->destinations);
  for (uint32_t i = 0; i < step_operand_count(s); i++) {
    const operand *o = step_operand(p, s, i);
    fprintf(stream, ",%u,%d,%u", o->rank, o->buffer, o->cell);
  }
}

/* The steps stand in an order in which they can run. */
static void write_steps(const scene *c, FILE *stream) {
  fputs("],\n\"steps\":[", stream);
  for (uint32_t i = 0; i < c->checked->plan.steps.count; i++) {
    if (i) fputs(",\n", stream);
    write_step(c, c->checked->order[i], stream);
  }

  fputs("],\n\"needs\":[", stream);
  VECTOR_EACH (n, c->simulation->needs.list)
    fprintf(stream, "%s%u,%u", n > c->simulation->needs.list.at ? "," : "", n->from, n->to);
  fputs("]}", stream);
}

status draw_page(const scene *c, FILE *stream) {
  const plan *p = &c->checked->plan;
  arena work = {0};
  cell_map cells;
  status result = cell_map_build(&work, p, p->serves[OUT_OF_PLACE] ? OUT_OF_PLACE : IN_PLACE, &cells);
  if (result == OK) {
    fprintf(stream, "%s<script type=\"application/json\" id=\"plan\">", page_markup);
    write_facts(c, stream);
    write_diagnostics(c, stream);
    write_buffers(p, &cells, stream);
    write_steps(c, stream);
    fprintf(stream, "</script>\n<script>\n%s</script>\n", page_script);
  }
  arena_free(&work);
  return result;
}
