/* The page's timeline as a still picture. All shapes of one colour are one path, which keeps a large plan light. */
#include <math.h>

#include "compiler-tools/draw/draw.h"

/* The picture's width and margins, in pixels. */
enum { WIDTH = 1200, LEFT = 70, RIGHT = 20, TOP = 76, BOTTOM = 34 };
/* Rows share the usual height, within their bounds. They get thinner still if the picture would pass its greatest. */
enum { USUAL_HEIGHT = 600, MAX_HEIGHT = 4000, MIN_ROW_HEIGHT = 8, MAX_ROW_HEIGHT = 32 };
enum { FONT_SIZE = 12, TEXT_LEFT = 6, LEGEND_TEXT_LEFT = 20, LEGEND_PITCH = 120, AXIS_TEXT_DROP = 18 };
enum { MIN_BAR_WIDTH = 1, MIN_FAULT_WIDTH = 3, MAX_ARROW_HEAD = 6, MAX_ARROWS = 20000 };
static const double BAR_GAP = 0.5;                   /* in pixels */
static const double BAR_TOP = 0.2, BAR_HEIGHT = 0.6; /* as shares of a row */
static const double BARB_ANGLE = 0.4;                /* of an arrow's head, in radians */

enum { COPY, SUM, CONTROL, STUCK, CRITICAL, WARNING, FAULT, COLOURS };

static const struct {
  const char *name, *colour;
} colours[COLOURS] = {
    [COPY] = {"copy", "#6f9fd8"},
    [SUM] = {"sum", "#3f9d7a"},
    [CONTROL] = {"signal or wait", "#8a8f98"},
    [STUCK] = {"never runs", "#d5d7db"},
    [CRITICAL] = {"critical path", "#f08c00"},
    [WARNING] = {"warning", "#a561d9"},
    [FAULT] = {"fault", "#e02424"},
};

typedef struct {
  const scene *scene;
  const plan *plan;
  double row_height;
  double scale; /* pixels to a microsecond */
  FILE *stream;
} painter;

static double x_of(const painter *d, double time) { return LEFT + time * d->scale; }
static double y_of(const painter *d, uint32_t index) {
  return TOP + d->scene->rows[d->plan->steps.at[index].lane] * d->row_height;
}

static int colour_of(const step *s, uint32_t marks) {
  if (marks & MARK_FAULT) return FAULT;
  if (marks & MARK_WARNING) return WARNING;
  if (marks & MARK_STUCK) return STUCK;
  if (marks & MARK_CRITICAL) return CRITICAL;
  if (s->kind != STEP_MOVE) return CONTROL;
  return s->sources > 1 ? SUM : COPY;
}

static void paint_bars(const painter *d, int colour) {
  fprintf(d->stream, "<path fill=\"%s\" d=\"", colours[colour].colour);
  for (uint32_t i = 0; i < d->plan->steps.count; i++) {
    const bar *b = &d->scene->bars[i];
    double width = fmax((b->end - b->start) * d->scale - BAR_GAP, colour == FAULT ? MIN_FAULT_WIDTH : MIN_BAR_WIDTH);
    if (colour_of(&d->plan->steps.at[i], b->marks) == colour)
      fprintf(d->stream, "M%.1f %.1fh%.1fv%.2fh-%.1fz", x_of(d, b->start), y_of(d, i) + d->row_height * BAR_TOP, width,
              d->row_height * BAR_HEIGHT, width);
  }
  fputs("\"/>\n", d->stream);
}

/* Draws a line from the end of one step to the start of another, with two barbs at its head. */
static void paint_arrow(const painter *d, const need *n) {
  double x = x_of(d, d->scene->bars[n->from].end), y = y_of(d, n->from) + d->row_height / 2;
  double dx = x_of(d, d->scene->bars[n->to].start) - x, dy = y_of(d, n->to) - y_of(d, n->from);
  double angle = atan2(dy, dx), head = fmin(MAX_ARROW_HEAD, d->row_height);
  fprintf(d->stream, "M%.1f %.1fl%.1f %.1f", x, y, dx, dy);
  fprintf(d->stream, "l%.1f %.1f", -head * cos(angle - BARB_ANGLE), -head * sin(angle - BARB_ANGLE));
  fprintf(d->stream, "M%.1f %.1fl%.1f %.1f", x + dx, y + dy, -head * cos(angle + BARB_ANGLE),
          -head * sin(angle + BARB_ANGLE));
}

