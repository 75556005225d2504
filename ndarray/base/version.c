#include "mx/runtime.h"

const char *mx_version(void) { return MX_VERSION; }
