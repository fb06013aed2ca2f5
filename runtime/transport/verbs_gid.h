/* Which entry of a port's table of GIDs becomes its address. A RoCE port has one for each of its IP addresses and each
 * version of RoCE. Any thread may call these functions. */
#ifndef WEFT_RUNTIME_TRANSPORT_VERBS_GID_H
#define WEFT_RUNTIME_TRANSPORT_VERBS_GID_H

#include <infiniband/verbs.h>

#include "support/common.h"
#include "support/status.h"

enum { MAX_GID_INDEX = UINT8_MAX };

/* What the WEFT_IB_ settings ask for. An index is binding, and the rest are preferences, as they are to NCCL. */
typedef struct {
  uint32_t index; /* or NONE */
  enum ibv_gid_type type;
  bool prefers_ipv6;
  union ibv_gid range; /* the GIDs that begin with its first `range_bits` bits are in the range */
  uint32_t range_bits;
} gid_wishes;

status gid_wishes_read(gid_wishes *wishes);

/* The index that a port must use, or NONE if it may choose. */
uint32_t gid_required_index(const gid_wishes *wishes, uint8_t link_layer);
/* Of a port's entries, the first with the highest rating is taken. */
uint32_t gid_rating(const gid_wishes *wishes, const struct ibv_gid_entry *entry);
/* The name of a setting that has been given and that the entry does not satisfy, or NULL. */
const char *gid_unmet_wish(const gid_wishes *wishes, const struct ibv_gid_entry *entry);

#endif
