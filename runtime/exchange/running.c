/* From an exchange's calls to launches. The transpose takes two, since its sums need the rows of all peers. */
#include "interpreter/protocol/rows.h"
#include "runtime/exchange/exchange.h"

enum { MAX_ROW_BYTES = 1 << 26 };

static status check_call(const weft_exchange *e, const weft_exchange_call *call) {
  if ((unsigned)call->type >= TYPE_COUNT) return FAIL(ERROR_ARGUMENT, "%d is not a weft_type", (int)call->type);
  uint32_t element = type_bytes(call->type);
  if (call->width > MAX_ROW_BYTES / element) return FAIL(ERROR_LIMIT, "a row may have at most %d bytes", MAX_ROW_BYTES);
  uint64_t input_bytes = (call->transposed ? e->count : e->own_rows) * call->width * element,
           output_bytes = (call->transposed ? e->own_rows : e->count) * call->width * element;
  uintptr_t input = (uintptr_t)call->input, output = (uintptr_t)call->output;
  if ((input_bytes && !input) || (output_bytes && !output))
    return FAIL(ERROR_ARGUMENT, "the input or the output is NULL");
  if ((input | output) % element)
    return FAIL(ERROR_ARGUMENT, "the input or the output is not aligned to its %u-byte elements", element);
  if (input_bytes && output_bytes && input < output + output_bytes && output < input + input_bytes)
    return FAIL(ERROR_ARGUMENT, "the input and output overlap");
  return OK;
}

/* Every rank has at least one block, for those that share a launch. */
static void begin(const weft_exchange *e, const weft_exchange_call *call, void *const *stream, row_end from, row_end to,
                  uint64_t rows) {
  weft_comm *comm = e->comm;
  uint32_t row_bytes = (uint32_t)call->width * type_bytes(call->type);
  batch_begin(comm, stream);
  comm->launch.rows = (row_move){e->table, from, to, 0, rows * row_bytes, row_bytes, call->type};
  comm->batch.blocks = (uint32_t)min_u64(comm->launch.rows.bytes / ROW_PIECE_BYTES + 1, comm->target.blocks);
}

static status add_rows(weft_comm *comm, bool sends, uint32_t peer, const void *buffer, row_list rows) {
  return rows.count ? batch_add_rows(comm, sends, peer, (char *)buffer, rows.list, rows.count) : OK;
}

static status launch_transfers(const weft_exchange *e, const weft_exchange_call *call, void *stream) {
  weft_comm *comm = e->comm;
  for (uint32_t k = 1; k < comm->launch.ranks; k++) {
    uint32_t peer = (comm->launch.rank + k) % comm->launch.ranks;
    TRY(add_rows(comm, true, peer, call->input, call->transposed ? e->taken[peer] : e->given[peer]));
    if (!call->transposed) TRY(add_rows(comm, false, peer, call->output, e->taken[peer]));
    if (call->transposed && e->given[peer].count)
      TRY(add_rows(comm, false, peer, e->staging + (uint64_t)e->first_staged[peer] * comm->launch.rows.row_bytes,
                   (row_list){NONE, e->given[peer].count}));
  }
  weft_call seen = {sizeof seen,          .input = call->input, .output = call->output,
                    .count = call->width, .type = call->type,   .collective = WEFT_ALLTOALLV};
  return batch_launch(comm, &seen, 1, stream);
}

/* Staging memory that has become too small is kept, since a graph may use it. Doubling bounds the waste. */
static status run_transposed(weft_exchange *e, const weft_exchange_call *call, void *stream) {
  size_t needed = (size_t)e->staged_rows * call->width * type_bytes(call->type);
  if (needed > e->staging_bytes) {
    size_t grown = max_u64(needed, 2 * e->staging_bytes);
    TRY(device_heap_take(&e->heap, grown, (void **)&e->staging));
    e->staging_bytes = grown;
  }
  begin(e, call, &stream, (row_end){0}, (row_end){0}, 0);
  TRY(launch_transfers(e, call, stream));
  begin(e, call, &stream, (row_end){(char *)call->input, e->staging, e->sums}, (row_end){call->output, NULL, NONE},
        e->own_rows);
  return batch_launch(e->comm, NULL, 0, stream);
}

static status run(weft_exchange *exchange, const weft_exchange_call *call, void *stream) {
  weft_exchange_call known;
  REQUIRE(exchange);
  REQUIRE(call);
  TRY(comm_check(exchange->comm));
  TRY(batch_check_stream(exchange->comm, stream));
  TRY(struct_read("weft_exchange_call", call, &known, sizeof known));
  TRY(check_call(exchange, &known));
  if (!known.width) return OK;
  if (known.transposed) return run_transposed(exchange, &known, stream);
  row_list given = exchange->given[exchange->comm->launch.rank], taken = exchange->taken[exchange->comm->launch.rank];
  begin(exchange, &known, &stream, (row_end){(char *)known.input, NULL, given.list},
        (row_end){known.output, NULL, taken.list}, taken.count);
  return launch_transfers(exchange, &known, stream);
}

weft_status weft_exchange_run(weft_exchange *exchange, const weft_exchange_call *call, void *stream) {
  return to_public(run(exchange, call, stream));
}
