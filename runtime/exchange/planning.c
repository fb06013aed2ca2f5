/* Makes an exchange. The ranks check their indices together, and tell each other which rows they want. */
#include <inttypes.h>

#include "runtime/exchange/row_table.h"

/* What each rank tells all others after a step that can fail on one alone. Its layout is part of the wire format. */
typedef struct {
  uint64_t x_rows;
  uint32_t status;
  char message[196];
} rank_outcome;

static status read_options(const weft_exchange_options *given, weft_exchange_options *options) {
  TRY(struct_read("weft_exchange_options", given, options, sizeof *options));
  uint64_t rows = max_u64(options->count, options->own_rows);
  if (rows > MAX_EXCHANGE_ROWS)
    return FAIL(ERROR_LIMIT, "%" PRIu64 " rows pass the limit of %d", rows, MAX_EXCHANGE_ROWS);
  if (options->count && (!options->ranks || !options->rows)) return FAIL(ERROR_ARGUMENT, "the indices are NULL");
  return OK;
}

static status check_indices(const weft_exchange_options *options, const rank_outcome *all, uint32_t ranks) {
  for (size_t i = 0; i < options->count; i++) {
    int64_t rank = options->ranks[i];
    int64_t row = options->rows[i];
    if ((uint64_t)rank >= ranks)
      return FAIL(ERROR_ARGUMENT, "index %zu names rank %" PRId64 ", but there are %u", i, rank, ranks);
    if ((uint64_t)row >= all[rank].x_rows)
      return FAIL(ERROR_ARGUMENT, "index %zu names row %" PRId64 " of rank %" PRId64 ", which has %" PRIu64, i, row,
                  rank, all[rank].x_rows);
  }
  return OK;
}

/* All ranks fail if any has, so that none is left waiting for the others. */
static status share_outcome(const weft_exchange *exchange, status own_status, rank_outcome *all) {
  rank_outcome own = {.x_rows = exchange->x_rows, .status = own_status};
  if (own_status != OK) snprintf(own.message, sizeof own.message, "%s", error_message());
  TRY(comm_allgather(exchange->comm, &own, all, sizeof own));

  for (uint32_t rank = 0; rank < comm_ranks(exchange->comm); rank++)
    if (all[rank].status != OK)
      return FAIL((status)min_u32(all[rank].status, ERROR_PEER), "on rank %u, %.*s", rank, (int)sizeof own.message - 1,
                  all[rank].message);
  return OK;
}

/* Runs an uneven all-to-all whose buffers are host memory, by way of the device. */
static status alltoallv_on_host(weft_exchange *exchange, const weft_call *on_host, size_t input_bytes,
                                size_t output_bytes, void *stream) {
  device *own = comm_device(exchange->comm);
  weft_call call = *on_host;
  void *input;
  TRY(device_heap_take(&exchange->heap, input_bytes, &input));
  TRY(device_heap_take(&exchange->heap, output_bytes, &call.output));
  call.input = input;

  TRY(own->backend->copy(own, input, on_host->input, input_bytes, stream));
  TRY((status)weft_run(exchange->comm, &call, stream));

  /* A copy to pageable memory that waited for the call would hold up the driver for the other ranks of the process. */
  TRY(own->backend->stream_synchronize(own, stream));
  TRY(own->backend->copy(own, on_host->output, call.output, output_bytes, stream));
  TRY(own->backend->stream_synchronize(own, stream));
  return comm_check(exchange->comm);
}

/* Tells each peer how many of its rows this rank wants, and learns the same of each. */
static status swap_counts(row_table *table, size_t **offered_counts, void *stream) {
  size_t *ones;
  TRY(ARENA_NEW(&table->memory, *offered_counts, table->ranks));
  TRY(ARENA_NEW(&table->memory, ones, table->ranks));
  for (uint32_t rank = 0; rank < table->ranks; rank++) ones[rank] = 1;

  weft_call call = {.size = sizeof call,
                    .input = table->wanted_counts,
                    .output = *offered_counts,
                    .type = WEFT_U64,
                    .collective = WEFT_ALLTOALLV,
                    .input_counts = ones,
                    .output_counts = ones};
  size_t size = table->ranks * sizeof(size_t);
  return alltoallv_on_host(table->exchange, &call, size, size, stream);
}

