/* Writes a plan in any format. Its lanes and steps are kept where the format can hold them. Otherwise it is rewritten
 * from its flow of values, which keeps the data that crosses between ranks and the order of every reduction. */
#ifndef WEFT_EXPORT_EXPORT_H
#define WEFT_EXPORT_EXPORT_H

#include "compiler-tools/peers/peer.h"

typedef enum { EXPORT_WEFT, EXPORT_MSCCL_XML, EXPORT_MSCCLPP_JSON, EXPORT_LISTING, EXPORT_FORMATS } export_format;

extern const char *const export_names[EXPORT_FORMATS];

typedef struct {
  export_format format;
  bool as_moves;   /* in weft's format, leave out lanes and waits */
  uint32_t where;  /* the one placement to serve, or NONE */
  uint32_t copies; /* of a rewritten plan, side by side; 0 means 1 */
  uint32_t peer;   /* that must be able to run it, or NONE */
} export_options;

/* Unless it is a listing, the text has been read back and verified, and has the plan's result. The caller frees it
 * whatever the status. A plan that the format cannot express gives ERROR_UNAVAILABLE. */
status export_plan(const checked_plan *source, export_options options, char **text, size_t *size);

#endif
