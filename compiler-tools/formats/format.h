/* The plan formats. A reader reports faults of the text as diagnostics and returns OK; it fails only for want of
 * memory or of its parser, or with ERROR_LIMIT. A plan that was read with `syntax` or `bounds` errors must only be
 * freed. */
#ifndef WEFT_FORMATS_FORMAT_H
#define WEFT_FORMATS_FORMAT_H

#include "compiler-tools/formats/text.h"
#include "compiler-tools/ir/diagnostics.h"
#include "compiler-tools/ir/plan.h"

/* The same file as another runtime would run it at an awkward size. Its faults are only warnings. */
typedef struct {
  const char *condition; /* opens the warning, as in "when ..." */
  bool races_only;       /* other faults are not reported */
  plan plan;
} plan_variant;

enum { MAX_VARIANTS = 2 };
#define MSCCLPP_WRAP_CONDITION "when the scratch ring of reuse_resources wraps"

/* What a reader gives. The caller frees the plan and the variants, whatever the status. */
typedef struct {
  plan plan;
  plan_variant variants[MAX_VARIANTS];
  uint32_t variant_count;
  bool lacks_collective; /* the plan is custom only until its steps show a collective */
} reading;

typedef struct {
  bytes text;
  bool recoded; /* it is UTF-8, whatever it declares */
} plan_text;

status msccl_xml_read(plan_text source, reading *result, diagnostics *out);
status mscclpp_json_read(plan_text source, reading *result, diagnostics *out);
status solver_json_read(plan_text source, reading *result, diagnostics *out);

extern const dialect msccl_xml_words, mscclpp_words;

enum { WEFT_FORMAT_VERSION = 1 };
status weft_json_read(plan_text source, reading *result, diagnostics *out);

/* Decodes `text` in place, with memory from `memory`, and reads it in the format that its content shows. */
status format_read(arena *memory, bytes *text, text_form *saved, reading *result, diagnostics *out);
/* Frees the variants, and leaves the plan. */
void reading_drop_variants(reading *result);

#endif