/* Then it tells them which rows those are. */
static status swap_rows(row_table *table, const size_t *offered_counts, uint32_t **offered, void *stream) {
  size_t total = 0;
  for (uint32_t rank = 0; rank < table->ranks; rank++) total += offered_counts[rank];
  TRY(ARENA_NEW(&table->memory, *offered, total));

  weft_call call = {.size = sizeof call,
                    .input = table->wanted.at,
                    .output = *offered,
                    .type = WEFT_U32,
                    .collective = WEFT_ALLTOALLV,
                    .input_counts = table->wanted_counts,
                    .output_counts = offered_counts};
  return alltoallv_on_host(table->exchange, &call, table->wanted.count * sizeof(uint32_t), total * sizeof(uint32_t),
                           stream);
}

static status list_own_rows(row_table *table, const weft_exchange_options *options, const rank_outcome *all) {
  weft_exchange *exchange = table->exchange;
  TRY(check_indices(options, all, table->ranks));

  TRY(ARENA_NEW(&exchange->memory, exchange->taken, table->ranks));
  TRY(ARENA_NEW(&exchange->memory, exchange->given, table->ranks));
  TRY(ARENA_NEW(&exchange->memory, exchange->first_staged, table->ranks));
  TRY(ARENA_NEW(&exchange->memory, exchange->transfers, (size_t)2 * table->ranks));
  return row_table_add_taken(table, options);
}

static status complete_and_upload(row_table *table, void *stream) {
  size_t *offered_counts;
  uint32_t *offered;
  TRY(swap_counts(table, &offered_counts, stream));
  TRY(swap_rows(table, offered_counts, &offered, stream));
  TRY(row_table_add_given(table, offered, offered_counts));

  weft_exchange *exchange = table->exchange;
  device *own = comm_device(exchange->comm);
  size_t size = table->links.count * sizeof(row_link);
  void *on_device;
  TRY(device_heap_take(&exchange->heap, size, &on_device));
  exchange->table = on_device;
  TRY(own->backend->copy(own, on_device, table->links.at, size, stream));
  return own->backend->stream_synchronize(own, stream);
}

static status check_can_plan(weft_comm *comm, void *stream) {
  TRY(comm_check(comm));
  TRY(comm_check_stream(comm, stream));
  device *own = comm_device(comm);
  if (!own->backend->is_capturing(own, stream)) return OK;
  return FAIL(ERROR_ARGUMENT, "an exchange cannot be planned while its stream captures");
}

static status plan_exchange(row_table *table, const weft_exchange_options *given, void *stream) {
  weft_exchange *exchange = table->exchange;
  rank_outcome *all;
  TRY(check_can_plan(exchange->comm, stream));
  TRY(ARENA_NEW(&table->memory, all, table->ranks));

  /* The first round also tells every rank how many rows the others own, against which it checks its indices. */
  weft_exchange_options options;
  status read = read_options(given, &options);
  exchange->x_rows = options.own_rows;
  exchange->y_rows = options.count;
  TRY(share_outcome(exchange, read, all));
  status listed = list_own_rows(table, &options, all);
  TRY(share_outcome(exchange, listed, all));

  /* The rest makes calls, in which the peers of a rank that fails would be left waiting. */
  status result = complete_and_upload(table, stream);
  return result == OK ? OK : comm_break(exchange->comm, result);
}

static status create(weft_comm *comm, const weft_exchange_options *options, void *stream, weft_exchange **exchange) {
  enum { PAGE_BYTES = 1 << 20 };
  REQUIRE(exchange);
  *exchange = NULL;
  REQUIRE(comm);
  REQUIRE(options);

  weft_exchange *made = malloc(sizeof *made);
  if (!made) return FAIL(ERROR_MEMORY, "out of memory for an exchange");
  *made = (weft_exchange){.comm = comm, .heap = {.device = comm_device(comm), .page_bytes = PAGE_BYTES}};

  row_table table = {.exchange = made, .rank = comm_rank(comm), .ranks = comm_ranks(comm)};
  status result = plan_exchange(&table, options, stream);
  arena_free(&table.memory);
  if (result == OK)
    *exchange = made;
  else
    weft_exchange_destroy(made);
  return result;
}

weft_status weft_exchange_create(weft_comm *comm, const weft_exchange_options *options, void *stream,
                                 weft_exchange **exchange) {
  return to_public(create(comm, options, stream, exchange));
}

void weft_exchange_destroy(weft_exchange *exchange) {
  if (!exchange) return;
  device_heap_free(&exchange->heap);
  arena_free(&exchange->memory);
  free(exchange);
}
