// Each kernel is defined and instantiated in the file of its op.
#pragma once

#include "core/backend.h"

namespace fastanchors::FA_ISA {

FA_DECLARE_BACKEND

}  // namespace fastanchors::FA_ISA
