#include "kernels/comm/mpi/point_to_point.h"

#include <assert.h>
#include <math.h>
#include <sched.h>
#include <unistd.h>

#include "base/machine.h"
#include "kernels/comm/mpi/library.h"

enum { TAG_DATA, TAG_VOTE, TAG_ALARM };

/* Seconds allowed for the other ranks to answer an alarm, or for a sent message to arrive. */
static const double GRACE = 2;

/* A wait ignores alarms for this many seconds. If the wait completes, this rank may well hit the
 * same error itself, and the error is then not blamed on whichever rank was quickest. */
static const double LINGER = 0.1;

/* Why a rank gives up. A reason later in the list is likelier to be the root of the trouble. */
typedef enum { SILENT, HEARD_ALARM, TIMED_OUT, FAILED } Reason;

typedef struct {
    Reason reason;
    Error error;
} Alarm;

typedef struct {
    int64_t ok, messages;
} Vote;

typedef struct {
    int64_t messages; /* data messages sent to this peer or received from it */
    Vote our_vote, vote;
    Alarm alarm;
    Message alarm_out, alarm_in;
} Peer;

static P2pJob job;
static struct {
    Peer *peers; /* indexed by rank, including this one */
    Message *posted;
    int64_t count;
    bool alarmed, heard_all;
    int culprit;
    Error cause;
} post;

bool p2p_open(P2pJob given, Arena *arena, Error *err) {
    job = given;
    int64_t count = job.count;
    post.peers = arena_array(arena, count, sizeof *post.peers, err);
    post.posted = arena_array(arena, count * 2 * MOST_POSTS, sizeof *post.posted, err);
    return post.peers && post.posted;
}

typedef struct {
    double last, seconds;
} Wait;

/* Yields the core at first, and later sleeps for a small fraction of the time waited so far. A jump
 * of the clock means that the job was suspended, so it does not count towards the deadline. */
static void idle(Wait *wait) {
    if (wait->seconds < 2e-3)
        sched_yield();
    else
        usleep((useconds_t)(1e6 * fmin(wait->seconds / 64, 0.01)));
    double now = machine_seconds();
    wait->seconds += fmin(now - wait->last, 0.25);
    wait->last = now;
}

static void name_rank(Error *err, int rank) {
    /* errno is already in the message */
    ErrorKind kind = err->kind == ERROR_USAGE ? ERROR_USAGE : ERROR_FAILURE;
    if (rank > 0) error_set(err, kind, "%s: %s", job.name(rank), err->message);
}

/* Tells every rank why this one gives up, and collects their reasons. */
static void share_reasons(void) {
    Alarm *own = &post.peers[job.rank].alarm;
    Error ignored; /* a rank that cannot be reached stays silent */
    for (int r = 0; r < job.count; r++) {
        if (r == job.rank) continue;
        Peer *p = &post.peers[r];
        p->alarm_out = (Message){own, sizeof *own, r, TAG_ALARM, .sends = true};
        p->alarm_in = (Message){&p->alarm, sizeof p->alarm, r, TAG_ALARM};
        mpi_post(&p->alarm_out, &ignored);
        mpi_post(&p->alarm_in, &ignored);
    }
    for (Wait wait = {machine_seconds()}; !post.heard_all && wait.seconds < GRACE; idle(&wait)) {
        post.heard_all = true;
        for (int r = 0; r < job.count; r++) {
            if (r == job.rank) continue;
            Peer *p = &post.peers[r];
            mpi_test(&p->alarm_out, &ignored);
            mpi_test(&p->alarm_in, &ignored);
            post.heard_all &= p->alarm_out.done && p->alarm_in.done && p->alarm.reason != SILENT;
        }
    }
}

static void choose_cause(void) {
    int silent = 0, first_silent = 0;
    for (int r = 0; r < job.count; r++) {
        Reason reason = post.peers[r].alarm.reason;
        if (reason > post.peers[post.culprit].alarm.reason) post.culprit = r;
        if (reason == SILENT && silent++ == 0) first_silent = r;
    }
    const Alarm *alarm = &post.peers[post.culprit].alarm;
    Error *cause = &post.cause;
    *cause = alarm->error;
    name_rank(cause, post.culprit);
    if (alarm->reason != TIMED_OUT || silent == 0) return;
    error_set(cause, ERROR_FAILURE, "%s. %d of %d ranks gave no sign of life, first %s",
              cause->message, silent, job.count, job.name(first_silent));
}

/* MPI may still hold the buffers of unfinished messages, so MPI must never be polled again after
 * this function returns. */
static bool give_up(Reason reason, Error *err) {
    if (!post.alarmed) {
        post.alarmed = true;
        post.peers[job.rank].alarm = (Alarm){reason, *err};
        share_reasons();
        choose_cause();
    }
    *err = post.cause;
    return false;
}

bool p2p_fail(Error *err) {
    return give_up(FAILED, err);
}

bool p2p_give_up(Error *err) {
    return give_up(TIMED_OUT, err);
}

