/* A line on a terminal that shows how far long work has come. */
#ifndef WEFT_CLI_PROGRESS_H
#define WEFT_CLI_PROGRESS_H

/* Does nothing unless standard error is a terminal. Work that ends within half a second shows nothing. */
void progress_show(void);
/* Clears the line, before anything else is printed. */
void progress_clear(void);

#endif
