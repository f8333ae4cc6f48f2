#include "kernels/comm/ranks.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/sizes.h"
#include "base/text.h"
#include "kernels/comm/mpi/launcher.h"
#include "kernels/comm/mpi/library.h"
#include "kernels/comm/mpi/point_to_point.h"

/* Where a rank runs. */
typedef struct {
    char host[72];
    cpu_set_t cores;
} Seat;

static Ranks job = {.count = 1, .local_count = 1, .hosts = 1, .deadline = DEFAULT_DEADLINE};
static Seat *seats;
static Arena arena;
static bool joined; /* MPI has started, and messages can be posted */

const Ranks *ranks(void) {
    return &job;
}

RankName ranks_name(int rank) {
    RankName name;
    const char *host = seats ? seats[rank].host : "";
    snprintf(name.text, sizeof name.text, "rank %d%s%s", rank, *host ? " on " : "", host);
    return name;
}

void ranks_set_deadline(double seconds) {
    job.deadline = seconds;
}

static bool gather(void *all, const void *own, int64_t bytes, const char *what, Error *err) {
    char *place = (char *)all + job.rank * bytes;
    if (bytes > 0) memmove(place, own, (size_t)bytes);
    for (int64_t at = 0; at < bytes && joined; at += MOST_BYTES_POSTED) {
        int64_t part = size_min(bytes - at, MOST_BYTES_POSTED);
        for (int r = 0; r < job.count; r++) {
            if (r == job.rank) continue;
            p2p_receive((char *)all + r * bytes + at, part, r);
            p2p_send(place + at, part, r);
        }
        if (!p2p_wait(what, err)) return false;
    }
    return true;
}

bool ranks_gather(void *all, const void *own, int64_t bytes, Error *err) {
    return gather(all, own, bytes, "a gathering of facts", err);
}

static double add(double a, double b) {
    return a + b;
}

static double larger(double a, double b) {
    return isnan(a) || a > b ? a : b;
}

enum { VALUES_AT_ONCE = 512 };
static double *gathered; /* so many from each rank */

static bool combine(double *values, int64_t count, double (*pair)(double, double), Error *err) {
    for (int64_t at = 0; at < count && joined; at += VALUES_AT_ONCE) {
        int64_t part = size_min(count - at, VALUES_AT_ONCE);
        if (!gather(gathered, values + at, part * (int64_t)sizeof *values, "a tally", err))
            return false;
        for (int r = 0; r < job.count; r++)
            for (int64_t i = 0; i < part; i++)
                values[at + i] = r ? pair(values[at + i], gathered[r * part + i]) : gathered[i];
    }
    return true;
}

bool ranks_sum(double *values, int64_t count, Error *err) {
    return combine(values, count, add, err);
}

bool ranks_max(double *values, int64_t count, Error *err) {
    return combine(values, count, larger, err);
}

/* Down a binary tree whose root is `from`, a piece at a time. */
bool ranks_broadcast(void *data, int64_t bytes, int from, Error *err) {
    int node = (job.rank - from + job.count) % job.count;
    for (int64_t at = 0; at < bytes && joined; at += MOST_BYTES_POSTED) {
        char *piece = (char *)data + at;
        int64_t part = size_min(bytes - at, MOST_BYTES_POSTED);
        if (node > 0) p2p_receive(piece, part, ((node - 1) / 2 + from) % job.count);
        if (!p2p_wait("a broadcast", err)) return false;
        for (int child = 2 * node + 1; child <= 2 * node + 2 && child < job.count; child++)
            p2p_send(piece, part, (child + from) % job.count);
        if (!p2p_wait("a broadcast", err)) return false;
    }
    return true;
}

bool ranks_send(const void *data, int64_t bytes, int to, Error *err) {
    for (int64_t at = 0; at < bytes; at += MOST_BYTES_POSTED) {
        p2p_send((const char *)data + at, size_min(bytes - at, MOST_BYTES_POSTED), to);
        if (!p2p_wait("a transfer", err)) return false;
    }
    return true;
}

bool ranks_receive(void *data, int64_t bytes, int from, Error *err) {
    for (int64_t at = 0; at < bytes; at += MOST_BYTES_POSTED) {
        p2p_receive((char *)data + at, size_min(bytes - at, MOST_BYTES_POSTED), from);
        if (!p2p_wait("a transfer", err)) return false;
    }
    return true;
}

