/* kernels/comm/ranks.h: the processes of one job, and small messages between their hosts.
 *
 * A process that no launcher started is a job of one rank: it never starts MPI, and every call here
 * returns at once. Otherwise all ranks make the same calls in the same order, from the main thread,
 * and a call fails if the other ranks have not joined it by the deadline. Tensors travel through
 * kernels/comm/collectives.h instead.
 *
 * A rank that meets a fatal error just returns it, even if that skips some of these calls. `main`
 * then calls ranks_fail, which makes every wait on the other ranks fail, and the cause is printed
 * once. */
#pragma once

#include "base/arena.h"

typedef struct {
    int rank, count;
    int local_rank, local_count; /* among those on this host */
    int host, hosts;             /* numbered in the order of their first ranks */
    int cores;       /* this rank's share of the cores that it may run on; 0 when alone */
    double deadline; /* in seconds, for any one wait on the others */
} Ranks;

/* This process's rank and host. Before ranks_start, the job has one rank. */
const Ranks *ranks(void);

typedef struct {
    char text[96];
} RankName;

RankName ranks_name(int rank); /* rank 3 on node7 */

enum { DEFAULT_DEADLINE = 600 };
void ranks_set_deadline(double seconds);

/* All-reduce on the host: every rank's `values` are replaced by the same result. */
bool ranks_sum(double *values, int64_t count, Error *err);
bool ranks_max(double *values, int64_t count, Error *err);

bool ranks_broadcast(void *data, int64_t bytes, int from, Error *err);

/* `all` gets every rank's `bytes`, in the order of the ranks. */
bool ranks_gather(void *all, const void *own, int64_t bytes, Error *err);

/* Between two ranks. The others take no part. */
bool ranks_send(const void *data, int64_t bytes, int to, Error *err);
bool ranks_receive(void *data, int64_t bytes, int from, Error *err);

/* True if every rank is `ok`. Otherwise all ranks get the error of the first failing rank, prefixed
 * with its name unless it is rank 0, and may carry on. If the failing rank has skipped calls since
 * the last agreement, all ranks still get its error, but every later call fails too. */
bool ranks_agree(bool ok, Error *err);

/* The same without a deadline, for long work that only some ranks do while the others sleep. An
 * error is reported without waiting for that work, and no rank can carry on after it. */
bool ranks_agree_patiently(bool ok, Error *err);

/* For a loop that polls a GPU: false, with the cause, once any rank has failed. */
bool ranks_are_well(Error *err);

/* For such a loop when it times out. `err` becomes the cause that the ranks agree on, in which
 * another rank's own error takes precedence over the timeout. Returns false. */
bool ranks_give_up(Error *err);

/* The rest is for `main`. A command that needs only one process calls ranks_choose_one instead of
 * ranks_start. It returns true in exactly one of the launcher's processes. */
bool ranks_start(Error *err);
bool ranks_choose_one(void);

/* Tells the other ranks that this one has failed, and replaces `err` by the root cause. Returns
 * true on the one rank that should print it. */
bool ranks_fail(Error *err);

/* Leaves the job, and returns the status to exit with. Under mpirun, only 0 ever returns. */
int ranks_finish(int status);
