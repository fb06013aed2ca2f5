/* A transport plugin with nothing in it. A test opens it too, and fills it in with functions of its own. */
#include <weft_transport.h>

weft_transport weft_transport_plugin;
