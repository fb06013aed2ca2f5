#include "cli/bench/plot.h"

#include <math.h>
#include <string.h>

#include "cli/output.h"
#include "compiler-tools/draw/draw.h"

/* In pixels. The legend stands to the right of the frame. */
enum { WIDTH = 860, HEIGHT = 400, LEFT = 70, RIGHT = 670, TOP = 40, BOTTOM = 350, TEXT_HEIGHT = 18, GAP = 8 };
enum { MAX_TICKS = 12 };

/* These can be told apart with the common kinds of colour blindness. */
static const char *const colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00",
                                      "#56b4e9", "#000000", "#882255", "#999933"};

static bool is_in_series(const plot_point *point, const phrase *series) {
  return strcmp(point->series.text, series->text) == 0;
}

status plot_add(plot *self, plot_point point) {
  TRY(VECTOR_PUSH(&self->memory, self->points, point));
  plot_point *at = &self->points.at[self->points.count - 1];
  for (; at > self->points.at && at[-1].size > point.size; at--) *at = at[-1];
  *at = point;

  VECTOR_EACH (series, self->series)
    if (is_in_series(&point, series)) return OK;
  return VECTOR_PUSH(&self->memory, self->series, point.series);
}

/* It runs from 2 to the power `low` to 2 to the power `high`, and has a tick at every `step` powers. */
typedef struct {
  int low, high, step;
} axis;

static axis axis_around(double least, double most) {
  axis around = {.low = (int)floor(log2(least)), .high = (int)floor(log2(most)) + 1};
  around.step = (int)divide_up((uint64_t)(around.high - around.low), MAX_TICKS);
  return around;
}

static double share_of(axis along, double value) { return (log2(value) - along.low) / (along.high - along.low); }

typedef struct {
  const plot *plot;
  axis sizes, values;
  FILE *stream;
} canvas;

static double x_of(const canvas *page, double size) { return LEFT + (RIGHT - LEFT) * share_of(page->sizes, size); }
static double y_of(const canvas *page, double value) { return BOTTOM - (BOTTOM - TOP) * share_of(page->values, value); }

static void write_text(const canvas *page, double x, double y, const char *attributes, const char *text) {
  fprintf(page->stream, "<text x=\"%.0f\" y=\"%.0f\" %s>", x, y, attributes);
  write_escaped(text, false, page->stream);
  fputs("</text>\n", page->stream);
}

static void write_axes(const canvas *page) {
  const char *centred = "text-anchor=\"middle\"";
  for (int power = page->sizes.low; power <= page->sizes.high; power += page->sizes.step) {
    double x = x_of(page, exp2(power));
    fprintf(page->stream, "<path d=\"M%.0f %dV%d\" stroke=\"#ddd\"/>\n", x, TOP, BOTTOM);
    write_text(page, x, BOTTOM + TEXT_HEIGHT, centred, size_text(UINT64_C(1) << power).text);
  }

  /* The line at 1 is darker, since it parts the wins from the losses in a plot of ratios. */
  for (int power = page->values.low; power <= page->values.high; power += page->values.step) {
    double y = y_of(page, exp2(power));
    fprintf(page->stream, "<path d=\"M%d %.0fH%d\" stroke=\"%s\"/>\n", LEFT, y, RIGHT, power ? "#ddd" : "#888");
    write_text(page, LEFT - GAP, y, "text-anchor=\"end\" dy=\"4\"", phrase_of("%.4g", exp2(power)).text);
  }

  write_text(page, (LEFT + RIGHT) / 2.0, TOP - TEXT_HEIGHT, "text-anchor=\"middle\" font-weight=\"bold\"",
             page->plot->title.text);
  write_text(page, (LEFT + RIGHT) / 2.0, HEIGHT - GAP, centred, "bytes of a rank's larger buffer");
  write_text(page, -(TOP + BOTTOM) / 2.0, TEXT_HEIGHT, "text-anchor=\"middle\" transform=\"rotate(-90)\"",
             page->plot->quantity.text);
}

static void write_line(const canvas *page, const phrase *series, const char *colour) {
  fprintf(page->stream, "<polyline fill=\"none\" stroke=\"%s\" stroke-width=\"2\" points=\"", colour);
  VECTOR_EACH (point, page->plot->points)
    if (is_in_series(point, series))
      fprintf(page->stream, "%.1f,%.1f ", x_of(page, (double)point->size), y_of(page, point->value));
  fputs("\"/>\n", page->stream);
}

static void write_series(const canvas *page, uint32_t index) {
  const phrase *series = &page->plot->series.at[index];
  const char *colour = colours[index % COUNT_OF(colours)];
  fprintf(page->stream, "<g fill=\"%s\">\n", colour);
  write_text(page, RIGHT + 2 * GAP, TOP + (index + 1.0) * TEXT_HEIGHT, "", series->text);
  if (page->plot->joins_points) write_line(page, series, colour);

  VECTOR_EACH (point, page->plot->points) {
    if (!is_in_series(point, series)) continue;
    fprintf(page->stream, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3.5\"><title>", x_of(page, (double)point->size),
            y_of(page, point->value));
    write_escaped(point->note.text, false, page->stream);
    fputs("</title></circle>\n", page->stream);
  }
  fputs("</g>\n", page->stream);
}

void plot_write_svg(const plot *self, FILE *stream) {
  double least = INFINITY, most = 0;
  VECTOR_EACH (point, self->points) {
    least = fmin(least, point->value);
    most = fmax(most, point->value);
  }
  const plot_point *first = self->points.at, *last = first + self->points.count - 1;
  canvas page = {.plot = self,
                 .sizes = axis_around((double)first->size, (double)last->size),
                 .values = axis_around(least, most),
                 .stream = stream};

  fprintf(stream,
          "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 %d %d\" font-family=\"sans-serif\" "
          "font-size=\"12\">\n<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
          WIDTH, HEIGHT);
  write_axes(&page);
  for (uint32_t index = 0; index < self->series.count; index++) write_series(&page, index);
  fputs("</svg>\n", stream);
}
