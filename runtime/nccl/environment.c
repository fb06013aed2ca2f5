/* Turns NCCL's variables and configuration into weft's settings. They only replace defaults, so a variable of weft's
 * own outranks them. Where a setting is adopted more than once, the last value stands. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/health/dump_format.h"
#include "runtime/nccl/layer.h"
#include "runtime/nccl/variables.h"
#include "runtime/plugins/env.h"
#include "runtime/transport/verbs_gid.h"
#include "runtime/transport/verbs_port.h"
#include "support/log.h"
#include "support/parse.h"
#include "support/phrase.h"
#include "support/settings.h"

enum { MAX_NUMBER_BYTES = 32, MAX_PATTERNS_BYTES = 1024 };

/* Written once, under the pthread_once of environment_adopt. */
static bool wants_warnings;

/* Letter case does not matter. */
static bool variable_is(const char *name, const char *expected) {
  const char *value = variable_value(name);
  return value && same_name(value, expected);
}

/* NCCL reads a number as C does, in any base, and a negative one is its way to say "unset". */
static bool read_number(const char *name, uint64_t *number) {
  const char *value = variable_value(name);
  if (!value) return false;

  char *end;
  long long parsed = strtoll(value, &end, 0);
  if (end == value) log_line(LOG_ERRORS, "%s=%s has no effect, since it is no number", name, value);
  *number = (uint64_t)parsed;
  return end != value && parsed >= 0;
}

static void adopt_value(setting_id id, const char *name, uint64_t number) {
  /* An adopted value must last. */
  static char texts[SETTING_COUNT][MAX_NUMBER_BYTES];

  snprintf(texts[id], sizeof texts[id], "%" PRIu64, number);
  setting_adopt(id, name, texts[id]);
}

static void adopt_number(setting_id id, const char *name) {
  uint64_t number;
  if (read_number(name, &number)) adopt_value(id, name, number);
}

static bool variable_equals(const char *name, uint64_t expected) {
  uint64_t number;
  return read_number(name, &number) && number == expected;
}

/* Any number but 0 means yes. */
static void adopt_switch(setting_id id, const char *name) {
  uint64_t number;
  if (read_number(name, &number)) adopt_value(id, name, number != 0);
}

/* Job scripts often ask for more patience than InfiniBand can express, and NCCL runs with that. */
static void adopt_at_most(setting_id id, const char *name, uint64_t most) {
  uint64_t number;
  if (!read_number(name, &number)) return;

  if (number > most)
    log_line(LOG_ERRORS, "%s is %" PRIu64 ", but the most is %" PRIu64 ", which is used", name, number, most);
  adopt_value(id, name, min_u64(number, most));
}

static void adopt_text(setting_id id, const char *name) {
  const char *value = variable_value(name);
  if (value) setting_adopt(id, name, value);
}

/* Translates one of NCCL's lists into weft's patterns. The list holds prefixes of names, each perhaps with a port after
 * a colon, and then further fields that are left out. A leading ^ excludes them, and a leading = makes them whole
 * names. So "^mlx5:1,ib" gives "^mlx5*:1,^ib*,*".
 */
static void write_patterns(FILE *out, const char *list) {
  bool excludes = *list == '^';
  if (excludes) list++;
  bool is_exact = *list == '=';
  if (is_exact) list++;

  while (*list) {
    int name_length = (int)strcspn(list, ",:");
    fprintf(out, "%s%.*s%s", excludes ? "^" : "", name_length, list, is_exact ? "" : "*");

    const char *colon = list + name_length;
    int port_length = *colon == ':' ? (int)strcspn(colon + 1, ",:") : 0;
    fprintf(out, "%.*s,", port_length ? 1 + port_length : 0, colon);

    list += strcspn(list, ",");
    list += strspn(list, ",");
  }

  /* Whatever is not excluded is allowed. */
  if (excludes) fputc('*', out);
}

/* `patterns` is zeroed storage that lasts. */
static void adopt_list(setting_id id, const char *name, char patterns[MAX_PATTERNS_BYTES]) {
  const char *list = variable_value(name);
  if (!list) return;

  FILE *out = fmemopen(patterns, MAX_PATTERNS_BYTES - 1, "w");
  if (!out) return;
  write_patterns(out, list);
  fclose(out);

  setting_adopt(id, name, patterns);
}

