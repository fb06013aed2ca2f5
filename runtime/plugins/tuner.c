#include "runtime/plugins/tuner.h"

/* A call must get the same answer alone and in a group, and on ranks that have registered its buffers and on those that
 * have not. So the plugin always hears of one call with plain buffers. */
enum { ONE_CALL = 1, NOT_REGISTERED = 0 };

const plugin_kind tuner_kind = {.kind = "tuner",
                                .symbol = "ncclTunerPlugin",
                                .setting = SETTING_TUNER_PLUGIN,
                                .may_be_in_net_plugin = true,
                                .oldest_version = 2,
                                .newest_version = 6};

bool tuner_is_present(void) {
  int version;
  return plugin_search(&tuner_kind, &version) != NULL;
}

bool tuner_context_open(tuner_context *context, uint64_t identity, uint32_t ranks, tuner_nvlink_domains hosts) {
  *context = (tuner_context){.domains = hosts};
  const tuner_table *table = plugin_search(&tuner_kind, &context->version);
  if (!table) return false;
  context->table = table;

  size_t host_count = (size_t)hosts.count;
  plugin_result result = context->version >= 5 ? table->init.v5(&context->state, identity, ranks, host_count,
                                                                plugin_log, &context->domains, &context->constants)
                                               : table->init.v2(ranks, host_count, plugin_log, &context->state);
  return plugin_has_started(&tuner_kind, table->name, context->version, result);
}

void tuner_context_close(tuner_context *context) { context->table->finalize(context->state); }

/* Version 2 names a cell, where later ones lower its cost. */
static plugin_result ask_for_cell(const tuner_context *context, tuner_collective kind, uint64_t bytes,
                                  tuner_costs *costs, int *channels) {
  int row = TUNER_UNAVAILABLE, column = TUNER_UNAVAILABLE;
  plugin_result result =
      context->table->advise.v2(context->state, kind, bytes, false, false, ONE_CALL, &row, &column, channels);

  bool names_cell = row >= 0 && row < TUNER_ALGORITHMS && column >= 0 && column < TUNER_PROTOCOLS;
  if (names_cell && costs->cells[row][column] != TUNER_UNAVAILABLE) costs->cells[row][column] = 0;
  return result;
}

status tuner_ask(const tuner_context *context, tuner_collective kind, uint64_t bytes, tuner_costs *costs,
                 int *channels) {
  const tuner_table *table = context->table;
  *channels = 0;

  plugin_result result;
  if (context->version >= 4)
    result = table->advise.v4(context->state, kind, bytes, ONE_CALL, costs, TUNER_ALGORITHMS, TUNER_PROTOCOLS,
                              NOT_REGISTERED, channels);
  else if (context->version == 3)
    result =
        table->advise.v3(context->state, kind, bytes, ONE_CALL, costs, TUNER_ALGORITHMS, TUNER_PROTOCOLS, channels);
  else
    result = ask_for_cell(context, kind, bytes, costs, channels);

  if (result == 0) return OK;
  return FAIL(ERROR_SYSTEM, "the plugin %s answers a call with %s", table->name, plugin_result_text(result));
}
