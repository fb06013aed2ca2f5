/* libibverbs, opened at run time, and the choice of a port and of how to address it. */
#ifndef WEFT_RUNTIME_TRANSPORT_VERBS_PORT_H
#define WEFT_RUNTIME_TRANSPORT_VERBS_PORT_H

#include <infiniband/verbs.h>

#include "support/common.h"
#include "support/status.h"

/* Some of these names are also macros in verbs.h, so they are called in brackets: (verbs.ibv_reg_mr)(...). */
// clang-format off
#define VERBS_FUNCTIONS(X) \
  X(ibv_get_device_list) X(ibv_free_device_list) X(ibv_open_device) X(ibv_close_device) X(ibv_query_device) \
  X(ibv_query_port) X(_ibv_query_gid_ex) X(ibv_alloc_pd) X(ibv_dealloc_pd) X(ibv_reg_mr) X(ibv_dereg_mr) \
  X(ibv_create_cq) X(ibv_destroy_cq) X(ibv_create_qp) X(ibv_modify_qp) X(ibv_destroy_qp) X(ibv_reg_dmabuf_mr) \
  X(ibv_is_fork_initialized) X(ibv_fork_init) X(ibv_get_async_event) X(ibv_ack_async_event) X(ibv_event_type_str)
// clang-format on

#define DECLARE_POINTER(function) __typeof__ (&(function))(function);
typedef struct {
  VERBS_FUNCTIONS(DECLARE_POINTER)
} verbs_library;
#undef DECLARE_POINTER

extern verbs_library verbs;

/* How others reach a port. */
typedef struct {
  union ibv_gid gid;
  uint16_t lid;
  uint8_t link_layer, mtu;
  bool needs_global_route;
} port_address;

typedef struct {
  struct ibv_context *context;
  uint8_t number, gid_index;
  uint8_t service_level, traffic_class, timeout, retries;
  uint16_t partition;
  uint32_t largest_message;
  uint32_t closeness; /* to the GPU */
  port_address address;
} verbs_port;

/* Of the active ports that WEFT_IB_HCA allows, opens the nearest to a GPU, or else the first. */
status verbs_port_open(const char *gpu, verbs_port *port);

/* Returns false for ports that cannot reach each other. */
bool verbs_route(const verbs_port *own, const port_address *peer, struct ibv_ah_attr *route);

#endif
