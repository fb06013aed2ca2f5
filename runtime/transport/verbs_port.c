#include "runtime/transport/verbs_port.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/topology/this_machine.h"
#include "runtime/transport/verbs_gid.h"
#include "support/library.h"
#include "support/log.h"
#include "support/settings.h"

enum { MAX_SERVICE_LEVEL = 15 };

/* An active port that the settings allow. Its device is closed again once the port has been looked at. */
typedef struct {
  struct ibv_device *device;
  uint8_t number;
  struct ibv_port_attr attributes;
  struct ibv_gid_entry gid;
} usable_port;

typedef struct {
  arena memory;
  gid_wishes wishes;
  VECTOR(usable_port) ports;
} port_search;

verbs_library verbs;

static bool is_library_loaded;

#define LIBRARY_FUNCTION(function) {#function, (void **)&verbs.function},

static void load_library(void) {
  static const library_function functions[] = {VERBS_FUNCTIONS(LIBRARY_FUNCTION)};
  if (library_open("libibverbs.so.1", functions, COUNT_OF(functions)) != OK) return;
  is_library_loaded = true;

  /* Without this, on an old kernel, copy-on-write after a fork would move registered pages from under the NIC. */
  if (verbs.ibv_is_fork_initialized() == IBV_FORK_DISABLED) verbs.ibv_fork_init();
}

/* Finding the usable ports. */

/* Returns false if the port has no GID that it may take. */
static bool choose_gid(struct ibv_context *context, const gid_wishes *wishes, usable_port *port) {
  uint32_t required = gid_required_index(wishes, port->attributes.link_layer);
  bool has_gid = false;

  for (uint32_t index = 0; index < (uint32_t)port->attributes.gid_tbl_len && index <= MAX_GID_INDEX; index++) {
    if (required != NONE && index != required) continue;

    /* The table has holes, for which the query fails. */
    struct ibv_gid_entry entry;
    if (verbs._ibv_query_gid_ex(context, port->number, index, &entry, 0, sizeof entry) != 0) continue;
    if (has_gid && gid_rating(wishes, &entry) <= gid_rating(wishes, &port->gid)) continue;

    has_gid = true;
    port->gid = entry;
    port->gid.gid_index = index;
  }
  return has_gid;
}

static bool are_ports_restricted(void) { return *setting_value(SETTING_IB_HCA) != '\0'; }

/* WEFT_IB_HCA may name a whole device, as in "mlx5_0", or one of its ports, as in "mlx5_0:1". */
static bool is_port_allowed(const struct ibv_device *device, int number) {
  if (!are_ports_restricted()) return true;

  char port_name[sizeof device->name + sizeof ":-2147483648"];
  snprintf(port_name, sizeof port_name, "%s:%d", device->name, number);
  return setting_preference(SETTING_IB_HCA, device->name, port_name) != NONE;
}

/* Fills in a port whose device and number are set. Returns false if it cannot be used. */
static bool query_port(struct ibv_context *context, const gid_wishes *wishes, usable_port *port) {
  if (!is_port_allowed(port->device, port->number)) return false;
  if ((verbs.ibv_query_port)(context, port->number, (void *)&port->attributes) != 0) return false;
  return port->attributes.state == IBV_PORT_ACTIVE && choose_gid(context, wishes, port);
}

static status add_ports(port_search *search, struct ibv_device *device, struct ibv_context *context) {
  struct ibv_device_attr attributes;
  if (verbs.ibv_query_device(context, &attributes) != 0) return OK;

  for (int number = 1; number <= attributes.phys_port_cnt && search->ports.count < MAX_NIC_OFFERS; number++) {
    usable_port port = {.device = device, .number = (uint8_t)number};
    if (query_port(context, &search->wishes, &port)) TRY(VECTOR_PUSH(&search->memory, search->ports, port));
  }
  return OK;
}

