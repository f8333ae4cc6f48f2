#include "kernels/comm/ranks.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/machine.h"
#include "base/sizes.h"
#include "base/text.h"
#include "kernels/comm/mpi/library.h"
#include "kernels/comm/mpi/point_to_point.h"

/* Where a rank runs. */
typedef struct {
    char host[72];
    cpu_set_t cores;
} Location;

static Ranks job = {.count = 1, .local_count = 1, .hosts = 1, .deadline = DEFAULT_DEADLINE};
static Location *locations;
static Arena arena;
static bool joined; /* MPI has started, and messages can be posted */

const Ranks *ranks(void) {
    return &job;
}

RankName ranks_name(int rank) {
    RankName name;
    const char *host = locations ? locations[rank].host : "";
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
    return gather(all, own, bytes, "an all-gather between hosts", err);
}

enum { VALUES_AT_ONCE = 512 };
static double *gathered; /* VALUES_AT_ONCE from each rank */

static bool combine(double *values, int64_t count, bool takes_max, Error *err) {
    for (int64_t at = 0; at < count && joined; at += VALUES_AT_ONCE) {
        int64_t part = size_min(count - at, VALUES_AT_ONCE);
        if (!gather(gathered, values + at, part * (int64_t)sizeof *values,
                    "an all-reduce between hosts", err))
            return false;
        for (int r = 0; r < job.count; r++)
            for (int64_t i = 0; i < part; i++) {
                double a = values[at + i], b = gathered[r * part + i];
                values[at + i] = r == 0 ? b : !takes_max ? a + b : isnan(a) || a > b ? a : b;
            }
    }
    return true;
}

bool ranks_sum(double *values, int64_t count, Error *err) {
    return combine(values, count, false, err);
}

bool ranks_max(double *values, int64_t count, Error *err) {
    return combine(values, count, true, err);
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
    return joined ? p2p_agree(ok, "a check that all ranks succeeded", job.deadline, err) : ok;
}

bool ranks_agree_patiently(bool ok, Error *err) {
    if (!joined) return ok;
    return ok ? p2p_agree(true, "a check that all ranks succeeded", INFINITY, err) : p2p_fail(err);
}

bool ranks_are_well(Error *err) {
    return !joined || p2p_listen(err);
}

bool ranks_give_up(Error *err) {
    return joined && p2p_give_up(err);
}

static int first_on_host_of(int rank) {
    int first = 0;
    while (!text_is(locations[first].host, locations[rank].host)) first++;
    return first;
}

static void count_hosts_and_cores(void) {
    const Location *own = &locations[job.rank];
    int first = first_on_host_of(job.rank), sharers = 0;
    job.hosts = job.local_count = 0;
    for (int r = 0; r < job.count; r++) {
        if (r == first) job.host = job.hosts;
        job.hosts += first_on_host_of(r) == r;
        if (!text_is(locations[r].host, own->host)) continue;
        if (r == job.rank) job.local_rank = job.local_count;
        job.local_count++;
        cpu_set_t both;
        CPU_AND(&both, &locations[r].cores, &own->cores);
        sharers += CPU_COUNT(&both) > 0;
    }
    job.cores = sharers > 0 ? (int)size_max(CPU_COUNT(&own->cores) / sharers, 1) : 0;
}

static bool gather_locations(Error *err) {
    Location own = {0};
    if (gethostname(own.host, sizeof own.host - 1) != 0)
        return fail_system(err, "cannot learn this host's name");
    if (sched_getaffinity(0, sizeof own.cores, &own.cores) != 0) CPU_ZERO(&own.cores);
    gathered = arena_array(&arena, (int64_t)job.count * VALUES_AT_ONCE, sizeof *gathered, err);
    locations = arena_array(&arena, job.count, sizeof *locations, err);
    if (!gathered || !locations || !gather(locations, &own, sizeof own, "the start", err))
        return false;
    count_hosts_and_cores();
    return true;
}

/* What the environment says about the program that started this process. */
typedef struct {
    const char *name;
    int rank, count; /* 0 of 1 without a launcher; a count of 0 if it gives none */
    bool is_mpirun;  /* Open MPI's */
    bool serves_mpi; /* it can introduce the ranks to one another */
} Launcher;

/* The nearest launcher comes first: mpirun's ranks inherit the variables of the srun that starts
 * its daemons. SLURM_NTASKS is not among them, since a batch script has that too. */
static const struct {
    const char *name, *rank, *count;
} LAUNCHERS[] = {
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"a PMI launcher", "PMI_RANK", "PMI_SIZE"},
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
};

static int number_in(const char *variable) {
    const char *text = machine_setting(variable);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

static Launcher launcher_find(void) {
    bool has_pmix = machine_setting("PMIX_RANK"), has_pmi = machine_setting("PMI_RANK");
    for (int i = 0; i < COUNT(LAUNCHERS); i++) {
        int count = number_in(LAUNCHERS[i].count);
        if (count > 0)
            return (Launcher){LAUNCHERS[i].name, number_in(LAUNCHERS[i].rank), count,
                              .is_mpirun = i == 0, .serves_mpi = has_pmix || has_pmi};
    }
    if (has_pmix) return (Launcher){"a PMIx launcher", number_in("PMIX_RANK"), .serves_mpi = true};
    return (Launcher){"nothing", .count = 1};
}

static const char *name_text(int rank) {
    static RankName name;
    name = ranks_name(rank);
    return name.text;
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
    if (!mpi_start(&rank, &count, err)) return false;
    if (launcher.count != 0 && count != launcher.count)
        return fail(err,
                    "%s started %d processes, but %s sees %d; use that MPI's own mpirun, or srun "
                    "--mpi=pmix",
                    launcher.name, launcher.count, mpi_version(), count);
    job.rank = rank;
    job.count = count;
    notice_set_rank(rank);
    joined = p2p_open((P2pJob){rank, count, &job.deadline, name_text}, &arena, err);
    return joined && gather_locations(err) &&
           (rank == 0 || freopen("/dev/null", "w", stdout) ||
            fail_system(err, "cannot close the output"));
}

bool ranks_choose_one(void) {
    return launcher_find().rank == 0;
}

/* Ranks that never connected cannot agree on a cause. All probably have the same one, so the others
 * give rank 0 time to print it, after which the launcher ends them. */
bool ranks_fail(Error *err) {
    if (!joined) {
        if (launcher_find().rank > 0) sleep(3);
        return true;
    }
    p2p_fail(err);
    if (p2p_is_culprit()) notice_set_rank(0); /* the message already names the rank */
    return p2p_is_culprit();
}

/* mpirun prints a banner when a rank exits with an error, but not after MPI_Abort. A rank that does
 * not answer must be aborted under any launcher. The ranks that did not cause the failure wait to
 * be ended, so that the cause is printed first. */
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
        /* Slurm kills all ranks when one exits without MPI_Finalize: let the cause be printed. */
        sleep(1);
    return status;
}
