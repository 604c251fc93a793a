// Each kernel is defined and instantiated in the file of its op.
#pragma once

#include "core/backend.h"

namespace fastanchors::cuda {

FA_DECLARE_BACKEND

}  // namespace fastanchors::cuda