/* A device that cannot be opened, such as one of another container, is passed over. */
static status find_ports(port_search *search, struct ibv_device **devices) {
  for (size_t i = 0; devices[i]; i++) {
    struct ibv_context *context = verbs.ibv_open_device(devices[i]);
    if (!context) continue;

    status added = add_ports(search, devices[i], context);
    verbs.ibv_close_device(context);
    TRY(added);
  }
  return OK;
}

static status explain_no_port(bool has_device, uint32_t wanted_gid) {
  phrase named = {""}, indexed = {""};
  if (are_ports_restricted()) named = phrase_of(" that %s names", setting_name(SETTING_IB_HCA));
  if (has_device && wanted_gid != NONE)
    indexed = phrase_of(" with an address at %s=%u", setting_name(SETTING_IB_GID), wanted_gid);
  return FAIL(has_device ? ERROR_SYSTEM : ERROR_UNAVAILABLE, "there is no active RDMA port%s%s", named.text,
              indexed.text);
}

/* Choosing one. */

/* Verbs gives the width and the speed of a port as one bit each, which is an index into these tables. */
static uint32_t megabits_per_second(const struct ibv_port_attr *port) {
  static const uint32_t lanes[CHAR_BIT] = {1, 4, 8, 12, 2};
  static const uint32_t lane_rates[CHAR_BIT] = {2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};
  if (!port->active_width || !port->active_speed) return 0;
  return lanes[__builtin_ctz(port->active_width)] * lane_rates[__builtin_ctz(port->active_speed)];
}

/* A host's slower NICs are for storage or management. And InfiniBand cannot reach Ethernet, so ranks must not be spread
 * over both: at the same rate, InfiniBand wins. */
static uint32_t merit_of(const struct ibv_port_attr *port) {
  return 2 * megabits_per_second(port) + (port->link_layer == IBV_LINK_LAYER_INFINIBAND);
}

static status choose_port(port_search *search, const char *gpu, const usable_port **chosen, path_kind *path) {
  typedef char device_folder[IBV_SYSFS_PATH_MAX + sizeof "/device"];
  device_folder *folders;
  TRY(ARENA_NEW(&search->memory, folders, search->ports.count));

  nic_candidate candidates[MAX_NIC_OFFERS];
  for (uint32_t i = 0; i < search->ports.count; i++) {
    const usable_port *port = &search->ports.at[i];
    snprintf(folders[i], sizeof folders[i], "%s/device", port->device->ibdev_path);
    candidates[i] =
        (nic_candidate){.name = port->device->name, .folder = folders[i], .merit = merit_of(&port->attributes)};
  }

  uint32_t index;
  TRY(this_machine_choose_nic(gpu, candidates, search->ports.count, &index, path));
  *chosen = &search->ports.at[index];
  return OK;
}

static void log_choice(const port_search *search, const char *gpu, const usable_port *chosen, path_kind path) {
  static atomic_flag has_warned = ATOMIC_FLAG_INIT; /* it publishes nothing */
  phrase port = phrase_of("%s:%d", chosen->device->name, chosen->number);
  if (*gpu) log_line(LOG_TRANSPORT, "GPU %s takes %s, by a path of the kind %s", gpu, port.text, path_names[path]);

  const char *unmet = gid_unmet_wish(&search->wishes, &chosen->gid);
  if (unmet && !atomic_flag_test_and_set(&has_warned))
    log_line(log_warning_topic(LOG_TRANSPORT), "%s takes GID %u, its best, although that is not what %s asks for",
             port.text, chosen->gid.gid_index, unmet);
}

/* Opening it. */

static status open_port(const usable_port *chosen, verbs_port *port) {
  port->context = verbs.ibv_open_device(chosen->device);
  if (!port->context) return FAIL(ERROR_SYSTEM, "cannot open %s: %s", chosen->device->name, strerror(errno));

  /* The proxy asks for the device's events, and must not wait for one. */
  fcntl(port->context->async_fd, F_SETFL, O_NONBLOCK);

  const struct ibv_port_attr *attributes = &chosen->attributes;
  port->number = chosen->number;
  port->gid_index = (uint8_t)chosen->gid.gid_index;
  port->max_message_bytes = attributes->max_msg_sz;
  port->address = (port_address){.gid = chosen->gid.gid,
                                 .lid = attributes->lid,
                                 .link_layer = attributes->link_layer,
                                 .mtu = attributes->active_mtu,
                                 .needs_global_route = attributes->flags & IBV_QPF_GRH_REQUIRED};
  return OK;
}

