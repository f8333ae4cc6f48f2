/* One GPU for each rank of a job: which GPU a rank takes, and how it connects to the others. */
#include "kernels/comm/ranks.h"
#include "kernels/cuda/runtime.h"

/* A GPU's number depends on CUDA_VISIBLE_DEVICES, but its UUID does not. */
typedef struct {
    int host;
    cudaUUID_t gpu;
} GpuId;

/* A collective holds up the other ranks too, so its stream has priority over the compute stream. */
bool cuda_connect(Device *device, Arena *arena, Error *err) {
    Gpu *gpu = (Gpu *)device;
    /* NCCL allocates buffers for each process group on first use, more on GPUs with more links.
     * This allows an H100 one GiB for each of three groups. */
    device->capacity -= size_min(device->capacity >> 30, 48) * (64 << 20);
    int lowest = 0, highest = 0;
    cudaStream_t queue = NULL;
    cudaError_t status = cudaDeviceGetStreamPriorityRange(&lowest, &highest);
    if (status == cudaSuccess)
        status = cudaStreamCreateWithPriority(&queue, cudaStreamNonBlocking, highest);
    return gpu_report(gpu, status, "making a stream", err) &&
           gpu_adopt_stream(gpu, &device->communicate, queue, arena, err) &&
           nccl_open(gpu, arena, err);
}

/* The index wraps around for a scheduler that shows each rank only its own GPUs. */
static Gpu *take_gpu(int first, Arena *arena, Error *err) {
    int count = 0, index = first + ranks()->local_rank;
    if (!cuda_count_gpus(&count, err)) return NULL;
    Device *device = cuda_open(first == 0 ? index % count : index, arena, err);
    return device && cuda_connect(device, arena, err) ? (Gpu *)device : NULL;
}

static bool check_distinct(const GpuId *ids, Error *err) {
    for (int rank = 0; rank < ranks()->count; rank++)
        for (int other = 0; other < rank; other++)
            if (memcmp(&ids[rank], &ids[other], sizeof *ids) == 0)
                return fail(err,
                            "ranks %d and %d would share a GPU, so their host has more ranks than "
                            "GPUs",
                            other, rank);
    return true;
}

Device *cuda_open_together(int first, Arena *arena, Error *err) {
    GpuId *ids = arena_array(arena, ranks()->count, sizeof *ids, err);
    Gpu *gpu = ids ? take_gpu(first, arena, err) : NULL;
    if (!ranks_agree(gpu != NULL, err) || !gpu) return NULL;
    GpuId own = {ranks()->host, gpu->uuid};
    return ranks_gather(ids, &own, sizeof own, err) && check_distinct(ids, err) ? &gpu->device
                                                                                : NULL;
}
