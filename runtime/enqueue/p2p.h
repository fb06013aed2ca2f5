/* Turns sends, receives and uneven all-to-alls into p2p ops. Each op runs one rank's part of a small verified plan on a
 * channel; interpreter/protocol/p2p.h says how. */
#ifndef WEFT_RUNTIME_ENQUEUE_P2P_H
#define WEFT_RUNTIME_ENQUEUE_P2P_H

#include "runtime/enqueue/launch_builder.h"
#include "runtime/enqueue/rows_launch.h"

typedef enum { P2P_PACKETS, P2P_BULK, P2P_PROXIED, P2P_PROTOCOLS } p2p_protocol;

typedef struct {
  const code_word *code; /* on the device; NULL until an op needs it */
  program_id id;
  uint32_t words;
  uint32_t requests; /* to the proxy, in each pass */
} p2p_program;

/* A zeroed one is empty. */
typedef struct {
  p2p_program by_part[P2P_PROTOCOLS][2]; /* the sender's and the receiver's */
} p2p_programs;

status p2p_add_call(const enqueue_context *context, p2p_programs *programs, const weft_call *call,
                    launch_builder *builder);
/* The launch has its row_move already, which gives the rows' type and length. */
status p2p_add_rows(const enqueue_context *context, p2p_programs *programs, const row_transfer *transfer,
                    launch_builder *builder);

#endif
