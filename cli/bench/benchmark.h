/* What the two kinds of benchmark share: that of one call at several sizes, and the sweep of random calls. */
#ifndef WEFT_CLI_BENCH_BENCHMARK_H
#define WEFT_CLI_BENCH_BENCHMARK_H

#include "cli/baselines/baseline.h"
#include "cli/bench/plot.h"
#include "cli/launch_setup.h"
#include "compiler-tools/formats/json_values.h"

typedef struct {
  const arguments *given;
  launch_setup setup;
  uint32_t runs;
  bool as_json;
  FILE *table;              /* gets the lines for people: standard output, unless the plot goes there */
  const baseline *baseline; /* of --against, or NULL */
  phrase baseline_name;
  plot plot;
} benchmark;

/* Each starts the ranks, prints a row for each thing that it times, and fills the plot. The first also prints its
 * table of bandwidths from those points, and the second has none unless it is to be drawn. */
status bench_sizes(benchmark *self);
status bench_sweep(benchmark *self);

/* Loads the library of --against, and has all ranks join it. */
status benchmark_join_baseline(benchmark *self);

/* In GB/s, as nccl-tests defines them. `size` is of a rank's larger buffer. The bus bandwidth is what each rank's link
 * carries in the best algorithm, so it can be held against the link's rate whatever the collective and the ranks. */
typedef struct {
  double algorithm, bus;
} bandwidth;

/* The bus bandwidth over the algorithm's: the share of the larger buffer that a rank's link must carry each way. */
double bus_share(collective kind, uint32_t ranks);
bandwidth bandwidth_of(collective kind, uint32_t ranks, uint64_t size, double us);

/* What was timed. */
typedef struct {
  collective collective;
  weft_type type;
  weft_op op;
  placement where;
  uint64_t size;
} timed_call;

/* The keys that every line of --json has. */
json_t *benchmark_describe(const benchmark *self, const timed_call *call, const char *library, timing taken);

#endif
