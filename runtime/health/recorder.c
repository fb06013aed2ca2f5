#include "runtime/health/recorder.h"

#include "support/settings.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "note_of puts the fields together as a word");

status recorder_open(recorder *r, arena *memory, uint32_t ranks) {
  uint64_t wanted;
  TRY(setting_number(SETTING_RECORDER, 0, 1 << 16, &wanted));
  if (!wanted) return OK;
  for (r->mask = 1; r->mask + 1 < wanted;) r->mask = 2 * r->mask + 1;
  TRY(ARENA_NEW(memory, r->totals, series_of(WEFT_SEND, ranks)));
  return ARENA_NEW(memory, r->ring, r->mask + 1);
}

static uint64_t load(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }

/* Entries that the writer may have reached meanwhile are left out. */
status recorder_read(const recorder *r, arena *memory, recorded_call **calls, size_t *count) {
  uint64_t end = load(&r->written), begin = minus_or_zero(end, r->mask);
  TRY(ARENA_NEW(memory, *calls, end - begin));
  for (uint64_t i = begin; i < end; i++) {
    const recorded_call *slot = &r->ring[i & r->mask];
    (*calls)[i - begin] =
        (recorded_call){{.words = {load(&slot->note.words[0]), load(&slot->note.words[1])}}, load(&slot->number)};
  }
  uint64_t spoilt = min_u64(minus_or_zero(load(&r->written), r->mask), end) - begin;
  *calls += spoilt;
  *count = end - begin - spoilt;
  return OK;
}
