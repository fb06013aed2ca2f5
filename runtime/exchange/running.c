/* Turns an exchange's calls into launches. The transposed exchange takes two, since its sums need the rows of all
 * peers. */
#include "runtime/exchange/exchange.h"

enum { MAX_ROW_BYTES = 1 << 26 };

static status check_call(const weft_exchange *exchange, const weft_exchange_call *call) {
  TRY(check_type(call->type));
  uint32_t element_bytes = type_bytes(call->type);
  if (call->width > MAX_ROW_BYTES / element_bytes)
    return FAIL(ERROR_LIMIT, "a row may have at most %d bytes", MAX_ROW_BYTES);

  uint64_t x_bytes = exchange->x_rows * call->width * element_bytes;
  uint64_t y_bytes = exchange->y_rows * call->width * element_bytes;
  uint64_t input_bytes = call->transposed ? y_bytes : x_bytes;
  uint64_t output_bytes = call->transposed ? x_bytes : y_bytes;
  uintptr_t input = (uintptr_t)call->input;
  uintptr_t output = (uintptr_t)call->output;

  if ((input_bytes && !input) || (output_bytes && !output))
    return FAIL(ERROR_ARGUMENT, "the input or the output is NULL");
  if (input % element_bytes || output % element_bytes)
    return FAIL(ERROR_ARGUMENT, "the input or the output is not aligned to its %u-byte elements", element_bytes);
  if (input_bytes && output_bytes && input < output + output_bytes && output < input + input_bytes)
    return FAIL(ERROR_ARGUMENT, "the input and output overlap");
  return OK;
}

static uint32_t row_bytes_of(const weft_exchange_call *call) { return (uint32_t)call->width * type_bytes(call->type); }

/* A launch that so far moves only rows within the rank. */
static rows_launch local_move(const weft_exchange *exchange, const weft_exchange_call *call, row_operand from,
                              row_operand to, uint64_t rows) {
  return (rows_launch){.local = {.table = exchange->table,
                                 .from = from,
                                 .to = to,
                                 .bytes = rows * row_bytes_of(call),
                                 .row_bytes = row_bytes_of(call),
                                 .type = call->type},
                       .transfers = exchange->transfers};
}

static void add_transfer(weft_exchange *exchange, rows_launch *next, bool sends, uint32_t peer, const void *buffer,
                         row_list rows) {
  if (!rows.count) return;
  exchange->transfers[next->transfer_count++] =
      (row_transfer){.sends = sends, .peer = peer, .buffer = (char *)buffer, .list = rows.list, .rows = rows.count};
}

static void add_peer(weft_exchange *exchange, const weft_exchange_call *call, uint32_t peer, rows_launch *next) {
  if (!call->transposed) {
    add_transfer(exchange, next, true, peer, call->input, exchange->given[peer]);
    add_transfer(exchange, next, false, peer, call->output, exchange->taken[peer]);
    return;
  }

  /* Sending a chain sends the sum of its rows. The peer's sums arrive one after another, with no list. */
  add_transfer(exchange, next, true, peer, call->input, exchange->taken[peer]);
  row_list staged = {.list = NONE, .count = exchange->given[peer].count};
  if (!staged.count) return;
  char *staging = exchange->staging + (uint64_t)exchange->first_staged[peer] * row_bytes_of(call);
  add_transfer(exchange, next, false, peer, staging, staged);
}

static status run_with_peers(weft_exchange *exchange, const weft_exchange_call *call, rows_launch next, void *stream) {
  uint32_t rank = comm_rank(exchange->comm);
  uint32_t ranks = comm_ranks(exchange->comm);
  for (uint32_t distance = 1; distance < ranks; distance++) add_peer(exchange, call, (rank + distance) % ranks, &next);

  weft_call seen_as = {.size = sizeof seen_as,
                       .input = call->input,
                       .output = call->output,
                       .count = call->width,
                       .type = call->type,
                       .collective = WEFT_ALLTOALLV};
  next.seen_as = &seen_as;
  return comm_run_rows(exchange->comm, &next, stream);
}

static status run_forward(weft_exchange *exchange, const weft_exchange_call *call, void *stream) {
  uint32_t rank = comm_rank(exchange->comm);
  row_operand x = {.rows = (char *)call->input, .list = exchange->given[rank].list};
  row_operand y = {.rows = call->output, .list = exchange->taken[rank].list};
  return run_with_peers(exchange, call, local_move(exchange, call, x, y, exchange->taken[rank].count), stream);
}

/* Staging memory that has become too small is kept, since a graph may use it. Doubling bounds the waste. */
static status reserve_staging(weft_exchange *exchange, size_t size) {
  if (size <= exchange->staging_bytes) return OK;
  size = max_u64(size, 2 * exchange->staging_bytes);
  TRY(device_heap_take(&exchange->heap, size, (void **)&exchange->staging));
  exchange->staging_bytes = size;
  return OK;
}

static status run_transposed(weft_exchange *exchange, const weft_exchange_call *call, void *stream) {
  const row_operand nowhere = {0};
  TRY(reserve_staging(exchange, (size_t)exchange->staged_rows * row_bytes_of(call)));
  TRY(run_with_peers(exchange, call, local_move(exchange, call, nowhere, nowhere, 0), stream));

  row_operand y_and_staged = {.rows = (char *)call->input, .second = exchange->staging, .list = exchange->sums};
  row_operand x = {.rows = call->output, .list = NONE};
  rows_launch sums = local_move(exchange, call, y_and_staged, x, exchange->x_rows);
  return comm_run_rows(exchange->comm, &sums, stream);
}

static status run(weft_exchange *exchange, const weft_exchange_call *call, void *stream) {
  REQUIRE(exchange);
  REQUIRE(call);
  TRY(comm_check(exchange->comm));
  TRY(comm_check_stream(exchange->comm, stream));

  weft_exchange_call known;
  TRY(struct_read("weft_exchange_call", call, &known, sizeof known));
  TRY(check_call(exchange, &known));
  if (!known.width) return OK;
  return known.transposed ? run_transposed(exchange, &known, stream) : run_forward(exchange, &known, stream);
}

weft_status weft_exchange_run(weft_exchange *exchange, const weft_exchange_call *call, void *stream) {
  return to_public(run(exchange, call, stream));
}
