/* The indexed exchange and its transpose, against plain loops. Every rank can work out any other's indices and rows. */
#include <string.h>

#include "runtime/exchange/exchange.h"
#include "tests/support/suite.h"

typedef struct {
  uint64_t seed;
  uint32_t rows, wanted; /* of rank 0; others have more or none */
  uint32_t width, shift;
  weft_type type;
  bool skewed, captured;
} layout;

static size_t rows_of(const layout *l, uint32_t rank) { return l->rows + 3 * (size_t)rank; }
static size_t wanted_of(const layout *l, uint32_t rank) { return l->skewed && rank == 1 ? 0 : l->wanted + rank; }

static void index_of(const layout *l, uint32_t ranks, uint32_t rank, size_t i, int64_t *owner, int64_t *row) {
  uint64_t random = scramble(hash_next(hash_next(l->seed, rank), i));
  *owner = l->skewed && random % 4 ? 0 : (int64_t)(random / 4 % ranks);
  *row = (int64_t)(random / 4096 % (l->skewed && random % 3 == 0 ? 1 : rows_of(l, (uint32_t)*owner)));
}

/* Fractions make a sum depend on its order. */
static void fill_row(const layout *l, uint32_t rank, size_t row, char *to) {
  for (uint32_t k = 0; k < l->width; k++) {
    uint64_t random = scramble(hash_next(hash_next(rank, row), k));
    types[l->type].precision ? store_real(l->type, to, k, (double)(random % 2001) / 1000 - 1)
                             : store_integer(l->type, to, k, random);
  }
}

static void add_row(const layout *l, char *sum, const char *row, bool *begun) {
  for (uint32_t k = 0; *begun && k < l->width; k++)
    types[l->type].precision
        ? store_real(l->type, sum, k, load_real(l->type, sum, k) + load_real(l->type, row, k))
        : store_integer(l->type, sum, k, load_integer(l->type, sum, k) + load_integer(l->type, row, k));
  if (!*begun) memcpy(sum, row, (size_t)l->width * types[l->type].size);
  *begun = true;
}

static status transpose_plainly(const layout *l, const job_rank *self, arena *memory, char *sums) {
  size_t rows = rows_of(l, self->rank), bytes = (size_t)l->width * types[l->type].size;
  bool *begun, *part_begun;
  char *part, *row;
  TRY(ARENA_NEW(memory, begun, rows));
  TRY(ARENA_NEW(memory, row, bytes));
  for (uint32_t turn = 0; turn < self->job->ranks; turn++) {
    uint32_t rank = turn == 0 ? self->rank : turn - (turn <= self->rank);
    TRY(ARENA_NEW(memory, part, rows * bytes));
    TRY(ARENA_NEW(memory, part_begun, rows));
    for (size_t i = 0; i < wanted_of(l, rank); i++) {
      int64_t owner, index;
      index_of(l, self->job->ranks, rank, i, &owner, &index);
      if (owner == self->rank) fill_row(l, rank, i, row), add_row(l, part + index * bytes, row, &part_begun[index]);
    }
    for (size_t index = 0; index < rows; index++)
      if (part_begun[index]) add_row(l, sums + index * bytes, part + index * bytes, &begun[index]);
  }
  return OK;
}

static status launch_call(job_rank *self, const layout *l, weft_exchange *e, const weft_exchange_call *call) {
  device *d = self->device;
  void *graph;
  if (!l->captured || !on_gpu()) return (status)weft_exchange_run(e, call, self->stream);
  TRY(d->backend->capture_begin(d, self->stream));
  TRY((status)weft_exchange_run(e, call, self->stream));
  TRY(d->backend->capture_end(d, self->stream, &graph));
  for (int replay = 0; replay < 2; replay++) TRY(d->backend->graph_launch(d, graph, self->stream));
  TRY(job_finish_calls(self));
  d->backend->graph_destroy(d, graph);
  return OK;
}

/* The output starts as garbage, and a guard follows it. */
static status run_and_compare(job_rank *self, const layout *l, weft_exchange *e, bool transposed, char *host,
                              const char *expected) {
  size_t bytes = (size_t)l->width * types[l->type].size, counts[] = {rows_of(l, self->rank), wanted_of(l, self->rank)};
  size_t input = (size_t)l->shift * types[l->type].size, output = self->size / 2,
         end = output + counts[!transposed] * bytes;
  memset(host, 0x5a, self->size);
  for (size_t row = 0; row < counts[transposed]; row++) fill_row(l, self->rank, row, host + input + row * bytes);
  TRY(copy_and_wait(self, self->memory, host, self->size));
  TRY(launch_call(self, l, e,
                  &(weft_exchange_call){sizeof(weft_exchange_call), self->memory + input, self->memory + output,
                                        l->width, l->type, transposed}));
  TRY(copy_and_wait(self, host, self->memory, self->size));
  REQUIRE_THAT(memcmp(host + output, expected, end - output) == 0);
  REQUIRE_THAT(host[output - 1] == 0x5a && host[end] == 0x5a);
  return OK;
}

