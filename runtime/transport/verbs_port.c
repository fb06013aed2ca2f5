#include "runtime/transport/verbs_port.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "runtime/topology/pci.h"
#include "support/library.h"
#include "support/phrase.h"
#include "support/settings.h"

/* The ranges of these fields in InfiniBand. */
enum { MAX_GID_INDEX = UINT8_MAX, MAX_SERVICE_LEVEL = 15, MAX_TIMEOUT_EXPONENT = 31, MAX_RETRIES = 7 };

/* The kinds of entry in a port's table of GIDs, from worst to best. */
typedef enum { GID_NONE, GID_NOT_ROCE_V2, GID_LINK_LOCAL, GID_IPV6, GID_IPV4 } gid_quality;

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

static gid_quality rate_gid(const struct ibv_gid_entry *entry) {
  if (entry->gid_type != IBV_GID_TYPE_ROCE_V2) return GID_NOT_ROCE_V2;

  /* A RoCE v2 GID is an IPv6 address. Those in ::ffff:0:0/96 stand for IPv4, and those in fe80::/10 are link-local. */
  static const uint8_t ipv4_prefix[12] = {[10] = 0xff, [11] = 0xff};
  const uint8_t *address = entry->gid.raw;
  if (memcmp(address, ipv4_prefix, sizeof ipv4_prefix) == 0) return GID_IPV4;
  if (address[0] == 0xfe && (address[1] & 0xc0) == 0x80) return GID_LINK_LOCAL;
  return GID_IPV6;
}

/* Takes the GID at `wanted_gid`, or the best one if that is NONE. Returns false if there is none to take. */
static bool choose_gid(verbs_port *port, uint32_t table_length, uint32_t wanted_gid) {
  gid_quality best = GID_NONE;

  for (uint32_t index = 0; index < table_length && index <= MAX_GID_INDEX; index++) {
    if (wanted_gid != NONE && index != wanted_gid) continue;

    /* The table has holes, for which the query fails. */
    struct ibv_gid_entry entry;
    if (verbs._ibv_query_gid_ex(port->context, port->number, index, &entry, 0, sizeof entry) != 0) continue;

    gid_quality quality = rate_gid(&entry);
    if (quality <= best) continue;
    best = quality;
    port->gid_index = (uint8_t)index;
    port->address.gid = entry.gid;
  }
  return best != GID_NONE;
}

/* Fills in a port whose context and number are set. Returns false if it is not active, or has no usable GID. */
static bool query_port(verbs_port *port, uint32_t wanted_gid) {
  struct ibv_port_attr attributes = {0};
  if ((verbs.ibv_query_port)(port->context, port->number, (void *)&attributes) != 0) return false;
  if (attributes.state != IBV_PORT_ACTIVE) return false;

  port->max_message_bytes = attributes.max_msg_sz;
  port->address = (port_address){.lid = attributes.lid,
                                 .link_layer = attributes.link_layer,
                                 .mtu = attributes.active_mtu,
                                 .needs_global_route = attributes.flags & IBV_QPF_GRH_REQUIRED};

  /* NCCL's index is only for RoCE, and job scripts set it whatever the fabric. */
  if (attributes.link_layer == IBV_LINK_LAYER_INFINIBAND && !setting_is_given(SETTING_IB_GID)) wanted_gid = NONE;
  return choose_gid(port, (uint32_t)attributes.gid_tbl_len, wanted_gid);
}

static bool are_ports_restricted(void) { return *setting_value(SETTING_IB_HCA) != '\0'; }

/* WEFT_IB_HCA may name a whole device, as in "mlx5_0", or one of its ports, as in "mlx5_0:1". */
static bool is_port_allowed(const struct ibv_device *device, int number) {
  if (!are_ports_restricted()) return true;

  char port_name[sizeof device->name + sizeof ":-2147483648"];
  snprintf(port_name, sizeof port_name, "%s:%d", device->name, number);
  return setting_preference(SETTING_IB_HCA, device->name, port_name) != NONE;
}

