#include <string.h>

#include "kernels/cpu/move.h"

static row_link next_link(const row_move *m, row_link link) {
  return link.next == NONE ? (row_link){NONE, NONE} : m->table[link.next];
}

static void sum_chain(const arithmetic *math, const row_move *m, row_link link, uint64_t column, size_t size,
                      char *sum) {
  if (link.row == NONE)
    memset(sum, 0, size);
  else
    memcpy(sum, row_address(&m->from, link.row, m->row_bytes) + column, size);
  while ((link = next_link(m, link)).row != NONE)
    math->combine[m->type](REDUCE_SUM, sum, sum, row_address(&m->from, link.row, m->row_bytes) + column,
                           size / type_bytes(m->type));
}

void cpu_move_rows(const arithmetic *math, const row_move *m) {
  uint64_t row = m->start / m->row_bytes, column = m->start % m->row_bytes;
  for (uint64_t done = 0, size; done < m->bytes; done += size, row++, column = 0) {
    size = min_u64(m->row_bytes - column, m->bytes - done);
    row_link to = m->to.list == NONE ? (row_link){NONE, NONE} : m->table[m->to.list + row];
    char *first = m->to.list == NONE ? m->to.rows + done : row_address(&m->to, to.row, m->row_bytes) + column;
    if (m->from.list == NONE)
      memcpy(first, m->from.rows + done, size);
    else
      sum_chain(math, m, m->table[m->from.list + row], column, size, first);
    while ((to = next_link(m, to)).row != NONE) memcpy(row_address(&m->to, to.row, m->row_bytes) + column, first, size);
  }
}
