#pragma once

#include "runtime/core/backend.h"

extern const Transport thread_transport;
