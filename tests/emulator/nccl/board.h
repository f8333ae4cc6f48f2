/* tests/emulator/nccl/board.h: what the processes of one communicator share.
 *
 * It is a sparse file in memory that has no name, so it goes with the last process that has it
 * open, however that ends. A rank writes to its own parts only, and never waits to. */
#pragma once

#include <nccl.h>

#include <atomic>

#include "tests/emulator/emulator.h"

enum { MOST_RANKS = 16 };

struct Seat {
    std::atomic<int> process; /* 0 until the rank has joined; written after the next two */
    int ranks;
    cudaUUID_t gpu;
    std::atomic<bool> closing;
    std::atomic<int64_t> announced; /* calls that its host has made */
    std::atomic<int64_t> posted;    /* groups for which its stream has handed in the data */
};

struct Board {
    int file, makers_file; /* the second keeps the id valid, in the process that made it */
    int rank, ranks;
    Seat *seats;
};

/* A rank's calls, and the data of its latest even and odd group. Two are enough: it starts a third
 * only when all have posted the second, and so have finished with the first. */
enum Shelf { CALLS, EVEN_DATA, ODD_DATA };

ncclUniqueId board_create();
bool board_join(Board *board, ncclUniqueId id, int rank,
                int ranks); /* false if its maker is gone */
void board_leave(Board *board);
bool board_has_left(const Board &board, int rank); /* or died, having joined */

void board_write(const Board &board, Shelf shelf, int64_t offset, const void *data, int64_t bytes);
void board_read(const Board &board, int rank, Shelf shelf, int64_t offset, void *data,
                int64_t bytes);