bool ranks_agree(bool ok, Error *err) {
    return joined ? p2p_agree(ok, "an agreement to go on", job.deadline, err) : ok;
}

bool ranks_agree_patiently(bool ok, Error *err) {
    if (!joined) return ok;
    return ok ? p2p_agree(true, "an agreement to go on", INFINITY, err) : p2p_fail(err);
}

bool ranks_are_well(Error *err) {
    return !joined || p2p_listen(err);
}

bool ranks_give_up(Error *err) {
    return joined && p2p_give_up(err);
}

static int first_on_host_of(int rank) {
    int first = 0;
    while (!text_is(seats[first].host, seats[rank].host)) first++;
    return first;
}

static void find_place(void) {
    const Seat *own = &seats[job.rank];
    int first = first_on_host_of(job.rank), rivals = 0;
    job.hosts = job.local_count = 0;
    for (int r = 0; r < job.count; r++) {
        if (r == first) job.host = job.hosts;
        job.hosts += first_on_host_of(r) == r;
        if (!text_is(seats[r].host, own->host)) continue;
        if (r == job.rank) job.local_rank = job.local_count;
        job.local_count++;
        cpu_set_t both;
        CPU_AND(&both, &seats[r].cores, &own->cores);
        rivals += CPU_COUNT(&both) > 0;
    }
    job.cores = rivals > 0 ? (int)size_max(CPU_COUNT(&own->cores) / rivals, 1) : 0;
}

static bool take_seats(Error *err) {
    Seat own = {0};
    if (gethostname(own.host, sizeof own.host - 1) != 0)
        return fail_system(err, "cannot learn this host's name");
    if (sched_getaffinity(0, sizeof own.cores, &own.cores) != 0) CPU_ZERO(&own.cores);
    gathered = arena_array(&arena, (int64_t)job.count * VALUES_AT_ONCE, sizeof *gathered, err);
    seats = arena_array(&arena, job.count, sizeof *seats, err);
    if (!gathered || !seats || !gather(seats, &own, sizeof own, "the start", err)) return false;
    find_place();
    return true;
}

static bool check_world(const Launcher *launcher, int count, Error *err) {
    if (launcher->count == 0 || count == launcher->count) return true;
    return fail(err,
                "%s started %d processes, but %s sees %d; use that MPI's own mpirun, or srun "
                "--mpi=pmix",
                launcher->name, launcher->count, mpi_version(), count);
}

bool ranks_start(Error *err) {
    Launcher launcher = launcher_find();
    if (launcher.count == 1) return true;
    notice_set_rank(launcher.rank);
    if (mpi_version() && !launcher.serves_mpi)
        return fail(err,
                    "%s started %d processes without the means to find one another; use srun "
                    "--mpi=pmix, or mpirun",
                    launcher.name, launcher.count);
    int rank = 0, count = 0;
    if (!mpi_start(&rank, &count, err) || !check_world(&launcher, count, err)) return false;
    job.rank = rank;
    job.count = count;
    notice_set_rank(rank);
    joined = p2p_open(&arena, err);
    return joined && take_seats(err) &&
           (rank == 0 || freopen("/dev/null", "w", stdout) ||
            fail_system(err, "cannot close the output"));
}

bool ranks_choose_one(void) {
    return launcher_find().rank == 0;
}

/* Ranks that never met cannot settle on a cause. It is likely to be common to all, so the others
 * leave rank 0 the time to print it and have the launcher end them. */
static bool fail_alone(void) {
    if (launcher_find().rank > 0) sleep(3);
    return true;
}

bool ranks_fail(Error *err) {
    if (!joined) return fail_alone();
    p2p_fail(err);
    if (p2p_is_culprit()) notice_set_rank(0); /* the message has its name */
    return p2p_is_culprit();
}

/* mpirun adds a banner to a rank's non-zero exit, but not to MPI_Abort; and a silent rank needs
 * ending under any launcher. The others wait to be ended, so that the cause is printed first. */
int ranks_finish(int status) {
    if (!joined) return status;
    fflush(stdout);
    Error err;
    bool sound = p2p_is_sound(&err) && ranks_agree(true, &err);
    if (status != 0 && (launcher_find().is_mpirun || (!sound && !p2p_heard_all()))) {
        if (!p2p_is_culprit()) sleep(10);
        mpi_abort(status);
    }
    if (sound)
        mpi_finish();
    else
        sleep(1); /* Slurm kills all ranks once one leaves without that, so let the cause get out */
    return status;
}