/* Writes a name of NCCL_DEBUG_FILE with the host for %h, the process for %p, and a percent sign for %%. */
static void write_log_path(FILE *out, const char *pattern) {
  char host[HOST_NAME_MAX + 1] = "";
  gethostname(host, sizeof host - 1);
  host[strcspn(host, ".")] = 0;

  while (*pattern) {
    bool is_escape = pattern[0] == '%' && pattern[1] && strchr("hp%", pattern[1]);
    if (is_escape) pattern++;

    if (is_escape && *pattern == 'h')
      fputs(host, out);
    else if (is_escape && *pattern == 'p')
      fprintf(out, "%d", (int)getpid());
    else
      fputc(*pattern, out);
    pattern++;
  }
}

static void adopt_log_file(void) {
  const char *pattern = variable_value("NCCL_DEBUG_FILE");
  if (!pattern) return;

  char path[PATH_MAX + 1] = "";
  FILE *out = fmemopen(path, sizeof path - 1, "w");
  if (!out) return;
  write_log_path(out, pattern);
  fclose(out);

  if (log_to_file(path) != OK) log_line(LOG_ERRORS, "NCCL_DEBUG_FILE has no effect: %s", error_message());
}

static void adopt_log(void) {
  /* Each level of NCCL_DEBUG stands for the topics of WEFT_LOG at the same index. */
  static const char *const levels[] = {"version", "warn", "info", "trace"};
  static const char *const topics[] = {"errors,calls", "errors", "errors,calls,transport",
                                       "errors,calls,transport,selection"};

  const char *value = variable_value("NCCL_DEBUG");
  if (!value && getenv(UNDER_EXEC_VARIABLE)) {
    setting_adopt(SETTING_LOG, NULL, NULL); /* the default of weft exec */
    wants_warnings = true;
    return;
  }

  uint32_t level = value ? find_name(value, levels, COUNT_OF(levels)) : NONE;
  if (level != NONE) setting_adopt(SETTING_LOG, NULL, topics[level]);
  wants_warnings = level != NONE || setting_is_given(SETTING_LOG);
  if (level != NONE && !variable_is("NCCL_DEBUG", "version")) adopt_log_file();

  bool is_quiet_level = variable_is("NCCL_DEBUG", "none") || variable_is("NCCL_DEBUG", "abort");
  if (value && level == NONE && !is_quiet_level)
    log_line(LOG_ERRORS, "NCCL_DEBUG=%s has no effect; use VERSION, WARN, INFO or TRACE", value);
}

static void adopt_interfaces(void) {
  static char patterns[MAX_PATTERNS_BYTES];

  /* Like NCCL, prefer InfiniBand's interfaces, and skip the bridges of containers and virtual machines. */
  setting_adopt(SETTING_INTERFACE, NULL, "ib*,^docker*,^virbr*,*");
  adopt_list(SETTING_INTERFACE, "NCCL_SOCKET_IFNAME", patterns);
  adopt_text(SETTING_FAMILY, "NCCL_SOCKET_FAMILY");
  adopt_text(SETTING_HOST_ID, "NCCL_HOSTID");
}

/* Any other name is that of a plugin's network. */
static void adopt_network(void) {
  if (variable_is("NCCL_IB_DISABLE", "1")) setting_adopt(SETTING_NETWORK, "NCCL_IB_DISABLE", "tcp");
  adopt_text(SETTING_NETWORK, "NCCL_NET");
  if (variable_is("NCCL_NET", "Socket")) setting_adopt(SETTING_NETWORK, "NCCL_NET", "tcp");
  if (variable_is("NCCL_NET", "IB")) setting_adopt(SETTING_NETWORK, "NCCL_NET", "verbs");
}

static void adopt_infiniband(void) {
  static char patterns[MAX_PATTERNS_BYTES];

  adopt_list(SETTING_IB_HCA, "NCCL_IB_HCA", patterns);
  if (variable_is("NCCL_IB_DISABLE", "1")) setting_adopt(SETTING_IB_HCA, "NCCL_IB_DISABLE", "^*");

  /* To NCCL, 0 and 32 mean no timeout. The nearest that weft has is the longest one. */
  if (variable_is("NCCL_IB_TIMEOUT", "0") || variable_is("NCCL_IB_TIMEOUT", "32"))
    adopt_value(SETTING_IB_TIMEOUT, "NCCL_IB_TIMEOUT", MAX_IB_TIMEOUT);
  else
    adopt_at_most(SETTING_IB_TIMEOUT, "NCCL_IB_TIMEOUT", MAX_IB_TIMEOUT);

  adopt_at_most(SETTING_IB_RETRIES, "NCCL_IB_RETRY_CNT", MAX_IB_RETRIES);
  adopt_number(SETTING_IB_PKEY, "NCCL_IB_PKEY");
  adopt_number(SETTING_IB_SERVICE_LEVEL, "NCCL_IB_SL");
  adopt_number(SETTING_IB_TRAFFIC_CLASS, "NCCL_IB_TC");
  adopt_number(SETTING_IB_CREDIT_CLASS, "NCCL_IB_FIFO_TC");
  adopt_at_most(SETTING_IB_QUEUE_PAIRS, "NCCL_IB_QPS_PER_CONNECTION", MAX_DATA_QUEUE_PAIRS);
  adopt_switch(SETTING_IB_SPLIT, "NCCL_IB_SPLIT_DATA_ON_QPS");
  adopt_switch(SETTING_IB_RELAXED_ORDERING, "NCCL_IB_PCI_RELAXED_ORDERING");
}

