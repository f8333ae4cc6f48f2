/* One card for each rank of a job: which it takes, and what it needs to reach the others. */
#include "kernels/cuda/nccl.h"

#include "kernels/comm/ranks.h"

/* A card's number depends on what a process is shown, but its UUID does not. */
typedef struct {
    int host;
    cudaUUID_t card;
} Seat;

/* NCCL allocates buffers for each team as it first uses them, more on cards with more links. This
 * allows an H100 one GiB for each of three teams. */
static int64_t room_for_nccl(int64_t capacity) {
    return size_min(capacity >> 30, 48) * (64 << 20);
}

/* An exchange holds up the other ranks too, so its blocks go ahead of a product's. */
static bool open_urgent_stream(Card *card, Pool *pool, Error *err) {
    int lowest = 0, highest = 0;
    cudaStream_t queue = NULL;
    cudaError_t status = cudaDeviceGetStreamPriorityRange(&lowest, &highest);
    if (status == cudaSuccess)
        status = cudaStreamCreateWithPriority(&queue, cudaStreamNonBlocking, highest);
    return card_report(card, status, "making a stream", err) &&
           card_adopt_stream(card, &card->device.communicate, queue, pool, err);
}

bool cuda_connect(Device *device, Pool *pool, Error *err) {
    Card *card = (Card *)device;
    device->capacity -= room_for_nccl(device->capacity);
    return open_urgent_stream(card, pool, err) && nccl_open(card, pool, err);
}

/* The numbers wrap round where a scheduler shows each rank only its own cards. */
static Card *take_card(int first, Pool *pool, Error *err) {
    int count = 0, index = first + ranks()->local_rank;
    if (!cuda_count_cards(&count, err)) return NULL;
    Device *device = cuda_open(first == 0 ? index % count : index, pool, err);
    return device && cuda_connect(device, pool, err) ? (Card *)device : NULL;
}

static bool check_seats(const Seat *seats, Error *err) {
    for (int rank = 0; rank < ranks()->count; rank++)
        for (int other = 0; other < rank; other++)
            if (memcmp(&seats[rank], &seats[other], sizeof *seats) == 0)
                return fail(err,
                            "ranks %d and %d would share a card, so their host has more ranks than "
                            "cards",
                            other, rank);
    return true;
}

Device *cuda_open_together(int first, Pool *pool, Error *err) {
    Seat *seats = pool_array(pool, ranks()->count, sizeof *seats, err);
    Card *card = seats ? take_card(first, pool, err) : NULL;
    if (!ranks_agree(card != NULL, err) || !card) return NULL;
    Seat own = {ranks()->host, card->uuid};
    return ranks_gather(seats, &own, sizeof own, err) && check_seats(seats, err) ? &card->device
                                                                                 : NULL;
}