bool p2p_is_sound(Error *err) {
    if (post.alarmed) *err = post.cause;
    return !post.alarmed;
}

static bool hears_alarm(Error *err) {
    if (!mpi_is_waiting(ANY_PEER, TAG_ALARM)) return false;
    error_set(err, ERROR_FAILURE, "another rank has failed");
    return true;
}

bool p2p_listen(Error *err) {
    return p2p_is_sound(err) && (!hears_alarm(err) || give_up(HEARD_ALARM, err));
}

bool p2p_is_culprit(void) {
    return post.culprit == job.rank;
}

bool p2p_heard_all(void) {
    return post.heard_all;
}

static void post_message(const void *data, int64_t bytes, int peer, int tag, bool sends) {
    if (post.alarmed || bytes == 0) return;
    assert(bytes <= MOST_BYTES_POSTED && peer != job.rank);
    assert(post.count < (int64_t)job.count * 2 * MOST_POSTS);
    Message *message = &post.posted[post.count++];
    *message = (Message){(void *)data, (int)bytes, peer, tag, sends};
    post.peers[peer].messages += tag == TAG_DATA;
    Error err;
    if (!mpi_post(message, &err)) p2p_fail(&err);
}

void p2p_send(const void *data, int64_t bytes, int to) {
    post_message(data, bytes, to, TAG_DATA, true);
}

void p2p_receive(void *data, int64_t bytes, int from) {
    post_message(data, bytes, from, TAG_DATA, false);
}

static Reason out_of_step(int peer, const char *what, Error *err) {
    error_set(err, ERROR_FAILURE,
              "%s is out of step in %s; start all ranks with the same nibble and options",
              job.name(peer), what);
    return TIMED_OUT;
}

/* Returns SILENT if the message gets through, and otherwise the reason to give up. */
static Reason await_message(Message *m, Wait *wait, const char *what, double deadline, Error *err) {
    for (double voted_at = INFINITY;; idle(wait)) {
        bool alarm = wait->seconds > LINGER && hears_alarm(err);
        if (!mpi_test(m, err)) {
            error_set(err, ERROR_FAILURE, "%s with %s: %s", what, job.name(m->peer), err->message);
            return TIMED_OUT;
        }
        if (m->done) return SILENT;
        if (alarm) return HEARD_ALARM;
        /* A rank that votes has finished with its earlier messages, or has skipped them. */
        if (m->tag == TAG_DATA && wait->seconds > LINGER && mpi_is_waiting(m->peer, TAG_VOTE))
            voted_at = fmin(voted_at, wait->seconds);
        if (wait->seconds > voted_at + GRACE) return out_of_step(m->peer, what, err);
        if (wait->seconds <= deadline) continue;
        error_set(err, ERROR_FAILURE, "waited %g s (--rank-timeout) for %s in %s", deadline,
                  job.name(m->peer), what);
        return TIMED_OUT;
    }
}

/* If this rank already has an error of its `own`, it reports that error instead of the wait's. */
static bool await_all(const char *what, double deadline, const Error *own, Error *err) {
    Wait wait = {machine_seconds()};
    for (int64_t i = 0; i < post.count && !post.alarmed; i++) {
        Reason reason = await_message(&post.posted[i], &wait, what, deadline, err);
        if (reason != SILENT && own) *err = *own;
        if (reason != SILENT) give_up(own ? FAILED : reason, err);
    }
    post.count = 0;
    return p2p_is_sound(err);
}

bool p2p_wait(const char *what, Error *err) {
    return await_all(what, *job.deadline, NULL, err);
}

/* Votes have a tag of their own, so they match up whatever calls a rank has skipped. */
bool p2p_agree(bool ok, const char *what, double deadline, Error *err) {
    Error failure = ok ? (Error){0} : *err;
    const Error *own = ok ? NULL : &failure;
    for (int r = 0; r < job.count; r++) {
        Peer *p = &post.peers[r];
        p->vote = p->our_vote = (Vote){!own, p->messages};
        if (r == job.rank) continue;
        post_message(&p->vote, sizeof p->vote, r, TAG_VOTE, false);
        post_message(&p->our_vote, sizeof p->our_vote, r, TAG_VOTE, true);
    }
    if (!await_all(what, deadline, own, err)) return false;
    for (int r = 0; r < job.count; r++) {
        if (post.peers[r].vote.messages == post.peers[r].messages) continue;
        if (own) *err = *own;
        return give_up(own ? FAILED : out_of_step(r, what, err), err);
    }
    int first = 0;
    while (first < job.count && post.peers[first].vote.ok) first++;
    if (first == job.count) return true;
    Error shared = failure;
    if (first != job.rank) post_message(&shared, sizeof shared, first, TAG_VOTE, false);
    for (int r = 0; r < job.count && first == job.rank; r++)
        if (r != first) post_message(&shared, sizeof shared, r, TAG_VOTE, true);
    if (!await_all(what, deadline, own, err)) return false;
    *err = shared;
    name_rank(err, first);
    return false;
}
