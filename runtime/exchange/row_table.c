#include "runtime/exchange/row_table.h"

static int compare_requests(const void *left, const void *right) {
  const row_request *a = left, *b = right;
  return compare_u64(pair_key(a->x_row, a->y_row), pair_key(b->x_row, b->y_row));
}

static row_request *requests_to(const row_table *table, uint32_t owner) {
  return table->requests + table->first_request[owner];
}

static size_t request_count(const row_table *table, uint32_t owner) {
  return table->first_request[owner + 1] - table->first_request[owner];
}

/* A counting sort by owner, and then an ordinary one within each. */
static status sort_requests(row_table *table, const weft_exchange_options *indices) {
  size_t *placed;
  TRY(ARENA_NEW(&table->memory, table->requests, indices->count));
  TRY(ARENA_NEW(&table->memory, table->first_request, table->ranks + 1));
  TRY(ARENA_NEW(&table->memory, placed, table->ranks));

  for (size_t i = 0; i < indices->count; i++) table->first_request[indices->ranks[i] + 1]++;
  for (uint32_t owner = 0; owner < table->ranks; owner++)
    table->first_request[owner + 1] += table->first_request[owner];

  for (size_t i = 0; i < indices->count; i++) {
    uint32_t owner = (uint32_t)indices->ranks[i];
    requests_to(table, owner)[placed[owner]] = (row_request){.x_row = (uint32_t)indices->rows[i], .y_row = (uint32_t)i};
    placed[owner]++;
  }

  for (uint32_t owner = 0; owner < table->ranks; owner++)
    qsort(requests_to(table, owner), request_count(table, owner), sizeof(row_request), compare_requests);
  return OK;
}

/* A link whose row is NONE is an empty chain. */
static status add_link(row_table *table, uint32_t row) {
  if (table->links.count >= INT32_MAX) return FAIL(ERROR_LIMIT, "the exchange needs more than %d links", INT32_MAX);
  return VECTOR_PUSH(&table->memory, table->links, (row_link){.row = row, .next = NONE});
}

/* `last` is the last link of a chain, and moves on to the new one. */
static status extend_chain(row_table *table, uint32_t *last, uint32_t row) {
  row_link *link = &table->links.at[*last];
  if (link->row == NONE) {
    link->row = row;
    return OK;
  }

  link->next = table->links.count;
  *last = link->next;
  return add_link(table, row);
}

static bool starts_new_row(const row_request *sorted, size_t i) {
  return i == 0 || sorted[i].x_row != sorted[i - 1].x_row;
}

static status add_taken_from(row_table *table, uint32_t owner) {
  const row_request *requests = requests_to(table, owner);
  size_t count = request_count(table, owner);

  /* The chains of a list must start next to each other, so all are made before any is filled. */
  uint32_t list = table->links.count;
  for (size_t i = 0; i < count; i++) {
    if (!starts_new_row(requests, i)) continue;
    TRY(add_link(table, NONE));
    TRY(VECTOR_PUSH(&table->memory, table->wanted, requests[i].x_row));
  }
  uint32_t chains = table->links.count - list;
  table->exchange->taken[owner] = (row_list){.list = list, .count = chains};
  table->wanted_counts[owner] = chains;

  uint32_t next_chain = list, last = NONE;
  for (size_t i = 0; i < count; i++) {
    if (starts_new_row(requests, i)) last = next_chain++;
    TRY(extend_chain(table, &last, requests[i].y_row));
  }
  return OK;
}

status row_table_add_taken(row_table *table, const weft_exchange_options *indices) {
  TRY(ARENA_NEW(&table->memory, table->wanted_counts, table->ranks));
  TRY(sort_requests(table, indices));
  for (uint32_t owner = 0; owner < table->ranks; owner++) TRY(add_taken_from(table, owner));
  return OK;
}

/* A row of x is the sum of the rank's own rows of y, and then of one staged row from each peer that wants it, in the
 * order of the ranks. That order fixes the bits. */
static status add_sums(row_table *table) {
  weft_exchange *exchange = table->exchange;
  uint32_t *last; /* by row of x */
  TRY(ARENA_NEW(&table->memory, last, exchange->x_rows));
  exchange->sums = table->links.count;
  for (uint32_t row = 0; row < exchange->x_rows; row++) {
    last[row] = table->links.count;
    TRY(add_link(table, NONE));
  }

  const row_request *own = requests_to(table, table->rank);
  for (size_t i = 0; i < request_count(table, table->rank); i++)
    TRY(extend_chain(table, &last[own[i].x_row], own[i].y_row));

  for (uint32_t peer = 0; peer < table->ranks; peer++) {
    exchange->first_staged[peer] = exchange->staged_rows;
    if (peer == table->rank) continue;
    row_list given = exchange->given[peer];
    for (uint32_t k = 0; k < given.count; k++) {
      uint32_t x_row = table->links.at[given.list + k].row;
      TRY(extend_chain(table, &last[x_row], SECOND_ROWS | exchange->staged_rows));
      exchange->staged_rows++;
    }
  }
  return OK;
}

status row_table_add_given(row_table *table, const uint32_t *offered, const size_t *offered_counts) {
  for (uint32_t peer = 0; peer < table->ranks; peer++) {
    table->exchange->given[peer] = (row_list){.list = table->links.count, .count = (uint32_t)offered_counts[peer]};
    for (size_t k = 0; k < offered_counts[peer]; k++) TRY(add_link(table, offered[k]));
    offered += offered_counts[peer];
  }
  return add_sums(table);
}