/* Draws the needs on the critical path, or else all others that cross between ranks. */
static void paint_arrows(const painter *d, bool critical) {
  const simulation *s = d->scene->simulation;
  if (!critical && s->needs.list.count > MAX_ARROWS) return;

  fprintf(d->stream, "<path fill=\"none\" stroke=\"%s\" stroke-opacity=\"%s\" d=\"",
          critical ? colours[CRITICAL].colour : "#334", critical ? "1" : ".35");
  VECTOR_EACH (n, s->needs.list) {
    bool on_path = d->scene->bars[n->to].marks & MARK_CRITICAL && s->times[n->to].cause == n->from;
    bool crosses = step_rank(d->plan, &d->plan->steps.at[n->from]) != step_rank(d->plan, &d->plan->steps.at[n->to]);
    if (critical ? on_path : !on_path && crosses) paint_arrow(d, n);
  }
  fputs("\"/>\n", d->stream);
}

/* Shades every other rank, and labels those whose label would not overlap the last. */
static void paint_ranks(const painter *d, uint32_t *lane_counts) {
  VECTOR_EACH (l, d->plan->lanes) lane_counts[l->rank]++;

  double label_at = 0;
  uint32_t row = 0;
  for (uint32_t rank = 0; rank < d->plan->ranks; rank++) {
    double y = TOP + row * d->row_height, height = lane_counts[rank] * d->row_height;
    row += lane_counts[rank];
    if (rank % 2 == 0)
      fprintf(d->stream, "<rect y=\"%.1f\" width=\"%d\" height=\"%.1f\" fill=\"#f1f3f6\"/>\n", y, WIDTH, height);
    if (!lane_counts[rank] || y + height / 2 < label_at + FONT_SIZE) continue;

    label_at = y + height / 2;
    double baseline = label_at + FONT_SIZE / 3.0;
    fprintf(d->stream, "<text x=\"%d\" y=\"%.1f\">rank %u</text>\n", TEXT_LEFT, baseline, rank);
  }
}

/* A round time, which is 1, 2 or 5 times a power of ten, of which about four to ten fit the timeline. */
static double tick_for(double end) {
  double tick = pow(10, floor(log10(end / 2)));
  if (end / tick > 10) return tick * 2;
  return end / tick < 4 ? tick / 2 : tick;
}

static void paint_axis(const painter *d, double bottom) {
  double tick = tick_for(d->scene->end);
  for (int k = 0; k * tick <= d->scene->end; k++) {
    double x = x_of(d, k * tick);
    fprintf(d->stream, "<path d=\"M%.1f %dV%.1f\" stroke=\"#dde\"/>", x, TOP, bottom);
    fprintf(d->stream, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"middle\">%g µs</text>\n", x, bottom + AXIS_TEXT_DROP,
            k * tick);
  }
}

static void paint_heading(const painter *d) {
  const scene *c = d->scene;
  fprintf(d->stream, "<text x=\"%d\" y=\"22\" font-size=\"16\" font-weight=\"bold\">", TEXT_LEFT);
  write_escaped(*d->plan->name ? d->plan->name : c->checked->file, false, d->stream);
  fprintf(d->stream, "</text>\n<text x=\"%d\" y=\"42\">%s; %s; %s on ", TEXT_LEFT, plan_summary(d->plan).text,
          check_verdict(c->checked).text, bytes_text(c->size).text);
  write_escaped(c->simulation->topology->name, false, d->stream);
  fputs("</text>\n", d->stream);

  for (int colour = 0; colour < COLOURS; colour++)
    fprintf(d->stream,
            "<rect x=\"%d\" y=\"54\" width=\"10\" height=\"10\" fill=\"%s\"/><text x=\"%d\" y=\"63\">%s</text>\n",
            TEXT_LEFT + LEGEND_PITCH * colour, colours[colour].colour, LEGEND_TEXT_LEFT + LEGEND_PITCH * colour,
            colours[colour].name);
}

static double row_height_for(double lanes) {
  double least = fmin(MIN_ROW_HEIGHT, MAX_HEIGHT / lanes);
  return fmin(MAX_ROW_HEIGHT, fmax(least, USUAL_HEIGHT / lanes));
}

status draw_svg(const scene *c, FILE *stream) {
  const plan *p = &c->checked->plan;
  arena work = {0};
  uint32_t *lane_counts;
  painter d = {.scene = c,
               .plan = p,
               .row_height = row_height_for(p->lanes.count),
               .scale = (WIDTH - LEFT - RIGHT) / c->end,
               .stream = stream};
  double bottom = TOP + d.row_height * p->lanes.count;
  TRY(ARENA_NEW(&work, lane_counts, p->ranks));

  fprintf(
      stream,
      "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 %d %.0f\" font-family=\"sans-serif\" font-size=\"%d\">\n"
      "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
      WIDTH, bottom + BOTTOM, FONT_SIZE);
  paint_ranks(&d, lane_counts);
  paint_axis(&d, bottom);
  paint_heading(&d);
  for (int colour = 0; colour < COLOURS; colour++) paint_bars(&d, colour);
  paint_arrows(&d, false);
  paint_arrows(&d, true);
  fputs("</svg>\n", stream);

  arena_free(&work);
  return OK;
}