static status plan_and_run(job_rank *self, const layout *l, arena *memory, weft_exchange **e) {
  size_t count = wanted_of(l, self->rank), bytes = (size_t)l->width * types[l->type].size;
  int64_t *owners, *rows;
  char *host, *gathered, *sums;
  TRY(ARENA_NEW(memory, owners, count));
  TRY(ARENA_NEW(memory, rows, count));
  TRY(ARENA_NEW(memory, host, self->size));
  TRY(ARENA_NEW(memory, gathered, count * bytes));
  TRY(ARENA_NEW(memory, sums, rows_of(l, self->rank) * bytes));
  for (size_t i = 0; i < count; i++) {
    index_of(l, self->job->ranks, self->rank, i, &owners[i], &rows[i]);
    fill_row(l, (uint32_t)owners[i], (size_t)rows[i], gathered + i * bytes);
  }
  TRY(transpose_plainly(l, self, memory, sums));
  weft_exchange_options options = {sizeof options, rows_of(l, self->rank), count, owners, rows};
  TRY((status)weft_exchange_create(self->comm, &options, self->stream, e));
  TRY(run_and_compare(self, l, *e, false, host, gathered));
  TRY(run_and_compare(self, l, *e, true, host, sums));
  return job_meet(self);
}

static status try_layout(job_rank *self, void *context) {
  arena memory = {0};
  weft_exchange *e = NULL;
  status result = plan_and_run(self, context, &memory, &e);
  weft_exchange_destroy(e);
  arena_free(&memory);
  return result;
}

static void run_layout(job *j, layout l) {
  EXPECT_OK(
      job_reserve(j, round_up(2 * ((size_t)max_u32(l.rows, l.wanted) + 64) * l.width * types[l.type].size + 512, 512)));
  if (job_each(j, try_layout, &l) != OK)
    fail_msg("%u ranks, rows of %u x %s: %s", j->ranks, l.width, type_names[l.type], error_message());
}

static void every_type_width_and_alignment_gives_the_bits_of_a_plain_loop(void **state) {
  (void)state;
  static const uint32_t widths[] = {1, 3, 16, 34, 128};
  job *j = start_job(4, (weft_comm_options){.blocks = 3});
  for (uint32_t k = 0; k < 2 * ELEMENT_TYPES; k++)
    run_layout(j, (layout){k, 1 + k * 7, 200, widths[k % COUNT_OF(widths)], k % 7 == 0, k % ELEMENT_TYPES,
                           k >= ELEMENT_TYPES, k % 4 == 0});
}

static void rows_may_straddle_slices_and_strands(void **state) {
  (void)state;
  job *j = start_job(4, (weft_comm_options){.scratch_bytes = 64 << 10, .blocks = 2});
  run_layout(j, (layout){1, 40, 30, 1501, 0, WEFT_F32, false, false});
  run_layout(j, (layout){2, 900, 700, 12, 0, WEFT_F32, true, false});
  run_layout(start_job(4, (weft_comm_options){.blocks = 4}), (layout){3, 5000, 6000, 100, 0, WEFT_F32, false, true});
}

static void any_number_of_ranks_may_exchange(void **state) {
  (void)state;
  for (uint32_t ranks = 1; ranks <= min_u64(17, test_setting("RANKS", NONE)); ranks += ranks < 3 ? 1 : 7)
    run_layout(start_job(ranks, (weft_comm_options){0}),
               (layout){ranks, 5, ranks % 2 * 50, 8, 0, WEFT_BF16, true, false});
}

