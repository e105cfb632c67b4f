// The GPU kernels of each objective.
#pragma once

#include "region/kernels.cuh"
#include "task_aligned/kernels.cuh"
#include "yolo/kernels.cuh"
#include "yolov5/kernels.cuh"
