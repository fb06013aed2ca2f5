/* The page's timeline as a still picture. All shapes of one colour are one path, which keeps a large plan light. */
#include <math.h>

#include "compiler-tools/draw/draw.h"

enum { WIDTH = 1200, LEFT = 70, RIGHT = 20, TOP = 76, BOTTOM = 34, MAX_HEIGHT = 4000, MAX_ARROWS = 20000 };
enum { COPY, SUM, CONTROL, STUCK, CRITICAL, WARNING, FAULT, COLOURS };

static const struct {
  const char *name, *colour;
} colours[COLOURS] = {{"copy", "#6f9fd8"},       {"sum", "#3f9d7a"},           {"signal or wait", "#8a8f98"},
                      {"never runs", "#d5d7db"}, {"critical path", "#f08c00"}, {"warning", "#a561d9"},
                      {"fault", "#e02424"}};

typedef struct {
  const scene *scene;
  const plan *plan;
  double row_height, scale;
  FILE *stream;
} painter;

static double x_of(const painter *d, double time) { return LEFT + time * d->scale; }
static double y_of(const painter *d, uint32_t index) {
  return TOP + d->scene->rows[d->plan->steps.at[index].lane] * d->row_height;
}

static int colour_of(const step *s, uint32_t marks) {
  if (marks & (MARK_FAULT | MARK_WARNING)) return marks & MARK_FAULT ? FAULT : WARNING;
  if (marks) return marks & MARK_STUCK ? STUCK : CRITICAL;
  return s->kind != STEP_MOVE ? CONTROL : s->sources > 1 ? SUM : COPY;
}

static void paint_bars(const painter *d, int colour) {
  fprintf(d->stream, "<path fill=\"%s\" d=\"", colours[colour].colour);
  for (uint32_t i = 0; i < d->plan->steps.count; i++) {
    const bar *b = &d->scene->bars[i];
    double width = fmax((b->end - b->start) * d->scale - 0.5, colour == FAULT ? 3 : 1);
    if (colour_of(&d->plan->steps.at[i], b->marks) == colour)
      fprintf(d->stream, "M%.1f %.1fh%.1fv%.2fh-%.1fz", x_of(d, b->start), y_of(d, i) + d->row_height * 0.2, width,
              d->row_height * 0.6, width);
  }
  fputs("\"/>\n", d->stream);
}

static void paint_arrows(const painter *d, bool critical) {
  const simulation *s = d->scene->simulation;
  if (!critical && s->needs.list.count > MAX_ARROWS) return;
  fprintf(d->stream, "<path fill=\"none\" stroke=\"%s\" stroke-opacity=\"%s\" d=\"",
          critical ? colours[CRITICAL].colour : "#334", critical ? "1" : ".35");
  VECTOR_EACH (n, s->needs.list) {
    bool on_path = d->scene->bars[n->to].marks & MARK_CRITICAL && s->times[n->to].cause == n->from;
    if (on_path != critical ||
        (!critical && step_rank(d->plan, &d->plan->steps.at[n->from]) == step_rank(d->plan, &d->plan->steps.at[n->to])))
      continue;
    double x = x_of(d, d->scene->bars[n->from].end), y = y_of(d, n->from) + d->row_height / 2;
    double dx = x_of(d, d->scene->bars[n->to].start) - x, dy = y_of(d, n->to) - y_of(d, n->from), angle = atan2(dy, dx),
           head = fmin(6, d->row_height);
    fprintf(d->stream, "M%.1f %.1fl%.1f %.1fl%.1f %.1fM%.1f %.1fl%.1f %.1f", x, y, dx, dy, -head * cos(angle - 0.4),
            -head * sin(angle - 0.4), x + dx, y + dy, -head * cos(angle + 0.4), -head * sin(angle + 0.4));
  }
  fputs("\"/>\n", d->stream);
}

static void paint_ranks(const painter *d, uint32_t *lane_counts) {
  double label_at = 0;
  VECTOR_EACH (l, d->plan->lanes) lane_counts[l->rank]++;
  for (uint32_t rank = 0, row = 0; rank < d->plan->ranks; row += lane_counts[rank++]) {
    double y = TOP + row * d->row_height, height = lane_counts[rank] * d->row_height;
    if (rank % 2 == 0)
      fprintf(d->stream, "<rect y=\"%.1f\" width=\"%d\" height=\"%.1f\" fill=\"#f1f3f6\"/>\n", y, WIDTH, height);
    if (!lane_counts[rank] || y + height / 2 < label_at + 12) continue;
    label_at = y + height / 2;
    fprintf(d->stream, "<text x=\"6\" y=\"%.1f\">rank %u</text>\n", label_at + 4, rank);
  }
}

static void paint_frame(const painter *d, double bottom) {
  const scene *c = d->scene;
  double tick = pow(10, floor(log10(c->end / 2)));
  tick *= c->end / tick > 10 ? 2 : c->end / tick < 4 ? 0.5 : 1;
  for (int k = 0; k * tick <= c->end; k++)
    fprintf(
        d->stream,
        "<path d=\"M%.1f %dV%.1f\" stroke=\"#dde\"/><text x=\"%.1f\" y=\"%.1f\" text-anchor=\"middle\">%g µs</text>\n",
        x_of(d, k * tick), TOP, bottom, x_of(d, k * tick), bottom + 18, k * tick);
  fputs("<text x=\"6\" y=\"22\" font-size=\"16\" font-weight=\"bold\">", d->stream);
  write_escaped(*d->plan->name ? d->plan->name : c->checked->file, false, d->stream);
  fprintf(d->stream, "</text>\n<text x=\"6\" y=\"42\">%s; %s; %s on ", plan_summary(d->plan).text,
          check_verdict(c->checked).text, bytes_text(c->size).text);
  write_escaped(c->simulation->topology->name, false, d->stream);
  fputs("</text>\n", d->stream);
  for (int colour = 0; colour < COLOURS; colour++)
    fprintf(d->stream,
            "<rect x=\"%d\" y=\"54\" width=\"10\" height=\"10\" fill=\"%s\"/><text x=\"%d\" y=\"63\">%s</text>\n",
            6 + 120 * colour, colours[colour].colour, 20 + 120 * colour, colours[colour].name);
}

status draw_svg(const scene *c, FILE *stream) {
  const plan *p = &c->checked->plan;
  arena work = {0};
  uint32_t *lane_counts;
  painter d = {c, p, fmin(32, fmax(fmin(8, (double)MAX_HEIGHT / p->lanes.count), 600.0 / p->lanes.count)),
               (WIDTH - LEFT - RIGHT) / c->end, stream};
  double bottom = TOP + d.row_height * p->lanes.count;
  TRY(ARENA_NEW(&work, lane_counts, p->ranks));
  fprintf(
      stream,
      "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 %d %.0f\" font-family=\"sans-serif\" font-size=\"12\">\n"
      "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
      WIDTH, bottom + BOTTOM);
  paint_ranks(&d, lane_counts);
  paint_frame(&d, bottom);
  for (int colour = 0; colour < COLOURS; colour++) paint_bars(&d, colour);
  paint_arrows(&d, false);
  paint_arrows(&d, true);
  fputs("</svg>\n", stream);
  arena_free(&work);
  return OK;
}
