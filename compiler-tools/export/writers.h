/* The parts of an export. Each gives ERROR_UNAVAILABLE or ERROR_LIMIT for a plan that it cannot write. */
#ifndef WEFT_EXPORT_WRITERS_H
#define WEFT_EXPORT_WRITERS_H

#include "compiler-tools/export/export.h"
#include "compiler-tools/optimise/optimise.h"

/* Makes a plan in levels whose steps touch other ranks only to send them messages. Lane r * copies + k is copy k on
 * rank r. Free the plan whatever the status. */
status rewrite_as_messages(const checked_plan *source, uint32_t copies, optimised_plan *result);
/* From that, makes one whose lanes each have one peer and whose steps are MSCCL's simplest. Free it likewise. */
status split_by_peer(const plan *messages, plan *result);

/* These write a plan as it stands. `peer` is the runtime whose dialect to write, or NONE. */
status write_weft_moves(const plan *plan, const uint32_t *order, FILE *stream);
status write_weft_lanes(const plan *plan, FILE *stream);
status write_msccl_xml(const plan *plan, uint32_t peer, FILE *stream);
status write_mscclpp_json(const optimised_plan *messages, FILE *stream);

/* Writes a name in quotes. It must be UTF-8. */
status write_json_string(const char *text, FILE *stream);

#endif
