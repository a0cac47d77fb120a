#pragma once

#define CTXT_WORKERS IPUSIM_WORKERS
