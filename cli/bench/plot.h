/* A plot of some quantity against the size of a call, with both axes logarithmic. */
#ifndef WEFT_CLI_BENCH_PLOT_H
#define WEFT_CLI_BENCH_PLOT_H

#include <stdio.h>

#include "support/arena.h"
#include "support/phrase.h"

typedef struct {
  phrase series; /* its name in the legend */
  uint64_t size;
  double value; /* above 0 */
  phrase note;  /* shown when the pointer is on it */
} plot_point;

/* A zeroed plot is empty. Free its arena. */
typedef struct {
  arena memory;
  phrase title, quantity;
  bool joins_points;         /* of a series, by a line */
  VECTOR(plot_point) points; /* by size */
  VECTOR(phrase) series;     /* in the order of their first points */
} plot;

status plot_add(plot *self, plot_point point);
/* The plot must have a point. */
void plot_write_svg(const plot *self, FILE *stream);

#endif
