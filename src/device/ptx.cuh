// Every piece of inline PTX, once, with the ordering that it gives.
#pragma once

#include "device/ptx/arithmetic.cuh"
#include "device/ptx/copies.cuh"
#include "device/ptx/memory.cuh"
#include "device/ptx/threads.cuh"