/* Opens a device and takes its first usable port. If it has none, closes it again and returns false. */
static bool open_first_port(struct ibv_device *device, uint32_t wanted_gid, verbs_port *port) {
  port->context = verbs.ibv_open_device(device);
  if (!port->context) return false;

  struct ibv_device_attr attributes;
  if (verbs.ibv_query_device(port->context, &attributes) == 0) {
    for (int number = 1; number <= attributes.phys_port_cnt; number++) {
      port->number = (uint8_t)number;
      if (is_port_allowed(device, number) && query_port(port, wanted_gid)) return true;
    }
  }

  verbs.ibv_close_device(port->context);
  port->context = NULL;
  return false;
}

static uint32_t closeness_to_gpu(const struct ibv_device *device, const char *gpu) {
  char path[sizeof device->ibdev_path + sizeof "/device"];
  snprintf(path, sizeof path, "%s/device", device->ibdev_path);
  return pci_closeness(gpu, path);
}

/* `best` comes with the settings filled in. Its context stays NULL if no device has a usable port. Returns whether
 * there is any device. */
static bool open_nearest_port(const char *gpu, uint32_t wanted_gid, verbs_port *best) {
  struct ibv_device **devices = verbs.ibv_get_device_list(NULL);
  if (!devices) return false;
  bool has_device = devices[0] != NULL;

  for (size_t i = 0; devices[i]; i++) {
    verbs_port candidate = *best;
    candidate.closeness = closeness_to_gpu(devices[i], gpu);
    if (best->context && candidate.closeness <= best->closeness) continue;
    if (!open_first_port(devices[i], wanted_gid, &candidate)) continue;

    if (best->context) verbs.ibv_close_device(best->context);
    *best = candidate;
  }
  verbs.ibv_free_device_list(devices);
  return has_device;
}

static status explain_no_port(bool has_device, uint32_t wanted_gid) {
  phrase named = {""}, indexed = {""};
  if (are_ports_restricted()) named = phrase_of(" that %s names", setting_name(SETTING_IB_HCA));
  if (has_device && wanted_gid != NONE)
    indexed = phrase_of(" with an address at %s=%u", setting_name(SETTING_IB_GID), wanted_gid);
  return FAIL(has_device ? ERROR_SYSTEM : ERROR_UNAVAILABLE, "there is no active RDMA port%s%s", named.text,
              indexed.text);
}

/* `wanted_gid` becomes NONE unless the user has chosen an index. */
static status read_settings(verbs_port *port, uint32_t *wanted_gid) {
  uint64_t gid_index = NONE;
  uint64_t partition, service_level, traffic_class, timeout, retries;
  if (*setting_value(SETTING_IB_GID)) TRY(setting_number(SETTING_IB_GID, 0, MAX_GID_INDEX, &gid_index));
  TRY(setting_number(SETTING_IB_PKEY, 0, UINT16_MAX, &partition));
  TRY(setting_number(SETTING_IB_SERVICE_LEVEL, 0, MAX_SERVICE_LEVEL, &service_level));
  TRY(setting_number(SETTING_IB_TRAFFIC_CLASS, 0, UINT8_MAX, &traffic_class));
  TRY(setting_number(SETTING_IB_TIMEOUT, 1, MAX_TIMEOUT_EXPONENT, &timeout));
  TRY(setting_number(SETTING_IB_RETRIES, 0, MAX_RETRIES, &retries));

  *wanted_gid = (uint32_t)gid_index;
  port->partition = (uint16_t)partition;
  port->service_level = (uint8_t)service_level;
  port->traffic_class = (uint8_t)traffic_class;
  port->timeout = (uint8_t)timeout;
  port->retries = (uint8_t)retries;
  return OK;
}

status verbs_port_open(const char *gpu, verbs_port *port) {
  uint32_t wanted_gid;
  *port = (verbs_port){0};
  TRY(read_settings(port, &wanted_gid));

  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_library);
  if (!is_library_loaded) return FAIL(ERROR_UNAVAILABLE, "libibverbs.so.1 is missing or too old");

  bool has_device = open_nearest_port(gpu, wanted_gid, port);
  if (!port->context) return explain_no_port(has_device, wanted_gid);

  /* The proxy asks for the device's events, and must not wait for one. */
  fcntl(port->context->async_fd, F_SETFL, O_NONBLOCK);
  return OK;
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
