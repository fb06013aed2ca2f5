/* What the rules of the other runtimes share. */
#ifndef WEFT_PEERS_RULES_H
#define WEFT_PEERS_RULES_H

#include "compiler-tools/peers/peer.h"

typedef struct {
  arena memory;
  const checked_plan *checked;
  peer_runtime peer;
  diagnostics *out;
  map said; /* the rules that have been reported */
} peer_check;

/* The message follows the runtime's name. A rule is known by its format, and is reported once, where it is first
 * broken. */
diagnostic *break_rule(peer_check *check, severity level, place where, const char *format, ...) PRINTF_LIKE(4);
#define refuse(c, ...) break_rule(c, SEVERITY_ERROR, __VA_ARGS__)
#define caution(c, ...) break_rule(c, SEVERITY_WARNING, __VA_ARGS__)

/* The rules of the runtimes that read XML: of the elements, and of the text as their parser reads it. */
status check_msccl_elements(peer_check *check);
void check_msccl_text(peer_check *check);
/* Finds whether a call of up to `max_bytes` would hang for want of buffering. `chunks` is nchunksperloop. */
status check_msccl_buffering(peer_check *check, const char *protocol_name, uint64_t chunks, uint64_t max_bytes);

/* The rules of MSCCL++: of each op, and of the order between them. */
status check_mscclpp_ops(peer_check *check);
status check_mscclpp_order(peer_check *check);

#endif
