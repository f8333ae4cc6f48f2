/* kernels/comm/mpi/point_to_point.h: messages between ranks, in waits that always end.
 *
 * A rank posts some sends and receives, and waits for them together. Between two ranks, messages
 * pair up in the order of their posting. A wait that cannot end raises the alarm, which every other
 * wait hears. The ranks then settle on one cause; from there on nothing is posted, and every wait
 * fails at once with that cause. */
#pragma once

#include "base/arena.h"

enum {
    MOST_BYTES_POSTED = 1 << 20, /* in one message */
    MOST_POSTS = 32,             /* to one rank before a wait, and as many from it */
};

bool p2p_open(Arena *arena, Error *err);

/* An empty message is not sent. */
void p2p_send(const void *data, int64_t bytes, int to);
void p2p_receive(void *data, int64_t bytes, int from);

/* `what` is for the message at the deadline, as in "a broadcast". */
bool p2p_wait(const char *what, Error *err);

/* ranks_agree, with a deadline of its own. */
bool p2p_agree(bool ok, const char *what, double deadline, Error *err);

/* Raises the alarm with `err`, and replaces that by the cause settled on. Returns false. */
bool p2p_fail(Error *err);
bool p2p_give_up(Error *err); /* the same after a wait in vain, which is a lesser cause */

/* False, with the cause, if this rank has met the alarm; p2p_listen first looks for it. */
bool p2p_is_sound(Error *err);
bool p2p_listen(Error *err);

/* After the alarm: whether the cause is this rank's, and whether every rank answered. */
bool p2p_is_culprit(void);
bool p2p_heard_all(void);
