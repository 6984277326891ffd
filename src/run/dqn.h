#pragma once

// The public API: training, resuming, evaluation, export and reports.
#include "core/error.h"
#include "run/policy.h"
#include "run/presets.h"
#include "run/report.h"
#include "run/run.h"
