/* kernels/comm/ranks.h: the processes of one job, and what their hosts tell one another.
 *
 * A process that no launcher started is a job of one rank: it never starts MPI, and every call here
 * returns at once. Otherwise all ranks make the same calls in the same order, from the main thread,
 * and a call fails if the others have not joined it by the deadline. Tensors do not travel this
 * way, but through kernels/comm/collectives.h.
 *
 * An error that ends the command needs no call here. A rank just returns it, whatever it skips:
 * ranks_fail then makes every wait of the others fail, and the cause is printed once. */
#pragma once

#include "base/arena.h"

typedef struct {
    int rank, count;
    int local_rank, local_count; /* among those on this host */
    int host, hosts;             /* numbered in the order of their first ranks */
    int cores;                   /* its share of those it may run on; 0 when alone */
    double deadline;             /* in seconds, for any one wait on the others */
} Ranks;

/* This process's place. Until ranks_start it is alone. */
const Ranks *ranks(void);

typedef struct {
    char text[96];
} RankName;

RankName ranks_name(int rank); /* rank 3 on node7 */

enum { DEFAULT_DEADLINE = 600 };
void ranks_set_deadline(double seconds);

/* Each replaces `values` by the same result on every rank. */
bool ranks_sum(double *values, int64_t count, Error *err);
bool ranks_max(double *values, int64_t count, Error *err);

bool ranks_broadcast(void *data, int64_t bytes, int from, Error *err);

/* `all` gets every rank's `bytes`, in the order of the ranks. */
bool ranks_gather(void *all, const void *own, int64_t bytes, Error *err);

/* Between two ranks. The others take no part. */
bool ranks_send(const void *data, int64_t bytes, int to, Error *err);
bool ranks_receive(void *data, int64_t bytes, int from, Error *err);

/* True if every rank is `ok`. If not, all get the error of the first that is not, with its name
 * unless it is rank 0, and may carry on. A rank that is not `ok` may have skipped calls since the
 * last agreement: all still get its error, but every later call fails too. */
bool ranks_agree(bool ok, Error *err);

/* The same without a deadline, for work of any length that only some ranks do. The others sleep.
 * An error does not wait for that work, and no rank can carry on after it. */
bool ranks_agree_patiently(bool ok, Error *err);

/* For a loop that waits by other means: false, with the cause, once any rank has failed. */
bool ranks_are_well(Error *err);

/* For such a loop, when it has waited in vain. `err` becomes the cause that the ranks settle on: an
 * error of another's own goes before it. Returns false. */
bool ranks_give_up(Error *err);

/* The rest is for `main`. A command that has no use for ranks calls ranks_choose_one in place of
 * ranks_start: that is true in one of a launcher's processes, which then works alone. */
bool ranks_start(Error *err);
bool ranks_choose_one(void);

/* Tells the others. True on the one rank that is to print `err`, which becomes the first cause. */
bool ranks_fail(Error *err);

/* Leaves the job, and returns the status to exit with. Under mpirun, only 0 ever returns. */
int ranks_finish(int status);
