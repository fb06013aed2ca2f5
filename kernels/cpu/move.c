#include "kernels/cpu/move.h"

#include <string.h>

/* Sources are combined a tile at a time, so that the sum stays in the first-level cache. */
enum { TILE_BYTES = 4096 };

/* Each release store of a half packet pairs with the acquire load in cpu_unpack. */
void cpu_pack(char *packets, const void *data, size_t size, uint32_t flag) {
  uint64_t *halves = (uint64_t *)packets;
  for (size_t i = 0; i < size / sizeof(uint32_t); i++) {
    uint32_t word;
    memcpy(&word, (const char *)data + i * sizeof word, sizeof word);
    __atomic_store_n(&halves[i], pair_key(flag, word), __ATOMIC_RELEASE);
  }
}

bool cpu_unpack(void *data, const char *packets, size_t size, uint32_t flag, uint32_t peer, const waiter *spin_wait) {
  const uint64_t *halves = (const uint64_t *)packets;
  for (size_t i = 0; i < size / sizeof(uint32_t); i++) {
    uint64_t half;
    for (uint64_t polls = 0; (half = __atomic_load_n(&halves[i], __ATOMIC_ACQUIRE)) >> 32 != flag; polls++)
      if (!spin_wait->keep_waiting(spin_wait->context, peer, polls)) return false;
    uint32_t word = (uint32_t)half;
    memcpy((char *)data + i * sizeof word, &word, sizeof word);
  }
  return true;
}

typedef struct {
  const arithmetic *math;
  const move *move;
  const waiter *spin_wait;
  uint64_t offset, size;
} tile;

static uint64_t present_bytes(const tile *t, const move_end *end) {
  return min_u64(t->size, minus_or_zero(end->valid, t->offset));
}

static bool is_whole(const tile *t, const move_end *end) { return !end->packets && present_bytes(t, end) == t->size; }

static void gather(const tile *t, const move_end *end, char *buffer) {
  uint64_t present = present_bytes(t, end);
  if (present) memcpy(buffer, end->at + t->offset, present);
  if (end->shadow)
    memcpy(buffer + present, end->shadow + t->offset + present, t->size - present);
  else
    memset(buffer + present, 0, t->size - present);
}

/* The first half of the epilogue. Returns `data`, or `buffer` if the source had to be scaled. */
static const char *scale_input(const tile *t, const move_end *end, const char *data, char *buffer) {
  if (!end->scaled) return data;
  t->math->scale[t->move->type](buffer, data, end->scalar, t->size / type_bytes(t->move->type));
  return buffer;
}

/* The second half of the epilogue. */
static void divide_sum(const tile *t, char *sum) {
  const move *m = t->move;
  if (m->epilogue.divisor) t->math->divide[m->type](sum, m->epilogue.divisor, t->size / type_bytes(m->type));
}

/* Returns the source's tile, where it lies or in `buffer`; NULL if a wait was given up. */
static const char *fetch(const tile *t, const move_end *end, char *buffer) {
  const char *data = buffer;
  if (is_whole(t, end))
    data = end->at + t->offset;
  else if (!end->packets)
    gather(t, end, buffer);
  else if (!cpu_unpack(buffer, end->at + 2 * t->offset, t->size, t->move->flag, end->peer, t->spin_wait))
    return NULL;
  return scale_input(t, end, data, buffer);
}

static void deliver(const tile *t, const move_end *end, const char *data) {
  if (end->packets) {
    cpu_pack(end->at + 2 * t->offset, data, t->size, t->move->flag);
    return;
  }
  uint64_t present = present_bytes(t, end);
  if (present && end->at + t->offset != data) memcpy(end->at + t->offset, data, present);
  if (end->shadow) memcpy(end->shadow + t->offset + present, data + present, t->size - present);
}

static bool writes_packets(const move *m) {
  for (uint32_t d = 0; d < m->destinations; d++)
    if (m->ends[m->sources + d].packets) return true;
  return false;
}

/* Once a packet is out, its reader may overwrite this move's plain operands. So where there are packets, the result
 * is held apart from all operands, and the packets go last. */
static bool move_tile(const tile *t, bool sends_packets) {
  _Alignas(64) char sum[TILE_BYTES], addend[TILE_BYTES];
  const move *m = t->move;
  const move_end *destinations = m->ends + m->sources;
  size_t count = t->size / type_bytes(m->type);
  const char *data = fetch(t, &m->ends[0], sum);
  for (uint32_t s = 1; data && s < m->sources; s++) {
    const char *next = fetch(t, &m->ends[s], addend);
    if (!next) return false;
    bool last = s + 1 == m->sources, direct = last && !sends_packets && m->destinations && is_whole(t, destinations);
    char *out = direct ? destinations->at + t->offset : sum;
    t->math->combine[m->type](m->reduction, out, data, next, count);
    if (last) divide_sum(t, out);
    data = out;
  }
  if (!data) return false;
  if (sends_packets && data != sum) data = memcpy(sum, data, t->size);
  for (int packets = 0; packets <= sends_packets; packets++)
    for (uint32_t d = 0; d < m->destinations; d++)
      if (destinations[d].packets == packets) deliver(t, &destinations[d], data);
  return true;
}

bool cpu_move(const arithmetic *math, const move *m, const waiter *spin_wait) {
  tile t = {math, m, spin_wait, 0, m->bytes};
  if (m->sources == 1 && m->destinations == 1 && !m->ends[0].scaled && is_whole(&t, m->ends) &&
      is_whole(&t, m->ends + 1)) {
    deliver(&t, &m->ends[1], m->ends[0].at);
    return true;
  }
  bool sends_packets = writes_packets(m);
  for (; t.offset < m->bytes; t.offset += TILE_BYTES) {
    t.size = min_u64(TILE_BYTES, m->bytes - t.offset);
    if (!move_tile(&t, sends_packets)) return false;
  }
  return true;
}