static status want_one_row_often(job_rank *self, void *context) {
  static const int64_t zeros[1000];
  weft_exchange *e;
  (void)context;
  TRY((status)weft_exchange_create(
      self->comm, &(weft_exchange_options){sizeof(weft_exchange_options), 1, 1000, zeros, zeros}, self->stream, &e));
  TRY((status)weft_exchange_run(
      e, &(weft_exchange_call){sizeof(weft_exchange_call), self->memory, self->memory + 64, 4, WEFT_F32, 0},
      self->stream));
  const launch_builder *b = &self->comm->enqueuer.builder;
  REQUIRE_THAT(b->p2p_ops.count == (self->rank ? 1 : 3));
  VECTOR_EACH (t, b->p2p_ops) REQUIRE_THAT(t->bytes == 16);
  REQUIRE_THAT(weft_exchange_run(
                   e, &(weft_exchange_call){sizeof(weft_exchange_call), self->memory, self->memory + 8, 4, WEFT_F32, 0},
                   self->stream) == WEFT_ERROR_ARGUMENT);
  TRY(job_finish_calls(self));
  TRY(job_meet(self));
  weft_exchange_destroy(e);
  return OK;
}

static void a_repeated_row_is_sent_once(void **state) {
  (void)state;
  job *j = start_job(4, (weft_comm_options){0});
  EXPECT_OK(job_reserve(j, 1 << 16));
  EXPECT_OK(job_each(j, want_one_row_often, NULL));
}

static status give_bad_indices(job_rank *self, void *context) {
  static const struct {
    int64_t rank, row;
    const char *words;
  } cases[] = {{4, 0, "on rank 2, index 1 names rank 4, but there are 4"},
               {-1, 0, "names rank -1"},
               {1, 11, "on rank 2, index 1 names row 11 of rank 1, which has 11"},
               {0, -1, "names row -1"}};
  (void)context;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    int64_t ranks[] = {1, cases[i].rank}, rows[] = {10, cases[i].row};
    weft_exchange_options options = {sizeof options, 10 + self->rank, self->rank == 2 ? 2 : 1, ranks, rows};
    weft_exchange *e;
    REQUIRE_THAT(weft_exchange_create(self->comm, &options, self->stream, &e) == WEFT_ERROR_ARGUMENT);
    REQUIRE_THAT(!e && strstr(weft_last_error(), cases[i].words));
  }
  return OK;
}

static void a_bad_index_is_an_error_on_every_rank_and_spoils_nothing(void **state) {
  (void)state;
  job *j = start_job(4, (weft_comm_options){0});
  EXPECT_OK(job_each(j, give_bad_indices, NULL));
  run_layout(j, (layout){1, 9, 9, 4, 0, WEFT_F32, false, false});
}

/* Each rank wants row 0 of rank 0, which so stages one row from each of the others. */
static status transpose_ever_wider_rows(job_rank *self, void *context) {
  enum { MAX_WIDTH = 100 };
  static const int64_t zero;
  (void)context;
  weft_exchange *exchange;
  weft_exchange_options options = {.size = sizeof options, .own_rows = 1, .count = 1, .ranks = &zero, .rows = &zero};
  TRY((status)weft_exchange_create(self->comm, &options, self->stream, &exchange));

  uint32_t moves = 0;
  for (size_t width = 1; width <= MAX_WIDTH; width++) {
    const char *staging = exchange->staging;
    weft_exchange_call call = {.size = sizeof call,
                               .input = self->memory,
                               .output = self->memory + MAX_WIDTH * sizeof(float),
                               .width = width,
                               .type = WEFT_F32,
                               .transposed = 1};
    TRY((status)weft_exchange_run(exchange, &call, self->stream));
    REQUIRE_THAT(exchange->staging_bytes >= exchange->staged_rows * width * sizeof(float));
    if (exchange->staging != staging) moves++;
  }
  REQUIRE_THAT(moves == (self->rank == 0 ? 8 : 0)); /* room for widths of 1, 2, 4 and so on to 128 */

  TRY(job_finish_calls(self));
  TRY(job_meet(self));
  weft_exchange_destroy(exchange);
  return OK;
}

static void staging_memory_doubles_as_rows_get_wider(void **state) {
  (void)state;
  job *j = start_job(4, (weft_comm_options){0});
  EXPECT_OK(job_reserve(j, 1 << 16));
  EXPECT_OK(job_each(j, transpose_ever_wider_rows, NULL));
}

TEST_SUITE(exchange) {
  const test_case cases[] = {
      TEST(every_type_width_and_alignment_gives_the_bits_of_a_plain_loop),
      TEST(rows_may_straddle_slices_and_strands),
      TEST(any_number_of_ranks_may_exchange),
      TEST(a_repeated_row_is_sent_once, .group = "indices"),
      TEST(staging_memory_doubles_as_rows_get_wider),
      TEST(a_bad_index_is_an_error_on_every_rank_and_spoils_nothing, .group = "indices"),
  };
  return RUN_CASES(cases);
}
