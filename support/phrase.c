#include "support/phrase.h"

#include <stdarg.h>
#include <stdio.h>

phrase phrase_of(const char *format, ...) {
  phrase result;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(result.text, sizeof result.text, format, arguments);
  va_end(arguments);
  return result;
}
