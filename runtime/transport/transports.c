#include "runtime/transport/transports.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "support/library.h"
#include "support/log.h"
#include "support/parse.h"
#include "support/phrase.h"
#include "support/settings.h"

typedef struct {
  const weft_transport *transport;
  status (*probe)(void);
} transport_row;

#define ROW(name, transport, probe) {&(transport), probe},
static const transport_row rows[] = {TRANSPORT_TABLE(ROW)};

/* What a user may name: two choices that are not transports, and then the rows. */
#define NAME(name, transport, probe) name,
static const char *const names[] = {"auto", "memory", TRANSPORT_TABLE(NAME)};

enum { FALLBACK_ROW = 0, PLUGIN_ROW = COUNT_OF(rows) - 1, FIRST_ROW_NAME = COUNT_OF(names) - COUNT_OF(rows) };

static status load_plugin(const char *path, const weft_transport **result) {
  void *library;
  if (library_load(path, &library) != OK)
    return FAIL(ERROR_UNAVAILABLE, "cannot load the transport: %s", error_message());

  /* A plugin's struct may end before `open_near`, which is optional. */
  const weft_transport *plugin = library_symbol(library, "weft_transport_plugin");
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

const char *transport_plugin_network(void) {
  const char *name = setting_value(SETTING_NETWORK);
  bool is_own_name = same_name(name, "auto") || find_name(name, names + FIRST_ROW_NAME, COUNT_OF(rows)) != NONE;
  return is_own_name ? NULL : name;
}

/* Gives NONE for "auto". */
static uint32_t named_row(void) {
  if (transport_plugin_network()) return PLUGIN_ROW;
  return find_name(setting_value(SETTING_NETWORK), names + FIRST_ROW_NAME, COUNT_OF(rows));
}

uint64_t transports_usable(void) {
  uint32_t named = named_row();
  uint64_t usable = 0;
  for (size_t row = FALLBACK_ROW + 1; row < COUNT_OF(rows); row++)
    if ((named == NONE || named == row) && rows[row].probe() == OK) usable |= bit_of_row(row);
  return usable;
}

static status refuse_named(uint32_t rank, size_t row) {
  phrase asked = phrase_of("%s asks for %s", setting_name(SETTING_NETWORK), rows[row].transport->name);
  if (transport_plugin_network())
    asked = phrase_of("%s is \"%s\", and since that is neither tcp nor verbs, it asks for a net plugin",
                      setting_name(SETTING_NETWORK), transport_plugin_network());

  if (rows[row].probe() == OK) return FAIL(ERROR_UNAVAILABLE, "%s, which another rank cannot use", asked.text);
  return FAIL(ERROR_UNAVAILABLE, "%s, which rank %u cannot use: %s", asked.text, rank, error_message());
}

/* It is a warning unless no rank has the hardware. */
static void log_passed_over(uint32_t rank, size_t row, size_t chosen, bool is_usable_elsewhere) {
  static atomic_bool has_logged[COUNT_OF(rows)]; /* they publish nothing */
  status probed = rows[row].probe();
  if (probed == OK || atomic_exchange(&has_logged[row], true)) return;

  bool is_warning = probed != ERROR_UNAVAILABLE || is_usable_elsewhere;
  phrase line = phrase_of("all ranks use %s, since rank %u cannot use %s: %s", rows[chosen].transport->name, rank,
                          rows[row].transport->name, error_message());
  log_line(is_warning ? log_warning_topic(LOG_TRANSPORT) : LOG_TRANSPORT, "%s", line.text);
}

status transport_choose(uint32_t rank, uint64_t usable_on_all_ranks, uint64_t usable_on_any_rank,
                        const weft_transport **result) {
  size_t chosen = COUNT_OF(rows) - 1;
  while (chosen > FALLBACK_ROW && !(usable_on_all_ranks & bit_of_row(chosen))) chosen--;
  *result = rows[chosen].transport;

  uint32_t named = named_row();
  if (named != NONE) return named == chosen ? OK : refuse_named(rank, named);

  for (size_t row = chosen + 1; row < COUNT_OF(rows); row++)
    log_passed_over(rank, row, chosen, usable_on_any_rank & bit_of_row(row));
  return OK;
}

/* The check cannot overflow. */
bool operation_fits(uint64_t arena_size, uint64_t to, uint64_t size) {
  if (size == 0 && to % sizeof(uint64_t) != 0) return false;

  uint64_t bytes = size == 0 ? sizeof(uint64_t) : size;
  return to <= arena_size && bytes <= arena_size - to;
}

bool transport_takes_gpu_memory(const weft_transport *transport) {
  return transport->size > offsetof(weft_transport, open_near) && transport->open_near != NULL;
}

bool transport_needs_arming(const weft_transport *transport) {
  return transport->size > offsetof(weft_transport, arm) && transport->arm != NULL;
}

bool transport_takes_sources(const weft_transport *transport) {
  return transport->size > offsetof(weft_transport, write_from) && transport->write_from != NULL;
}

status transport_add_source(const weft_transport *transport, void *rank, const weft_transport_source *memory,
                            void **source) {
  char reason[WEFT_TRANSPORT_REASON_BYTES + 1] = "";
  int error = transport->add_source(rank, memory, source, reason);
  if (!error) return OK;
  return FAIL(ERROR_UNAVAILABLE, "the %s transport refuses them: %s", transport->name,
              *reason ? reason : strerror(error));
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
