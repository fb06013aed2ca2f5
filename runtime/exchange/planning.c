/* From indices to lists. Ranks tell each other which rows they want, each once. */
#include <inttypes.h>

#include "runtime/exchange/exchange.h"

typedef struct {
  uint32_t row, index; /* of x and of y */
} wish;

/* What each rank tells all others first. */
typedef struct {
  uint64_t own_rows;
  uint32_t status;
  char message[196];
} standing;

typedef struct {
  weft_exchange *e;
  arena memory;
  weft_exchange_options options;
  uint32_t rank, ranks;
  wish *wishes;       /* by owner, row and index */
  size_t *first_wish; /* by owner, and one more */
  size_t *wanted_counts, *offered_counts;
  index_vector wanted; /* of each owner in turn */
  uint32_t *offered;   /* to each rank in turn */
  VECTOR(row_link) table;
} planner;

static status check_options(const planner *p) {
  const weft_exchange_options *o = &p->options;
  if (max_u64(o->count, o->own_rows) > MAX_EXCHANGE_ROWS)
    return FAIL(ERROR_LIMIT, "%" PRIu64 " rows pass the limit of %d", max_u64(o->count, o->own_rows),
                MAX_EXCHANGE_ROWS);
  return o->count && (!o->ranks || !o->rows) ? FAIL(ERROR_ARGUMENT, "the indices are NULL") : OK;
}

static status check_indices(const planner *p, const standing *all) {
  for (size_t i = 0; i < p->options.count; i++) {
    int64_t rank = p->options.ranks[i], row = p->options.rows[i];
    if ((uint64_t)rank >= p->ranks)
      return FAIL(ERROR_ARGUMENT, "index %zu names rank %" PRId64 ", but there are %u", i, rank, p->ranks);
    if ((uint64_t)row >= all[rank].own_rows)
      return FAIL(ERROR_ARGUMENT, "index %zu names row %" PRId64 " of rank %" PRId64 ", which has %" PRIu64, i, row,
                  rank, all[rank].own_rows);
  }
  return OK;
}

/* All ranks fail if any has. */
static status compare_standing(const planner *p, status own_status, standing *all) {
  standing own = {p->options.own_rows, own_status, ""};
  if (own_status != OK) snprintf(own.message, sizeof own.message, "%s", error_message());
  TRY(p->e->comm->membership->allgather(p->e->comm, &own, all, sizeof own));
  for (uint32_t rank = 0; rank < p->ranks; rank++)
    if (all[rank].status != OK)
      return FAIL((status)min_u32(all[rank].status, ERROR_PEER), "on rank %u, %.*s", rank, (int)sizeof own.message - 1,
                  all[rank].message);
  return OK;
}

static int compare_wishes(const void *a, const void *b) {
  const wish *x = a, *y = b;
  return compare_u64(pair_key(x->row, x->index), pair_key(y->row, y->index));
}

static status sort_wishes(planner *p) {
  const weft_exchange_options *o = &p->options;
  size_t *next;
  TRY(ARENA_NEW(&p->memory, p->wishes, o->count));
  TRY(ARENA_NEW(&p->memory, next, p->ranks + 2));
  for (size_t i = 0; i < o->count; i++) next[o->ranks[i] + 2]++;
  for (uint32_t rank = 0; rank < p->ranks; rank++) next[rank + 2] += next[rank + 1];
  for (size_t i = 0; i < o->count; i++) p->wishes[next[o->ranks[i] + 1]++] = (wish){(uint32_t)o->rows[i], (uint32_t)i};
  for (uint32_t rank = 0; rank < p->ranks; rank++)
    qsort(p->wishes + next[rank], next[rank + 1] - next[rank], sizeof(wish), compare_wishes);
  p->first_wish = next;
  return OK;
}

static status add_link(planner *p, uint32_t row) {
  if (p->table.count >= INT32_MAX) return FAIL(ERROR_LIMIT, "the exchange needs more than %d links", INT32_MAX);
  return VECTOR_PUSH(&p->memory, p->table, (row_link){row, NONE});
}

/* `last` is the end of a chain, which may be empty. */
static status extend_chain(planner *p, uint32_t *last, uint32_t row) {
  if (p->table.at[*last].row == NONE) return p->table.at[*last].row = row, OK;
  *last = p->table.at[*last].next = p->table.count;
  return add_link(p, row);
}

static status list_taken(planner *p, uint32_t owner) {
  const wish *begin = p->wishes + p->first_wish[owner], *end = p->wishes + p->first_wish[owner + 1];
  uint32_t list = p->table.count, head = list, last = NONE;
  for (const wish *w = begin; w < end; w++) {
    if (w > begin && w->row == w[-1].row) continue;
    TRY(add_link(p, NONE));
    TRY(VECTOR_PUSH(&p->memory, p->wanted, w->row));
  }
  p->e->taken[owner] = (row_list){list, p->table.count - list};
  p->wanted_counts[owner] = p->table.count - list;
  for (const wish *w = begin; w < end; w++) {
    if (w == begin || w->row != w[-1].row) last = head++;
    TRY(extend_chain(p, &last, w->index));
  }
  return OK;
}

/* An uneven all-to-all of host memory. */
static status swap(planner *p, weft_call call, size_t sent_bytes, void *received, size_t received_bytes, void *stream) {
  weft_comm *comm = p->e->comm;
  device *d = comm->device;
  void *input;
  TRY(device_heap_take(&p->e->heap, sent_bytes, &input));
  TRY(device_heap_take(&p->e->heap, received_bytes, &call.output));
  TRY(d->backend->copy(d, input, call.input, sent_bytes, stream));
  call.input = input;
  TRY((status)weft_run(comm, &call, stream));
  /* A copy to pageable memory that waited for the call would hold up the driver for the other ranks of the process. */
  TRY(d->backend->stream_wait(d, stream));
  TRY(d->backend->copy(d, received, call.output, received_bytes, stream));
  TRY(d->backend->stream_wait(d, stream));
  return comm_check(comm);
}

