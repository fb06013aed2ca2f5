#include "runtime/transport/transports.h"

#include <dlfcn.h>
#include <string.h>

#include "support/parse.h"

typedef struct {
  const weft_transport *transport;
  bool (*is_usable)(void);
} transport_row;

#define ROW(name, transport, is_usable) {&(transport), is_usable},
static const transport_row rows[] = {TRANSPORT_TABLE(ROW)};

/* What a user may name: two choices that are not transports, and then the rows. */
#define NAME(name, transport, is_usable) name,
static const char *const names[] = {"auto", "memory", TRANSPORT_TABLE(NAME)};

enum { FALLBACK_ROW = 0, FIRST_ROW_NAME = COUNT_OF(names) - COUNT_OF(rows) };

static status load_plugin(const char *path, const weft_transport **result) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return FAIL(ERROR_UNAVAILABLE, "cannot load the transport: %s", dlerror());

  /* A plugin's struct may end before `open_near`, which is optional. */
  const weft_transport *plugin = dlsym(library, "weft_transport_plugin");
  if (!plugin || plugin->size < offsetof(weft_transport, open_near)) {
    dlclose(library);
    return FAIL(ERROR_UNAVAILABLE, "%s has no weft_transport_plugin that this release can use", path);
  }

  *result = plugin;
  return OK;
}

status transport_find(const char *name, const weft_transport **result) {
  if (strchr(name, '/')) return load_plugin(name, result);

  uint32_t index;
  TRY(parse_choice("the transport", name, names, COUNT_OF(names), &index));
  *result = index < FIRST_ROW_NAME ? NULL : rows[index - FIRST_ROW_NAME].transport;
  return OK;
}

/* The fallback needs no bit, so the second row has the lowest. */
static uint64_t bit_of_row(size_t row) { return UINT64_C(1) << (row - 1); }

uint64_t transports_usable(void) {
  uint64_t usable = 0;
  for (size_t row = FALLBACK_ROW + 1; row < COUNT_OF(rows); row++)
    if (rows[row].is_usable()) usable |= bit_of_row(row);
  return usable;
}

const weft_transport *transport_choose(uint64_t usable_on_all_ranks) {
  for (size_t row = COUNT_OF(rows) - 1; row > FALLBACK_ROW; row--)
    if (usable_on_all_ranks & bit_of_row(row)) return rows[row].transport;
  return rows[FALLBACK_ROW].transport;
}

bool transport_takes_gpu_memory(const weft_transport *transport) {
  return transport->size >= sizeof *transport && transport->open_near != NULL;
}

status transport_open(const weft_transport *transport, const weft_transport_memory *memory, void **rank) {
  /* The extra byte ends the text even if a plugin fills all the room that it is promised. */
  char reason[WEFT_TRANSPORT_REASON_BYTES + 1] = "";
  *rank = NULL;
  int error = transport_takes_gpu_memory(transport) ? transport->open_near(memory, rank, reason)
                                                    : transport->open(memory->arena, memory->arena_size, rank, reason);
  if (!error) return OK;

  *rank = NULL;
  return FAIL(ERROR_UNAVAILABLE, "the %s transport is missing: %s", transport->name,
              *reason ? reason : strerror(error));
}
