/* One GPU for each rank of a job: which it takes, and what it needs to reach the others. */
#include "kernels/cuda/nccl.h"

#include "kernels/comm/ranks.h"

/* A GPU's number depends on what a process is shown, but its UUID does not. */
typedef struct {
    int host;
    cudaUUID_t gpu;
} Seat;

/* NCCL allocates buffers for each team as it first uses them, more on GPUs with more links. This
 * allows an H100 one GiB for each of three teams. */
static int64_t room_for_nccl(int64_t capacity) {
    return size_min(capacity >> 30, 48) * (64 << 20);
}

/* An exchange holds up the other ranks too, so its blocks go ahead of a product's. */
static bool open_urgent_stream(Gpu *gpu, Arena *arena, Error *err) {
    int lowest = 0, highest = 0;
    cudaStream_t queue = NULL;
    cudaError_t status = cudaDeviceGetStreamPriorityRange(&lowest, &highest);
    if (status == cudaSuccess)
        status = cudaStreamCreateWithPriority(&queue, cudaStreamNonBlocking, highest);
    return gpu_report(gpu, status, "making a stream", err) &&
           gpu_adopt_stream(gpu, &gpu->device.communicate, queue, arena, err);
}

bool cuda_connect(Device *device, Arena *arena, Error *err) {
    Gpu *gpu = (Gpu *)device;
    device->capacity -= room_for_nccl(device->capacity);
    return open_urgent_stream(gpu, arena, err) && nccl_open(gpu, arena, err);
}

/* The numbers wrap round where a scheduler shows each rank only its own GPUs. */
static Gpu *take_gpu(int first, Arena *arena, Error *err) {
    int count = 0, index = first + ranks()->local_rank;
    if (!cuda_count_gpus(&count, err)) return NULL;
    Device *device = cuda_open(first == 0 ? index % count : index, arena, err);
    return device && cuda_connect(device, arena, err) ? (Gpu *)device : NULL;
}

static bool check_seats(const Seat *seats, Error *err) {
    for (int rank = 0; rank < ranks()->count; rank++)
        for (int other = 0; other < rank; other++)
            if (memcmp(&seats[rank], &seats[other], sizeof *seats) == 0)
                return fail(err,
                            "ranks %d and %d would share a GPU, so their host has more ranks than "
                            "GPUs",
                            other, rank);
    return true;
}

Device *cuda_open_together(int first, Arena *arena, Error *err) {
    Seat *seats = arena_array(arena, ranks()->count, sizeof *seats, err);
    Gpu *gpu = seats ? take_gpu(first, arena, err) : NULL;
    if (!ranks_agree(gpu != NULL, err) || !gpu) return NULL;
    Seat own = {ranks()->host, gpu->uuid};
    return ranks_gather(seats, &own, sizeof own, err) && check_seats(seats, err) ? &gpu->device
                                                                                 : NULL;
}