static status swap_wishes(planner *p, void *stream) {
  size_t *ones, total = 0;
  TRY(ARENA_NEW(&p->memory, ones, p->ranks));
  for (uint32_t rank = 0; rank < p->ranks; rank++) ones[rank] = 1;
  weft_call call = {sizeof call,          .input = p->wanted_counts, .type = WEFT_U64, .collective = WEFT_ALLTOALLV,
                    .input_counts = ones, .output_counts = ones};
  TRY(swap(p, call, p->ranks * sizeof(size_t), p->offered_counts, p->ranks * sizeof(size_t), stream));
  for (uint32_t rank = 0; rank < p->ranks; rank++) total += p->offered_counts[rank];
  TRY(ARENA_NEW(&p->memory, p->offered, total));
  call = (weft_call){sizeof call,
                     .input = p->wanted.at,
                     .type = WEFT_U32,
                     .collective = WEFT_ALLTOALLV,
                     .input_counts = p->wanted_counts,
                     .output_counts = p->offered_counts};
  return swap(p, call, p->wanted.count * sizeof(uint32_t), p->offered, total * sizeof(uint32_t), stream);
}

static status list_given(planner *p) {
  const uint32_t *row = p->offered;
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    p->e->given[rank] = (row_list){p->table.count, (uint32_t)p->offered_counts[rank]};
    for (const uint32_t *end = row + p->offered_counts[rank]; row < end; row++) TRY(add_link(p, *row));
  }
  return OK;
}

static status list_sums(planner *p) {
  weft_exchange *e = p->e;
  uint32_t *last;
  TRY(ARENA_NEW(&p->memory, last, e->own_rows));
  e->sums = p->table.count;
  for (uint32_t row = 0; row < e->own_rows; row++) TRY((last[row] = p->table.count, add_link(p, NONE)));
  for (const wish *w = p->wishes + p->first_wish[p->rank]; w < p->wishes + p->first_wish[p->rank + 1]; w++)
    TRY(extend_chain(p, &last[w->row], w->index));
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    e->first_staged[rank] = e->staged_rows;
    for (uint32_t k = 0; rank != p->rank && k < e->given[rank].count; k++)
      TRY(extend_chain(p, &last[p->table.at[e->given[rank].list + k].row], SECOND_ROWS | e->staged_rows++));
  }
  return OK;
}

static status list_wishes(planner *p, const standing *all) {
  weft_exchange *e = p->e;
  TRY(check_indices(p, all));
  TRY(ARENA_NEW(&e->memory, e->taken, p->ranks));
  TRY(ARENA_NEW(&e->memory, e->given, p->ranks));
  TRY(ARENA_NEW(&e->memory, e->first_staged, p->ranks));
  TRY(ARENA_NEW(&p->memory, p->wanted_counts, p->ranks));
  TRY(ARENA_NEW(&p->memory, p->offered_counts, p->ranks));
  TRY(sort_wishes(p));
  for (uint32_t owner = 0; owner < p->ranks; owner++) TRY(list_taken(p, owner));
  return OK;
}

static status finish_lists(planner *p, void *stream) {
  weft_exchange *e = p->e;
  TRY(swap_wishes(p, stream));
  TRY(list_given(p));
  TRY(list_sums(p));
  TRY(device_heap_upload(&e->heap, p->table.at, p->table.count * sizeof(row_link), &stream, (const void **)&e->table));
  return e->comm->device->backend->stream_wait(e->comm->device, stream);
}

static status plan_exchange(planner *p, const weft_exchange_options *options, void *stream) {
  weft_comm *comm = p->e->comm;
  standing *all;
  TRY(comm_check(comm));
  TRY(batch_check_stream(comm, stream));
  if (comm->device->backend->is_capturing(comm->device, stream))
    return FAIL(ERROR_ARGUMENT, "an exchange cannot be planned while its stream captures");
  TRY(ARENA_NEW(&p->memory, all, p->ranks));
  status read = struct_read("weft_exchange_options", options, &p->options, sizeof p->options);
  TRY(compare_standing(p, read == OK ? check_options(p) : read, all));
  p->e->own_rows = p->options.own_rows;
  p->e->count = p->options.count;
  TRY(compare_standing(p, list_wishes(p, all), all));
  status result = finish_lists(p, stream);
  return result == OK ? OK : comm_break(comm, result);
}

static status create(weft_comm *comm, const weft_exchange_options *options, void *stream, weft_exchange **exchange) {
  enum { PAGE_BYTES = 1 << 20 };
  REQUIRE(exchange);
  *exchange = NULL;
  REQUIRE(comm);
  REQUIRE(options);
  planner p = {.e = malloc(sizeof *p.e), .rank = comm->launch.rank, .ranks = comm->launch.ranks};
  if (!p.e) return FAIL(ERROR_MEMORY, "out of memory for an exchange");
  *p.e = (weft_exchange){.comm = comm, .heap = {.device = comm->device, .page_bytes = PAGE_BYTES}};
  status result = plan_exchange(&p, options, stream);
  arena_free(&p.memory);
  if (result == OK)
    *exchange = p.e;
  else
    weft_exchange_destroy(p.e);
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
