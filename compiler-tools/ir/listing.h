/* The IR as text. */
#ifndef WEFT_IR_LISTING_H
#define WEFT_IR_LISTING_H

#include <stdio.h>

#include "compiler-tools/ir/plan.h"

/* Lane by lane, with what each step waits for. */
status plan_list(const plan *plan, FILE *stream);

/* Step by step, as a pass left them. Does nothing without a stream. */
void plan_list_after(const char *pass, const plan *plan, FILE *stream);

#endif
