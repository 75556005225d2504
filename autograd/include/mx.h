/* The whole runtime, without Lua. Build with `pkg-config --cflags --libs mx`. */
#ifndef MX_H
#define MX_H

#include "mx/custom.h"
#include "mx/exchange.h"
#include "mx/invoke.h"
#include "mx/io.h"
#include "mx/model.h"
#include "mx/ndarray.h"
#include "mx/runtime.h"
#include "mx/signature.h"
#include "mx/status.h"
#include "mx/symbol.h"
#include "mx/trainer.h"

#endif
