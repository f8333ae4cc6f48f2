#include "tests/emulator/nccl/board.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The others open the maker's descriptor through /proc. The inode tells if it is still the same. */
struct Address {
    int process, file;
    ino_t inode;
};

static const size_t SEATS_BYTES = MOST_RANKS * sizeof(Seat);

static ino_t inode_of(int file) {
    struct stat status;
    return fstat(file, &status) == 0 ? status.st_ino : 0;
}

ncclUniqueId board_create() {
    int file = memfd_create("emulated NCCL", MFD_CLOEXEC);
    require(file >= 0 && ftruncate(file, SEATS_BYTES) == 0, "cannot make memory to share");
    Address address = {getpid(), file, inode_of(file)};
    ncclUniqueId id = {};
    memcpy(&id, &address, sizeof address);
    return id;
}

/* A rank holds a lock on one byte for as long as it is there. */
static struct flock lock_of(int rank) {
    return {F_WRLCK, SEEK_SET, rank, 1};
}

bool board_join(Board *board, ncclUniqueId id, int rank, int ranks) {
    Address address;
    memcpy(&address, &id, sizeof address);
    require(address.process > 0, "an id that ncclGetUniqueId did not make");
    std::string path =
        "/proc/" + std::to_string(address.process) + "/fd/" + std::to_string(address.file);
    struct stat status;
    if (stat(path.c_str(), &status) != 0 || status.st_ino != address.inode) return false;
    int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    if (file < 0) return false;
    void *seats = mmap(NULL, SEATS_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    require(seats != MAP_FAILED, "cannot map shared memory");
    *board = {file, address.process == getpid() ? address.file : -1, rank, ranks, (Seat *)seats};
    struct flock lock = lock_of(rank);
    require(fcntl(file, F_OFD_SETLK, &lock) == 0, "two processes join as rank %d", rank);
    Seat &seat = board->seats[rank];
    seat.ranks = ranks;
    seat.gpu = gpu_identity(current_gpu());
    seat.process = getpid();
    return true;
}

void board_leave(Board *board) {
    munmap(board->seats, SEATS_BYTES);
    close(board->file);
    if (board->makers_file >= 0) close(board->makers_file);
}

bool board_has_left(const Board &board, int rank) {
    struct flock lock = lock_of(rank);
    return rank != board.rank && board.seats[rank].process != 0 &&
           fcntl(board.file, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

static off_t start_of(int rank, Shelf shelf) {
    return (off_t)(1 + 3 * rank + shelf) << 32;
}

void board_write(const Board &board, Shelf shelf, int64_t offset, const void *data, int64_t bytes) {
    require(offset + bytes < 1LL << 31, "a collective of 2 GiB is not emulated");
    require(pwrite(board.file, data, bytes, start_of(board.rank, shelf) + offset) == bytes,
            "cannot write to shared memory");
}

void board_read(const Board &board, int rank, Shelf shelf, int64_t offset, void *data,
                int64_t bytes) {
    require(pread(board.file, data, bytes, start_of(rank, shelf) + offset) == bytes,
            "cannot read shared memory");
}