/* NCCL passes over a wish that it cannot read, so that must not cost a job its RDMA. */
static void adopt_gid_wish(setting_id id, const char *name) {
  gid_wishes wishes;
  bool were_readable = gid_wishes_read(&wishes) == OK;
  adopt_text(id, name);
  if (!were_readable || gid_wishes_read(&wishes) == OK) return;

  log_line(LOG_ERRORS, "%s has no effect: %s", name, error_message());
  setting_adopt(id, NULL, NULL);
}

static void adopt_roce_address(void) {
  adopt_gid_wish(SETTING_IB_FAMILY, "NCCL_IB_ADDR_FAMILY");
  adopt_gid_wish(SETTING_IB_RANGE, "NCCL_IB_ADDR_RANGE");
  adopt_gid_wish(SETTING_IB_ROCE_VERSION, "NCCL_IB_ROCE_VERSION_NUM");
  adopt_number(SETTING_IB_GID, "NCCL_IB_GID_INDEX");
}

/* A level is the name of a kind of path, or a number from the time when there were only five kinds. */
static void adopt_level(setting_id id, const char *name) {
  static const path_kind numbered[] = {PATH_LOC, PATH_PIX, PATH_PXB, PATH_PHB, PATH_SYS};
  const char *value = variable_value(name);
  if (!value) return;

  uint32_t level = find_name(value, path_names, PATH_KINDS);
  if (isdigit((unsigned char)*value)) level = numbered[min_u64(strtoull(value, NULL, 0), COUNT_OF(numbered) - 1)];

  if (level == NONE)
    log_line(LOG_ERRORS, "%s=%s has no effect%s", name, value, advise_names(value, path_names, PATH_KINDS).text);
  else
    setting_adopt(id, name, path_names[level]);
}

static void adopt_gpu_direct(void) {
  if (variable_equals("NCCL_NET_GDR_C2C", 0)) setting_adopt(SETTING_GPU_DIRECT, "NCCL_NET_GDR_C2C", "PXB");
  adopt_level(SETTING_GPU_DIRECT, "NCCL_NET_GDR_LEVEL");

  /* The NIC sends from the arena that it receives into, so it cannot be kept from only reading GPU memory. */
  if (variable_equals("NCCL_NET_GDR_READ", 0)) setting_adopt(SETTING_GPU_DIRECT, "NCCL_NET_GDR_READ", "0");
}

static void adopt_paths_within_host(void) {
  adopt_level(SETTING_P2P_LEVEL, "NCCL_P2P_LEVEL");
  if (variable_equals("NCCL_P2P_DISABLE", 1)) setting_adopt(SETTING_P2P_LEVEL, "NCCL_P2P_DISABLE", "LOC");
  if (variable_equals("NCCL_SHM_DISABLE", 1)) setting_adopt(SETTING_SHARED_MEMORY, "NCCL_SHM_DISABLE", "0");
}

/* NCCL goes on without a file that it cannot open, and images name one that only some of their hosts have. */
static void adopt_topology_file(void) {
  const char *path = variable_value("NCCL_TOPO_FILE");
  if (!path) return;

  if (access(path, R_OK) == 0)
    setting_adopt(SETTING_TOPOLOGY_FILE, "NCCL_TOPO_FILE", path);
  else
    log_line(LOG_ERRORS, "NCCL_TOPO_FILE has no effect: cannot open %s: %s", path, strerror(errno));
}

/* These two forbid something that weft may do. Their other values forbid nothing. */
static void adopt_rules_for_rails(void) {
  if (variable_equals("NCCL_CROSS_NIC", 0)) setting_adopt(SETTING_KEEP_TO_RAILS, "NCCL_CROSS_NIC", "1");
  adopt_switch(SETTING_NO_FORWARDING, "NCCL_PXN_DISABLE");
}

/* Says what has become of each variable that stands for a setting. */
static void log_adopted(void) {
  for (setting_id id = 0; id < SETTING_COUNT; id++) {
    const char *origin = setting_origin(id);
    if (!origin) continue;

    if (setting_is_given(id))
      log_line(LOG_TRANSPORT, "%s=%s has no effect, since %s is set", origin, variable_value(origin),
               settings[id].name);
    else
      log_line(LOG_TRANSPORT, "%s is taken as %s=%s", origin, settings[id].name, setting_value(id));
  }
}

