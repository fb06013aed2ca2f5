#include "runtime/transport/verbs_port.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "runtime/topology/pci.h"
#include "support/library.h"
#include "support/phrase.h"
#include "support/settings.h"

verbs_library verbs;

static bool loaded;

#define TABLE_ENTRY(function) {#function, (void **)&verbs.function},

/* On an old kernel, a child that the program forks would take registered pages from under the NIC. */
static void load_library(void) {
  static const library_function functions[] = {VERBS_FUNCTIONS(TABLE_ENTRY)};
  loaded = library_open("libibverbs.so.1", functions, COUNT_OF(functions)) == OK;
  if (loaded && verbs.ibv_is_fork_initialized() == IBV_FORK_DISABLED) verbs.ibv_fork_init();
}

/* On Ethernet the best entry is RoCE v2 with an IPv4 address, and the worst is link-local. The table has holes. */
static int rate_gid(const struct ibv_gid_entry *entry) {
  static const uint8_t ipv4_prefix[12] = {[10] = 0xff, [11] = 0xff};
  if (entry->gid_type != IBV_GID_TYPE_ROCE_V2) return 1;
  if (memcmp(entry->gid.raw, ipv4_prefix, sizeof ipv4_prefix) == 0) return 4;
  return entry->gid.raw[0] == 0xfe && (entry->gid.raw[1] & 0xc0) == 0x80 ? 2 : 3;
}

static bool try_port(verbs_port *port, uint32_t wanted_gid) {
  struct ibv_port_attr facts = {0};
  if ((verbs.ibv_query_port)(port->context, port->number, (void *)&facts) != 0 || facts.state != IBV_PORT_ACTIVE)
    return false;
  port->largest_message = facts.max_msg_sz;
  port->address = (port_address){.lid = facts.lid,
                                 .link_layer = facts.link_layer,
                                 .mtu = facts.active_mtu,
                                 .needs_global_route = facts.flags & IBV_QPF_GRH_REQUIRED};
  int best = 0;
  for (uint32_t index = 0; index < min_u32((uint32_t)facts.gid_tbl_len, UINT8_MAX + 1); index++) {
    struct ibv_gid_entry entry;
    if (wanted_gid != NONE && index != wanted_gid) continue;
    if (verbs._ibv_query_gid_ex(port->context, port->number, index, &entry, 0, sizeof entry) != 0 ||
        rate_gid(&entry) <= best)
      continue;
    best = rate_gid(&entry);
    port->gid_index = (uint8_t)index;
    port->address.gid = entry.gid;
  }
  return best > 0;
}

static bool try_device(struct ibv_device *device, uint32_t wanted_gid, verbs_port *port) {
  const char *wanted = setting_value(SETTING_IB_HCA);
  struct ibv_device_attr facts;
  if (!(port->context = verbs.ibv_open_device(device))) return false;
  int ports = verbs.ibv_query_device(port->context, &facts) == 0 ? facts.phys_port_cnt : 0;
  for (int number = 1; number <= ports; number++) {
    char name[sizeof device->name + 16];
    snprintf(name, sizeof name, "%s:%d", device->name, number);
    port->number = (uint8_t)number;
    if ((!*wanted || setting_preference(SETTING_IB_HCA, device->name, name) != NONE) && try_port(port, wanted_gid))
      return true;
  }
  verbs.ibv_close_device(port->context);
  port->context = NULL;
  return false;
}

static status read_settings(verbs_port *port, uint64_t *gid) {
  uint64_t partition, level, traffic, timeout, retries;
  if (*setting_value(SETTING_IB_GID)) TRY(setting_number(SETTING_IB_GID, 0, UINT8_MAX, gid));
  TRY(setting_number(SETTING_IB_PKEY, 0, UINT16_MAX, &partition));
  TRY(setting_number(SETTING_IB_SERVICE_LEVEL, 0, 15, &level));
  TRY(setting_number(SETTING_IB_TRAFFIC_CLASS, 0, UINT8_MAX, &traffic));
  TRY(setting_number(SETTING_IB_TIMEOUT, 1, 31, &timeout));
  TRY(setting_number(SETTING_IB_RETRIES, 0, 7, &retries));
  *port = (verbs_port){.partition = (uint16_t)partition,
                       .service_level = (uint8_t)level,
                       .traffic_class = (uint8_t)traffic,
                       .timeout = (uint8_t)timeout,
                       .retries = (uint8_t)retries};
  return OK;
}

static void keep_if_nearer(struct ibv_device *device, const char *gpu, uint32_t wanted_gid, verbs_port *best) {
  char path[sizeof device->ibdev_path + 8];
  verbs_port port = *best;
  snprintf(path, sizeof path, "%s/device", device->ibdev_path);
  port.closeness = pci_closeness(gpu, path);
  if ((best->context && port.closeness <= best->closeness) || !try_device(device, wanted_gid, &port)) return;
  if (best->context) verbs.ibv_close_device(best->context);
  *best = port;
}

status verbs_port_open(const char *gpu, verbs_port *port) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  uint64_t gid = NONE;
  *port = (verbs_port){0};
  TRY(read_settings(port, &gid));
  pthread_once(&once, load_library);
  if (!loaded) return FAIL(ERROR_UNAVAILABLE, "libibverbs.so.1 is missing or too old");
  struct ibv_device **devices = verbs.ibv_get_device_list(NULL);
  for (struct ibv_device **each = devices; each && *each; each++) keep_if_nearer(*each, gpu, (uint32_t)gid, port);
  if (devices) verbs.ibv_free_device_list(devices);
  if (!port->context)
    return FAIL(ERROR_UNAVAILABLE, "there is no active RDMA port%s",
                *setting_value(SETTING_IB_HCA) ? phrase_of(" that %s names", setting_name(SETTING_IB_HCA)).text : "");
  fcntl(port->context->async_fd, F_SETFL, O_NONBLOCK);
  return OK;
}

bool verbs_route(const verbs_port *own, const port_address *peer, struct ibv_ah_attr *route) {
  bool ethernet = own->address.link_layer == IBV_LINK_LAYER_ETHERNET;
  *route = (struct ibv_ah_attr){.dlid = ethernet ? 0 : peer->lid, .sl = own->service_level, .port_num = own->number};
  route->is_global = ethernet || own->address.needs_global_route || peer->needs_global_route ||
                     own->address.gid.global.subnet_prefix != peer->gid.global.subnet_prefix;
  if (route->is_global)
    route->grh = (struct ibv_global_route){
        .dgid = peer->gid, .sgid_index = own->gid_index, .hop_limit = UINT8_MAX, .traffic_class = own->traffic_class};
  return ethernet == (peer->link_layer == IBV_LINK_LAYER_ETHERNET);
}
