/* kernels/comm/mpi/point_to_point.h: messages between ranks, with waits that never hang.
 *
 * A rank posts some sends and receives, and then waits for all of them. Between two ranks, messages
 * match in the order in which they were posted. A rank that fails or times out sends an alarm,
 * which interrupts the other ranks' waits. The ranks then agree on one root cause. From then on
 * nothing is posted, and every wait fails at once with that cause. */
#pragma once

#include "base/arena.h"

enum {
    MOST_BYTES_POSTED = 1 << 20, /* in one message */
    MOST_POSTS = 32,             /* sends to one rank between two waits, and as many receives */
};

typedef struct {
    int rank, count;
    const double *deadline;        /* in seconds; read at each wait */
    const char *(*name)(int rank); /* for messages; valid until the next call */
} P2pJob;

bool p2p_open(P2pJob job, Arena *arena, Error *err);

/* An empty message is not sent. */
void p2p_send(const void *data, int64_t bytes, int to);
void p2p_receive(void *data, int64_t bytes, int from);

/* `what` names the operation in the message after a timeout, as in "a broadcast". */
bool p2p_wait(const char *what, Error *err);

/* ranks_agree, with a deadline of its own. */
bool p2p_agree(bool ok, const char *what, double deadline, Error *err);

/* Sends the alarm with `err`, and replaces `err` by the agreed cause. Returns false. */
bool p2p_fail(Error *err);
bool p2p_give_up(Error *err); /* the same after a timeout, which is a weaker cause */

/* False, with the cause, once this rank has sent or seen an alarm. p2p_listen polls first. */
bool p2p_is_sound(Error *err);
bool p2p_listen(Error *err);

/* After the alarm: whether the cause is this rank's, and whether every rank answered. */
bool p2p_is_culprit(void);
bool p2p_heard_all(void);