/* It is written once, by environment_adopt. */
static bool graphs_may_mix, wants_virtual_memory;

bool environment_lets_graphs_mix(void) { return graphs_may_mix; }

bool environment_wants_virtual_memory(void) { return wants_virtual_memory; }

static void adopt_all(void) {
  /* The variables decide what is logged, so a file's failure is logged afterwards, but an env plugin's at once. */
  setting_adopt(SETTING_LOG, NULL, "errors");
  status loaded = variables_load();
  saved_error failure = error_save();
  adopt_log();
  if (loaded != OK) log_line(LOG_ERRORS, "not all of NCCL's settings have been read: %s", failure.text);
  if (log_is_wanted()) log_unknown_settings();

  /* A rank that saves a checkpoint looks like a stall, and NCCL's clients have watchdogs of their own. So a call that
   * passes its deadline only reports it, and leaves a dump. */
  setting_adopt(SETTING_DEADLINE, NULL, "report");
  setting_adopt(SETTING_DUMP_FOLDER, NULL, dump_usual_folder());

  /* Those clients also run communicators side by side. */
  setting_adopt(SETTING_OVERLAP, NULL, "2");

  adopt_number(SETTING_BLOCKS, "NCCL_MAX_CTAS");
  if (!setting_origin(SETTING_BLOCKS)) adopt_number(SETTING_BLOCKS, "NCCL_MAX_NCHANNELS");
  adopt_switch(SETTING_GRAPH_REGISTER, "NCCL_GRAPH_REGISTER");
  adopt_switch(SETTING_SYNC_DOMAIN, "NCCL_MEM_SYNC_DOMAIN");
  graphs_may_mix = !variable_equals("NCCL_GRAPH_MIXING_SUPPORT", 0);
  wants_virtual_memory = variable_equals("NCCL_CUMEM_ENABLE", 1);
  adopt_interfaces();
  adopt_network();
  adopt_infiniband();
  adopt_roce_address();
  adopt_gpu_direct();
  adopt_paths_within_host();
  adopt_topology_file();
  adopt_rules_for_rails();
  log_adopted();

  /* These two have their effect later. */
  variable_value("NCCL_COMM_BLOCKING");
  variable_value("NCCL_COMM_ID");
  variables_log_unread();
}

void environment_adopt(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, adopt_all);
}

bool environment_wants_warnings(void) {
  environment_adopt();
  return wants_warnings;
}

/* Copies as much of the caller's configuration as both sides know, and checks it. */
static status copy_config(const nccl_config *given, nccl_config *known) {
  enum { FIRST_VERSION_WITH_BLOCKS = 21700, FIRST_VERSION_WITH_NAME = 22700 };

  if (given->magic != CONFIG_MAGIC || given->size < offsetof(nccl_config, cluster_size))
    return FAIL(ERROR_ARGUMENT, "the configuration was not made with NCCL_CONFIG_INITIALIZER");

  /* In a configuration from an older nccl.h, the place of a later field may hold anything. */
  memcpy(known, given, min_u64(given->size, sizeof *known));
  if (known->version < FIRST_VERSION_WITH_BLOCKS) known->max_blocks = UNSET;
  if (known->version < FIRST_VERSION_WITH_NAME) known->name = NULL;

  if (known->blocking != UNSET && known->blocking != 0 && known->blocking != 1)
    return FAIL(ERROR_ARGUMENT, "the configuration's `blocking` is %d, and not 0 or 1", known->blocking);
  if (known->max_blocks != UNSET && known->max_blocks < 1)
    return FAIL(ERROR_ARGUMENT, "the configuration's `maxCTAs` is %d", known->max_blocks);
  return OK;
}

status config_read(const nccl_config *given, handle_config *config) {
  environment_adopt();

  nccl_config known = {.blocking = UNSET, .max_blocks = UNSET};
  if (given) TRY(copy_config(given, &known));
  uint64_t blocks_from_variable;
  TRY(setting_number(SETTING_BLOCKS, 0, INT32_MAX, &blocks_from_variable));

  /* As in NCCL, a variable outranks the configuration. */
  if (known.blocking != UNSET) config->blocking = known.blocking;
  const char *blocking = env_variable("NCCL_COMM_BLOCKING");
  if (blocking) config->blocking = !same_name(blocking, "0");
  if (known.max_blocks != UNSET && !blocks_from_variable) config->blocks = known.max_blocks;
  if (known.name) snprintf(config->name, sizeof config->name, "%s", known.name);
  return OK;
}