static status open_best_port(port_search *search, struct ibv_device **devices, const char *gpu, verbs_port *port) {
  TRY(find_ports(search, devices));
  if (search->ports.count == 0) return explain_no_port(devices[0] != NULL, search->wishes.index);

  const usable_port *chosen;
  TRY(choose_port(search, gpu, &chosen, &port->path));
  log_choice(search, gpu, chosen, port->path);
  return open_port(chosen, port);
}

static status read_settings(verbs_port *port) {
  uint64_t partition, service_level, traffic_class, timeout, retries;
  TRY(setting_number(SETTING_IB_PKEY, 0, UINT16_MAX, &partition));
  TRY(setting_number(SETTING_IB_SERVICE_LEVEL, 0, MAX_SERVICE_LEVEL, &service_level));
  TRY(setting_number(SETTING_IB_TRAFFIC_CLASS, 0, UINT8_MAX, &traffic_class));
  TRY(setting_number(SETTING_IB_TIMEOUT, 1, MAX_IB_TIMEOUT, &timeout));
  TRY(setting_number(SETTING_IB_RETRIES, 0, MAX_IB_RETRIES, &retries));

  port->partition = (uint16_t)partition;
  port->service_level = (uint8_t)service_level;
  port->traffic_class = (uint8_t)traffic_class;
  port->timeout = (uint8_t)timeout;
  port->retries = (uint8_t)retries;
  return OK;
}

status verbs_port_open(const char *gpu, verbs_port *port) {
  port_search search = {0};
  *port = (verbs_port){0};
  TRY(gid_wishes_read(&search.wishes));
  TRY(read_settings(port));

  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_library);
  if (!is_library_loaded) return FAIL(ERROR_UNAVAILABLE, "libibverbs.so.1 is missing or too old");

  struct ibv_device **devices = verbs.ibv_get_device_list(NULL);
  if (!devices) return explain_no_port(false, NONE);

  status result = open_best_port(&search, devices, gpu, port);
  verbs.ibv_free_device_list(devices);
  arena_free(&search.memory);
  return result;
}

/* Using it. */

status verbs_port_check_gpu_direct(const verbs_port *port) {
  path_kind level;
  TRY(path_gpu_direct_level(&level));
  if (port->path <= level) return OK;

  return FAIL(ERROR_UNAVAILABLE, "%s and the GPU are not behind one PCIe switch: their path is %s, and %s stops at %s",
              port->context->device->name, path_names[port->path], setting_name(SETTING_GPU_DIRECT), path_names[level]);
}

bool verbs_route(const verbs_port *own, const port_address *peer, struct ibv_ah_attr *route) {
  bool is_roce = own->address.link_layer == IBV_LINK_LAYER_ETHERNET;
  bool is_peer_roce = peer->link_layer == IBV_LINK_LAYER_ETHERNET;
  bool crosses_subnets = own->address.gid.global.subnet_prefix != peer->gid.global.subnet_prefix;

  /* Within an InfiniBand subnet the LID is usually enough. RoCE has no LIDs, and always goes by the GID. */
  *route = (struct ibv_ah_attr){.dlid = is_roce ? 0 : peer->lid, .sl = own->service_level, .port_num = own->number};
  route->is_global = is_roce || crosses_subnets || own->address.needs_global_route || peer->needs_global_route;
  if (route->is_global)
    route->grh = (struct ibv_global_route){
        .dgid = peer->gid, .sgid_index = own->gid_index, .hop_limit = UINT8_MAX, .traffic_class = own->traffic_class};

  return is_roce == is_peer_roce;
}
